"""Image quality and coverage of a model on examples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.metrics import structural_similarity

from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.tiles import Box
from napari_prl.learn.examples import NOISY, REFERENCE, TRUTHS, Example
from napari_prl.measure.regions import Region, region_table
from napari_prl.model.report import Scores

LEVELS = (0.2, 0.35, 0.5, 0.68, 0.8, 0.9, 0.95, 0.99)
_REGION, _REGIONS_A_SIDE = 9, 20


def psnr(image: NDArray[Any], reference: NDArray[Any], data_range: float) -> float:
    """In dB, over the pixels that are not NaN."""
    return float(
        10 * np.log10(data_range**2 / np.nanmean(np.square(image - reference, dtype=float)))
    )


def ssim(image: NDArray[Any], reference: NDArray[Any], data_range: float) -> float:
    """With the Gaussian window of Wang et al. (2004), away from the border and from NaN."""
    unknown = np.isnan(image + reference)
    _, local = structural_similarity(
        *(np.where(unknown, 0, plane).astype(float) for plane in (image, reference)),
        data_range=data_range,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    near = ndimage.maximum_filter(unknown, 11, mode="constant", cval=True)
    return float(local[~unknown if near.all() else ~near].mean())


def coverage(truth: NDArray[Any], lower: NDArray[Any], upper: NDArray[Any]) -> float:
    """The share of known values inside their intervals."""
    return float(np.mean(((lower <= truth) & (truth <= upper))[~np.isnan(truth + lower)]))


def _stretches(
    truth: NDArray[Any], mean: NDArray[Any], lower: NDArray[Any], upper: NDArray[Any]
) -> NDArray[Any]:
    error = truth - mean
    needed = abs(error) / np.maximum(np.where(error > 0, upper - mean, mean - lower), 1e-30)
    return needed[~np.isnan(needed)]


@dataclass(frozen=True)
class Prediction:
    """A model's posterior for an example: its mean and 95% bounds, and its coverage at `LEVELS`."""

    example: Example
    posterior: ImagePosterior
    maps: list[NDArray[np.float32]]
    calibration: list[float]

    @classmethod
    def of(cls, example: Example, engine: Engine) -> Self:
        posterior = ImagePosterior(example.layers[NOISY], Layout.of(example.shape), engine)
        maps, hits = posterior.layout.blank_maps(("mean", "lower", "upper")), np.zeros(len(LEVELS))
        for plane, tile, patch in posterior.sweep(joint=True):
            posterior.store(maps, plane, tile, patch.maps(list(maps), 0.95))
            truths = example.layers[TRUTHS, *tile.slices]
            for index, level in enumerate(LEVELS):
                lower, upper = patch.maps(("lower", "upper"), level).values()
                hits[index] += np.count_nonzero((lower <= truths) & (truths <= upper))
        known = np.count_nonzero(~np.isnan(example.layers[TRUTHS] + maps["mean"]))
        return cls(example, posterior, list(maps.values()), (hits / (known or np.nan)).tolist())

    def stretches(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many times wider each pixel's and region's 95% interval must be to hold the truth."""
        return _stretches(self.example.layers[TRUTHS][0], *self.maps), _stretches(*self._regions())

    def _regions(self) -> list[NDArray[Any]]:
        """For a grid of squares: plausible true means, and the posterior's mean and bounds."""
        rows, columns = (
            range(0, length - _REGION + 1, max(_REGION, length // _REGIONS_A_SIDE))
            for length in self.example.shape
        )
        boxes = [Box(top, left, top + _REGION, left + _REGION) for top in rows for left in columns]
        regions = (Region(None, box, np.ones(box.shape)) for box in boxes)
        table = region_table(self.posterior, (), regions, 0.95)
        truth = np.transpose(
            [self.example.layers[TRUTHS, *box.slices].mean((1, 2)) for box in boxes]
        )
        return [truth, *(table[name].to_numpy() for name in ("mean", "lower", "upper"))]

    def _region_coverage(self) -> float:
        truth, _, lower, upper = self._regions()
        return coverage(truth, lower, upper) if np.isfinite(truth).any() else np.nan

    def scores(self) -> list[float]:
        """The numbers of `Scores`, in its order."""
        layers, (mean, *bounds) = self.example.layers, self.maps
        reference, truths = layers[REFERENCE], layers[TRUTHS]
        low = float(np.nanmin(reference))
        span = float(np.nanmax(reference)) - low
        return [
            psnr(layers[NOISY], reference, span),
            psnr(mean, reference, span),
            ssim(mean - low, reference - low, span),
            coverage(truths, *bounds),
            coverage(reference, *bounds),
            self._region_coverage(),
            *self.calibration,
        ]


def average(rows: Iterable[list[float]]) -> Scores:
    """The mean of several images' scores."""
    means = np.nanmean(list(rows), 0).tolist()
    named = dict(zip(Scores.model_fields, means[: -len(LEVELS)], strict=False))
    return Scores(**named, calibration=dict(zip(LEVELS, means[-len(LEVELS) :], strict=True)))
