"""Weighted sums of raw pixels, and their intervals from the noise model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.measure.correlation import LAGS
from napari_prl.measure.estimates import Estimate
from napari_prl.measure.noise import NoiseModel
from napari_prl.measure.variance import Values
from napari_prl.model.tiles import Box

_SQUARE = 512  # pixels are read, and their flaws are kept, in squares of this side

Places = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows and columns


@dataclass(frozen=True, eq=False)
class Footprints:
    """`count` sets of weighted pixels, which may overlap: an entry for each pixel of each."""

    count: int
    owners: NDArray[np.intp]
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    weights: Values

    def where(self, kept: NDArray[np.bool_]) -> "Footprints":
        places = self.owners[kept], self.rows[kept], self.columns[kept]
        return Footprints(self.count, *places, self.weights[kept])

    def total(self, values: Any) -> Values:
        """The sum over each set of a value for each entry."""
        return np.bincount(self.owners, values, self.count).astype(float)

    @cached_property
    def area(self) -> Values:
        return self.total(self.weights)

    def squares(self, bounds: Box) -> Iterator[tuple[Box, NDArray[np.intp], Places]]:
        """Each square of a fixed grid that it touches, with its entries and their places there."""
        keys = self.rows // _SQUARE * 2**20 + self.columns // _SQUARE
        order = np.argsort(keys, kind="stable")
        for entries in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            if len(entries):
                top, left = (_SQUARE * index for index in divmod(int(keys[entries[0]]), 2**20))
                places = self.rows[entries] - top, self.columns[entries] - left
                yield Box(top, left, top + _SQUARE, left + _SQUARE) & bounds, entries, places

    def spread(self, correlation: Values) -> Values:
        """The variance of each weighted sum, if every pixel's is 1."""
        spread, reach = self.total(self.weights**2), len(correlation) // 2
        if not reach or not len(self.rows):
            return spread
        height, width = int(self.rows.max()) + 1 + LAGS, int(self.columns.max()) + 1 + LAGS
        keys = (self.owners * height + self.rows) * width + self.columns
        order = np.argsort(keys)
        keys, weights, shares = keys[order], self.weights[order], np.zeros(len(keys))
        for (down, across), value in np.ndenumerate(correlation):
            if (lag := (down - reach) * width + across - reach) > 0:
                partner = np.searchsorted(keys, keys + lag).clip(max=len(keys) - 1)
                shares += 2 * value * weights[partner] * (keys[partner] == keys + lag)
        return spread + np.bincount(self.owners[order], shares * weights, self.count)

    def line_spread(self, axis: int) -> Values:
        """The same, if only whole columns (`axis` 0) or whole rows (1) vary."""
        lines = self.rows if axis else self.columns
        span = int(lines.max(initial=0)) + 1
        keys, which = np.unique(self.owners * span + lines, return_inverse=True)
        return np.bincount(keys // span, np.bincount(which, self.weights) ** 2, self.count)


@dataclass(frozen=True)
class RawMeans:
    """Weighted means of the pixels that were measured. Each array has a value for each set.

    A mean's variance is `spread` times one pixel's, plus `banding`. `saturated` and `missing`
    count pixels, and no true mean lies below `floor`.
    """

    mean: Values
    area: Values
    spread: Values
    banding: Values
    saturated: Values
    missing: Values
    floor: Values

    def stacked(self) -> Values:
        """All fields along a new first axis, as `RawMeans(*stacked)` takes them."""
        return np.stack(list(vars(self).values()))

    def estimate(self, noise: NoiseModel | None, level: float) -> Estimate:
        """With no noise model, the intervals are NaN."""
        if noise is None:
            return Estimate(self.mean, *[np.full_like(self.mean, np.nan)] * 3)
        own = (noise.curve(self.mean) - sum(noise.banding)).clip(0)
        variance, step = own * self.spread + self.banding, noise.curve.slope * self.spread
        found = Estimate.of_photons(self.mean, variance, step, level)
        down = np.minimum(found.down, (self.mean - self.floor).clip(0))
        return replace(found, down=down, up=np.where(self.saturated > 0, np.inf, found.up))


class RawMeter:
    """Measures one set of footprints on any planes of a channel. It runs no network."""

    def __init__(
        self, image: ImagePosterior, footprints: Footprints, noise: NoiseModel | None
    ) -> None:
        self._image, self._footprints, self._noise = image, footprints, noise
        self._whole = self._geometry(footprints)
        self._squares = [
            (box, entries, places, np.ravel_multi_index(places, box.shape))
            for box, entries, places in footprints.squares(image.bounds)
        ]
        entries = np.arange(len(footprints.owners))
        self._sums = sparse.csr_array(
            (footprints.weights, (footprints.owners, entries)), (footprints.count, len(entries))
        )

    def _geometry(self, footprints: Footprints) -> Values:
        """Each set's area, and the spread and the banding of its sum."""
        noise, found = self._noise, np.zeros((3, footprints.count))
        found[0] = footprints.area
        if noise is not None:
            found[1] = footprints.spread(noise.correlation)
            for axis in (axis for axis in (0, 1) if noise.banding[axis]):
                found[2] += noise.banding[axis] * footprints.line_spread(axis)
        return found

    def measure(self, planes: Sequence[Plane]) -> RawMeans:
        """(planes, sets) figures."""
        footprints, image = self._footprints, self._image
        values = np.empty((len(planes), len(footprints.rows)))
        flawed, floor = np.zeros((2, *values.shape), bool), np.full((len(planes), 1), -np.inf)
        for number, plane in enumerate(planes):
            for box, entries, places, flat in self._squares:
                flaws = image.flaws(plane, box)
                values[number, entries], floor[number] = image.raw(plane, box)[places], flaws.floor
                if flaws.bits is not None:
                    flawed[:, number, entries] = flaws.at(flat)
        geometry = np.repeat(self._whole[:, None], len(planes), 1)
        counts = np.zeros((2, len(planes), footprints.count))
        for number in np.flatnonzero(flawed.any((0, 2))).tolist():
            counts[:, number] = [footprints.total(mask) for mask in flawed[:, number]]
            if (missing := flawed[0, number]).any():
                geometry[:, number] = self._geometry(footprints.where(~missing))
                values[number, missing] = 0
        area, spread, banding = geometry
        pixels = np.where(area > 0, area, np.nan)
        return RawMeans(
            mean=(self._sums @ values.T).T / pixels,
            area=area,
            spread=spread / pixels**2,
            banding=banding / pixels**2,
            saturated=counts[1],
            missing=counts[0],
            floor=np.broadcast_to(floor, area.shape),
        )
