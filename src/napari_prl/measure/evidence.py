"""A fixed sample of an image, on which its noise is fitted and its result is checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from skimage.measure import block_reduce

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.inference.pixels.survey import Limits
from napari_prl.inference.plan import context_axis
from napari_prl.model.tiles import Box, split

_SIDE = 512
SAMPLE_PIXELS = 3 * _SIDE**2
_MOST_PLANES = 12
_NEXT_TO_NOTHING = 0.01  # of the posterior's SD

Place = tuple[Plane, Box]
Moments = Callable[[Plane, Box], tuple[Map, Map]]  # the posterior's mean and variance


def pooled_axes(layout: Layout) -> list[int]:
    """The axes along which the detector stays the same: time and depth."""
    along = context_axis(layout)
    return [axis for axis in layout.others if layout.axes[axis] in "TZ" or axis == along]


def channel_of(layout: Layout, plane: Plane) -> Plane:
    """The first of the planes that share this one's detector."""
    pooled = pooled_axes(layout)
    return tuple(0 if axis in pooled else i for axis, i in zip(layout.others, plane, strict=True))


def channels(layout: Layout) -> list[Plane]:
    """The first plane of each channel, at each position."""
    pooled = pooled_axes(layout)
    return list(
        np.ndindex(*(1 if axis in pooled else layout.shape[axis] for axis in layout.others))
    )


def _by_brightness(image: ImagePosterior, plane: Plane, boxes: list[Box]) -> list[Box]:
    """Boxes of a large plane, those with the brightest structure first."""

    def peak(box: Box) -> float:
        means = block_reduce(np.ma.filled(image.raw(plane, box), 0)[::2, ::2], 4, np.mean)
        return float(np.nan_to_num(means, posinf=0).max())

    return sorted(boxes[:: math.ceil(len(boxes) / 64)], key=peak, reverse=True)


def sample_places(image: ImagePosterior, channel: Plane) -> list[Place]:
    """A few planes spread through a channel, or boxes of them. Tiling has no say in which."""
    layout, pooled = image.layout, pooled_axes(image.layout)
    boxes = split(image.bounds, _SIDE, image.plan.multiple)
    if image.bounds.area <= _SIDE**2:
        boxes = [image.bounds]
    wanted = min(_MOST_PLANES, SAMPLE_PIXELS // boxes[0].area)
    lengths = [layout.shape[axis] if axis in pooled else 1 for axis in layout.others]
    shares = (np.arange(wanted) + 0.5) / wanted
    planes = list(
        dict.fromkeys(
            tuple(first + int(share * n) for first, n in zip(channel, lengths, strict=True))
            for share in shares
        )
    )
    if len(boxes) == 1:
        return [(plane, boxes[0]) for plane in planes]
    ranked = _by_brightness(image, planes[len(planes) // 2], boxes)
    chosen = dict.fromkeys(ranked[n * (len(ranked) - 1) // (wanted + 1)] for n in range(wanted))
    return [(planes[n % len(planes)], box) for n, box in enumerate(chosen)]


@dataclass(frozen=True)
class Evidence:
    """The raw pixels of a box, beside the posterior's mean and variance.

    Where a pixel is missing, padding, hot or saturated, `usable` is False.
    """

    plane: Plane
    box: Box
    observed: Map
    mean: Map
    variance: Map
    usable: NDArray[np.bool_]
    limits: Limits
    plateaus: NDArray[np.bool_] | None

    @classmethod
    def of(cls, image: ImagePosterior, moments: Moments, plane: Plane, box: Box) -> Self:
        pixels, (mean, variance) = image.prepared(plane, box), moments(plane, box)
        observed = pixels.measured()
        usable = np.isfinite(observed) & np.isfinite(variance) & ~pixels.saturated()
        return cls(plane, box, observed, mean, variance, usable, pixels.limits, pixels.plateaus)

    @property
    def removed(self) -> Map:
        """The noise that was removed, and 0 where that is unknown."""
        return np.where(self.usable, self.observed - self.mean, 0)


def unchanged_share(sample: Sequence[Evidence]) -> float:
    """The share of the usable pixels that denoising moved by next to nothing."""
    unchanged = sum(
        np.count_nonzero(found.usable & (found.removed**2 < _NEXT_TO_NOTHING**2 * found.variance))
        for found in sample
    )
    return unchanged / max(1, sum(np.count_nonzero(found.usable) for found in sample))
