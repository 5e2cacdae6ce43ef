"""Line profiles and their credible bands."""

import itertools
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from napari_prl.inference.axes import Plane
from napari_prl.inference.patch import LOADINGS, MEAN, SATURATED, SLOPES, normal_score
from napari_prl.measure.averages import Averages
from napari_prl.measure.estimates import Estimate
from napari_prl.measure.findings import summary
from napari_prl.measure.footprints import Footprints, RawMeans, RawMeter
from napari_prl.measure.latent_bank import MOST_DRAWS, draw_scores
from napari_prl.measure.noise import NoiseModel
from napari_prl.measure.photometry import Photometry
from napari_prl.measure.variance import Values
from napari_prl.model.posterior import merge

Band = Literal["pointwise", "simultaneous"]
DRAWS, QUICK_DRAWS = 2000, 256
MOST_POINTS = 2_000_000  # length times width
_VALUES_AT_ONCE = 2**18
_TAIL = 3.0  # about where the worst point of a whole curve lies, in SD


@dataclass(frozen=True)
class Profile:
    """N points along a path. Those that reach outside the image or onto missing pixels are NaN.

    `centres` is (N, 2) in pixels, and `deviations` (N, draws) holds sampled curves minus the mean.
    `raw` has the raw pixels' averages, and `check` what the check found in this channel.
    """

    centres: Values
    distance: Values
    averages: Averages
    deviations: NDArray[np.float32]
    raw: RawMeans
    noise: NoiseModel | None
    check: str

    def curves(self, count: int | None = None) -> Values:
        """(N, count) sampled curves."""
        return np.maximum(
            self.averages.mean[:, None] + self.deviations[:, :count], self.averages.floor
        )

    def bounds(self, level: float, band: Band) -> tuple[Values, Values]:
        """A pointwise band holds each point with probability `level`; a simultaneous one, all."""
        pointwise = self.averages.bounds(normal_score(level))
        if band == "pointwise":
            return pointwise
        if band != "simultaneous":
            raise ValueError(f"band is {band!r}; expected 'pointwise' or 'simultaneous'.")
        # Stretch a band until it holds `level` of the sampled curves whole.
        varies = self.averages.sd > 0
        down, up = (self.averages.offsets(side)[varies, None] for side in (-_TAIL, _TAIL))
        deviations = self.deviations[varies]
        reach = np.maximum(deviations / down.astype("f4"), deviations / up.astype("f4"))
        stretch = float(np.quantile(reach.max(0, initial=0), level))
        lower, upper = self.averages.bounds(_TAIL, stretch)
        return np.minimum(lower, pointwise[0]), np.maximum(upper, pointwise[1])

    def unbiased(self, level: float, band: Band) -> Estimate:
        """The raw profile with its noise. A simultaneous band takes the points as independent."""
        points = np.count_nonzero(~np.isnan(self.raw.mean)) if band == "simultaneous" else 1
        return self.raw.estimate(self.noise, level ** (1 / max(points, 1)))

    def table(self, level: float, band: Band) -> pd.DataFrame:
        (lower, upper), observed = self.bounds(level, band), self.unbiased(level, band)
        return pd.DataFrame(
            {
                "distance": self.distance,
                "observed": observed.value,
                "observed_lower": observed.lower,
                "observed_upper": observed.upper,
                "mean": self.averages.mean,
                "lower": lower,
                "upper": upper,
                "y": self.centres[:, 0],
                "x": self.centres[:, 1],
                "band": band,
                "check": self.check,
            }
        )


def _corners(points: ArrayLike, width: int) -> Values:
    """Check a user's path, and drop its repeated points."""
    corners = np.asarray(points, float)
    if corners.ndim != 2 or corners.shape[1] != 2 or not np.isfinite(corners).all():
        raise ValueError(
            f"points has shape {corners.shape}; expected finite (y, x) pairs in pixels, such as "
            "[(10, 10), (10, 90)]. On a stack, choose the plane with plane=."
        )
    if not isinstance(width, Real) or width < 1 or width % 1:
        raise ValueError(f"width is {width!r}; expected a whole number of pixels, 1 or more.")
    lengths = np.hypot(*np.diff(corners, axis=0).T)
    if not (lengths > 1e-6).any():
        raise ValueError("The line has no length. Give it two different points.")
    if (lengths.sum() + 1) * width > MOST_POINTS:
        raise ValueError(
            f"The line is {lengths.sum():.0f} pixels long and {width} wide; length times width "
            f"can be at most {MOST_POINTS:,}. Measure an area as a region."
        )
    return corners[np.r_[True, lengths > 1e-6]]


def _trace(corners: Values, width: int, to_physical: Values) -> Values:
    """(N, width, 2) places, spaced as skimage.measure.profile_line spaces them.

    Where pixels are not square, the width runs at a right angle in the specimen.
    """
    across, parts = np.arange(width) - (width - 1) / 2, list[Values]()
    for start, end in itertools.pairwise(corners):
        length = math.dist(start, end)
        down, right = to_physical.T @ to_physical @ (end - start)
        normal = np.array([-right, down]) / math.hypot(down, right)
        centres = np.linspace(start, end, math.ceil(length + 1 - 1e-9))[bool(parts) :]
        parts.append(centres[:, None] + across[:, None] * normal)
    return np.concatenate(parts)


def _bilinear(
    places: Values, shape: tuple[int, int]
) -> tuple[sparse.csc_array, NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
    """Weights (N, P) on P pixels, their rows and columns, and which points are in the image."""
    places = places.round(6)
    inside = np.asarray(((places >= 0) & (places <= np.subtract(shape, 1))).all((1, 2)))
    if not inside.any():
        raise ValueError(
            f"The line, at its full width, lies outside the {shape[0]} x {shape[1]} image. "
            "Move it onto the image."
        )
    neighbours = np.floor(places)[..., None, :] + [(0, 0), (0, 1), (1, 0), (1, 1)]
    weights = (1 - abs(neighbours - places[..., None, :])).prod(-1) / places.shape[1]
    used = (weights > 0) & inside[:, None, None]
    numbers = np.ravel_multi_index(tuple(neighbours[used].astype(np.intp).T), shape)
    pixels, which = np.unique(numbers, return_inverse=True)
    matrix = sparse.csc_array(
        (weights[used], (used.nonzero()[0], which)), (len(places), len(pixels))
    )
    rows, columns = np.divmod(pixels, shape[1])
    return matrix, rows, columns, inside


def measure_profile(
    photometry: Photometry,
    plane: Plane,
    points: ArrayLike,
    width: int = 1,
    *,
    to_physical: ArrayLike = ((1, 0), (0, 1)),
    draws: int = DRAWS,
    seed: int = 0,
) -> Profile:
    """Sample the posterior along a path. `to_physical` maps a (y, x) step to physical units."""
    if not isinstance(draws, Integral) or not 100 <= draws <= MOST_DRAWS:
        raise ValueError(f"draws is {draws!r}; expected a whole number from 100 to {MOST_DRAWS}.")
    image, key = photometry.image, (seed, *plane)  # each plane has draws of its own
    places = _trace(_corners(points, width), int(width), np.asarray(to_physical, float))
    weights, rows, columns, inside = _bilinear(places, image.bounds.shape)
    patch = image.gather(plane, rows, columns)
    pixels = patch.channels[:, 0]

    deviations = np.zeros((len(places), draws), np.float32)
    step, single = max(1, _VALUES_AT_ONCE // draws), weights.astype(np.float32)
    for some in (slice(start, start + step) for start in range(0, len(rows), step)):
        u = draw_scores(pixels[LOADINGS, some], rows[some], columns[some], draws, key)
        part = single[:, some]
        reached = slice(part.indices.min(), part.indices.max() + 1)
        deviations[reached] += part[reached] @ merge(pixels[SLOPES, some, None], u).numpy()

    pixel_sd = patch.posterior.variance()[0].sqrt()
    sums = weights @ torch.cat([pixels[: SLOPES.stop], pixel_sd]).double().numpy().T
    sums[~inside], deviations[~inside] = np.nan, np.nan
    sd = np.sqrt(np.einsum("ij,ij->i", deviations, deviations, dtype=float) / draws)
    averages = Averages(
        mean=sums[:, MEAN],
        # Where a point is one pixel, its SD is known exactly.
        sd=np.where(np.bincount(weights.indices, minlength=len(sd)) == 1, sums[:, -1], sd),
        pixel_sd=sums[:, -1],
        pixel_slopes=sums[:, SLOPES],
        saturated=sums[:, SATURATED] > 0,
        floor=patch.floor,
    )
    centres = places.mean(1)
    steps = np.linalg.norm(np.diff(centres, axis=0) @ np.transpose(to_physical), axis=1)
    entries, noise = weights.tocoo(), photometry.noise(plane)
    point, pixel = (index.astype(np.intp) for index in entries.coords)
    footprints = Footprints(len(places), point, rows[pixel], columns[pixel], entries.data)
    raw = RawMeans(*RawMeter(image, footprints, noise).measure([plane]).stacked()[:, 0])
    raw.mean[np.isnan(averages.mean)] = np.nan
    check = summary(photometry.findings(plane))
    return Profile(centres, np.r_[0, steps.cumsum()], averages, deviations, raw, noise, check)


def kymograph(
    photometry: Photometry,
    planes: Sequence[Plane],
    points: ArrayLike,
    width: int,
    to_physical: ArrayLike,
    level: float,
) -> Generator[float, None, pd.DataFrame]:
    """The tables of one line's profiles in `planes`, yielding the share that is done."""
    tables = {}
    for index, plane in enumerate(planes):
        profile = measure_profile(
            photometry, plane, points, width, to_physical=to_physical, draws=QUICK_DRAWS
        )
        tables[index] = profile.table(level, "pointwise")
        yield len(tables) / len(planes)
    return pd.concat(tables, names=["index"]).reset_index(0).reset_index(drop=True)
