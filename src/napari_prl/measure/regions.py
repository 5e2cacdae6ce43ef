"""Regions, and the posterior of their means from the closed-form covariance of their pixels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import ndimage, special
from torch import Tensor

from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import LOADINGS, MEAN, SATURATED, SLOPES, Patch, normal_score
from napari_prl.measure.averages import Averages
from napari_prl.measure.footprints import Footprints
from napari_prl.measure.variance import Values
from napari_prl.model.fields import REACH, correlation, covariance_with_sum
from napari_prl.model.tiles import Box, split

_BLOCK = 384  # larger regions go block by block, so that time and memory follow their area
_AREA, _PIXEL_SD, _VARIANCE = range(SLOPES.stop, SLOPES.stop + 3)


class Region(NamedTuple):
    """The weight of each pixel of `box`: a mask, or any signed numbers."""

    label: Any
    box: Box
    weights: NDArray[Any]


def _regions_of(labels: NDArray[Any], shape: tuple[int, int]) -> Iterator[Region]:
    """The regions of a (Y, X) label image or mask, by rising label; 0 is background."""
    if labels.shape != shape:
        raise ValueError(
            f"labels has shape {labels.shape}, but a plane of the image is {shape}. "
            "Make the labels on this image, or crop both to the same field."
        )
    whole = labels.dtype.kind in "biu" or (labels.dtype.kind == "f" and not (labels % 1).any())
    if not whole or labels.min() < 0:
        raise ValueError(
            "labels holds fractions or negative numbers; expected 0 for the background and 1, 2, "
            "3... for regions. skimage.measure.label makes those from a mask."
        )
    # Numbering them afresh keeps a label of a billion from costing a billion entries.
    codes, names = pd.factorize(labels.astype(np.int64).ravel(), sort=True)
    numbers = codes.reshape(shape) + 1
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        if name := int(names[number - 1]):
            box = Box(rows.start, columns.start, rows.stop, columns.stop)
            yield Region(name, box, numbers[rows, columns] == number)


@dataclass(frozen=True, eq=False)
class Regions:
    """The regions of one plane. They may overlap, and may have `names` by their labels."""

    members: Sequence[Region]
    names: Mapping[Any, str] = field(default_factory=dict)

    @classmethod
    def of_labels(cls, labels: NDArray[Any], shape: tuple[int, int]) -> Self:
        return cls(list(_regions_of(labels, shape)))

    @cached_property
    def labels(self) -> list[Any]:
        return [region.label for region in self.members]

    @cached_property
    def footprints(self) -> Footprints:
        entries = [np.empty((3, 0), np.intp)]
        for number, (_, box, weights) in enumerate(self.members):
            rows, columns = weights.nonzero()
            entries.append(
                np.stack([np.full_like(rows, number), rows + box.top, columns + box.left])
            )
        owners, rows, columns = np.concatenate(entries, 1)
        return Footprints(len(self.members), owners, rows, columns, np.ones(len(rows)))


@cache
def _between() -> Tensor:
    index = torch.arange(_BLOCK + 2 * REACH)
    return correlation(index[:, None] - index)


def _totals(image: ImagePosterior, plane: Plane, region: Region) -> tuple[Values, float]:
    """Weighted sums of a patch's channels, of 1 and of the SD; the variance; and the floor."""
    totals, floor = torch.zeros(_VARIANCE + 1, dtype=torch.float64), -np.inf
    for block in split(region.box, _BLOCK):
        box = block.grown(REACH) & region.box
        weights = torch.from_numpy(region.weights[box.inside(region.box).slices].astype("f4"))
        if not weights.any():
            continue
        patch = image.crop(plane, box)
        weights *= ~patch.channels[MEAN].isnan()
        channels, floor = patch.channels.nan_to_num(), patch.floor
        sd = Patch(channels, floor).posterior.variance().sqrt()
        down, across = (_between()[:, :length, :length] for length in box.shape)
        weighted = weights * sd * channels[LOADINGS]
        shares = covariance_with_sum(weighted, down, across)
        summed = torch.cat([channels[: SLOPES.stop], torch.ones_like(sd), sd]) * weights
        core = block.inside(box).slices
        totals += torch.cat([summed, shares[None]])[:, *core].sum((1, 2), dtype=torch.float64)
    return totals.numpy(), floor


def _by_tile(image: ImagePosterior, regions: Sequence[Region]) -> list[int]:
    """An order for the regions in which tiles are seldom computed twice, as only a few are kept."""
    return sorted(range(len(regions)), key=lambda index: image.plan.touching(regions[index].box))


def denoised_means(
    image: ImagePosterior, plane: Plane, regions: Sequence[Region], level: float
) -> Values:
    """(3, regions): the posterior mean, lower and upper bound. Missing pixels are left out."""
    floor = -np.inf
    totals = np.empty((len(regions), _VARIANCE + 1))
    for index in _by_tile(image, regions):
        totals[index], floor = _totals(image, plane, regions[index])
    area = totals[:, _AREA]
    pixels = np.where(area > 0, area, np.nan)
    means = totals / pixels[:, None]
    averages = Averages(
        mean=means[:, MEAN],
        sd=np.sqrt(totals[:, _VARIANCE].clip(0)) / pixels,
        pixel_sd=means[:, _PIXEL_SD],
        pixel_slopes=means[:, SLOPES],
        saturated=totals[:, SATURATED] > 0,
        floor=floor,
    )
    return np.stack([averages.mean, *averages.bounds(normal_score(level))])


def probability_brighter(image: ImagePosterior, plane: Plane, a: Region, b: Region) -> float:
    """The probability that the mean intensity of `a` exceeds that of `b`."""
    box = a.box | b.box
    weights = np.zeros(box.shape, np.float32)
    for sign, region in ((1, a), (-1, b)):
        totals, _ = _totals(image, plane, region)
        if totals[SATURATED] or not totals[_AREA]:
            raise ValueError(
                f"Region {region.label} is saturated or wholly missing, so its brightness is "
                "unknown. Leave those pixels out of it."
            )
        weights[region.box.inside(box).slices] += sign * region.weights / totals[_AREA]
    totals, _ = _totals(image, plane, Region(None, box, weights))
    return float(special.ndtr(totals[MEAN] / np.sqrt(max(totals[_VARIANCE], 1e-300))))
