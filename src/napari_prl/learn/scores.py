"""Image quality and coverage of a model on examples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage, special
from skimage.metrics import structural_similarity

from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import normal_score
from napari_prl.learn.examples import Example
from napari_prl.measure.regions import Region, denoised_means
from napari_prl.model.report import Scores
from napari_prl.model.tiles import Box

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


@dataclass(frozen=True)
class Misses:
    """How far references lie from the mean, the intervals' reach that way, and their variance."""

    distance: NDArray[Any]
    reach: NDArray[Any]
    variance: NDArray[Any]

    @classmethod
    def of(cls, reference: Any, variance: Any, mean: Any, lower: Any, upper: Any) -> Self:
        error = reference - mean
        reach, known = np.where(error > 0, upper - mean, mean - lower), ~np.isnan(error + lower)
        return cls(abs(error[known]), reach[known].clip(0), variance[known])

    def _unexplained(self, explained: NDArray[Any]) -> NDArray[Any]:
        return np.sqrt((self.distance.astype(float) ** 2 - explained**2).clip(0))

    def coverage(self) -> float:
        """Of the truth: the level L at which the intervals, with the reference's own L interval
        added in squares, hold L of the references. With no noise, that is the plain share.
        """
        if not len(self.distance):
            return np.nan
        needed = np.sort(
            self._unexplained(self.reach) / np.sqrt(self.variance.astype(float) + 1e-300)
        )
        scores = np.linspace(0, 6, 1201)
        held = np.searchsorted(needed, scores, "right") / len(needed)
        crossed = held <= special.erf(scores / 2**0.5)
        return float(held[crossed.argmax() if crossed.any() else -1])

    def stretches(self, allowance: float) -> NDArray[Any]:
        """How many times wider each 95% interval must be, allowing for that much of the noise."""
        own = normal_score(0.95) * np.sqrt(allowance * self.variance)
        return self._unexplained(own) / np.maximum(self.reach, 1e-30)


@dataclass(frozen=True)
class Prediction:
    """A model's posterior for an example."""

    example: Example
    posterior: ImagePosterior

    @classmethod
    def of(cls, example: Example, engine: Engine) -> Self:
        window = np.stack(example.window)
        return cls(example, ImagePosterior(window, Layout(window.shape, "TYX"), engine))

    def _maps(self, level: float) -> list[NDArray[np.float32]]:
        """The mean and the bounds."""
        maps = Layout.of(self.example.bounds.shape).blank_maps(("mean", "lower", "upper"))
        for _, tile, part in self.posterior.maps(
            list(maps), level, [(self.example.index,)], keep=True
        ):
            for name, values in part.items():
                maps[name][tile.slices] = values
        return list(maps.values())

    def _pixels(self, level: float = 0.95) -> Misses:
        return Misses.of(self.example.reference, self.example.variance, *self._maps(level))

    def _regions(self) -> Misses:
        """For a grid of squares."""
        rows, columns = (
            range(0, length - _REGION + 1, max(_REGION, length // _REGIONS_A_SIDE))
            for length in self.example.bounds.shape
        )
        boxes = [Box(top, left, top + _REGION, left + _REGION) for top in rows for left in columns]
        regions = [Region(None, box, np.ones(box.shape)) for box in boxes]
        reference, variance = (
            np.array([plane[box.slices].mean() for box in boxes])
            for plane in (self.example.reference, self.example.variance)
        )
        found = denoised_means(self.posterior, (self.example.index,), regions, 0.95)
        return Misses.of(reference, variance / _REGION**2, *found)

    def stretches(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many times wider each pixel's and region's 95% interval must be to hold the truth."""
        allowance = self.example.allowance
        return self._pixels().stretches(allowance), self._regions().stretches(allowance)

    def scores(self) -> Scores:
        reference, (mean, lower, upper) = self.example.reference, self._maps(0.95)
        low = float(np.nanmin(reference))
        span = float(np.nanmax(reference)) - low
        calibration = {level: self._pixels(level).coverage() for level in LEVELS}
        return Scores(
            input_psnr=psnr(self.example.noisy, reference, span),
            psnr=psnr(mean, reference, span),
            ssim=ssim(mean - low, reference - low, span),
            coverage=calibration[0.95],
            reference_coverage=coverage(reference, lower, upper),
            region_coverage=self._regions().coverage(),
            calibration=calibration,
        )


def average(rows: Iterable[Scores]) -> Scores:
    """The mean of several images' scores."""
    scores = [row.model_dump() for row in rows]
    calibration = pd.DataFrame([row.pop("calibration") for row in scores]).mean().to_dict()
    return Scores.model_validate({**pd.DataFrame(scores).mean(), "calibration": calibration})
