"""What the noise that was removed from a sample of an image looks like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_prl.inference.patch import Map
from napari_prl.measure.evidence import Evidence
from napari_prl.measure.variance import VarianceCurve

_POOLED_PIXELS = 70_000
_FEWEST_PIXELS = 2000


@dataclass(frozen=True)
class Removed:
    """`scores` has the removed noise of each piece of the `sample`, in its own typical SD.

    `observed`, `mean` and `variance` are of some usable pixels from all the pieces.
    """

    sample: Sequence[Evidence]
    scores: list[Map]
    curve: VarianceCurve
    observed: Map
    mean: Map
    variance: Map

    @classmethod
    def of(cls, sample: Sequence[Evidence]) -> Self | None:
        """None if there is too little to judge."""
        if sum(np.count_nonzero(found.usable) for found in sample) < _FEWEST_PIXELS:
            return None
        step = sum(found.usable.size for found in sample) // _POOLED_PIXELS | 1
        observed, mean, variance = (
            np.concatenate(
                [getattr(f, name).ravel()[::step][f.usable.ravel()[::step]] for f in sample]
            )
            for name in ("observed", "mean", "variance")
        )
        if not np.ptp(observed):
            return None
        curve = VarianceCurve.fit(mean, observed, (observed - mean) ** 2 + variance)
        scores = [found.removed / _typical_sd(curve, found.mean) for found in sample]
        return cls(
            sample,
            [np.nan_to_num(one, copy=False) for one in scores],
            curve,
            observed,
            mean,
            variance,
        )

    @cached_property
    def pooled_scores(self) -> Map:
        return (self.observed - self.mean) / _typical_sd(self.curve, self.mean)

    @cached_property
    def _power(self) -> float:
        return sum(_dot(one, one) for one in self.scores) + 1e-30

    def correlation(self, lag: int) -> tuple[float, float]:
        """Down the columns, and along the rows."""
        down = sum(_dot(one[lag:], one[:-lag]) for one in self.scores)
        across = sum(_dot(one[:, lag:], one[:, :-lag]) for one in self.scores)
        return down / self._power, across / self._power

    def finest_share(self) -> float:
        """The power of the image's finest detail over the noise's: 1 if white, 0 if smoothed."""
        found = self.sample[0]
        finest = np.diff(np.diff(np.where(found.usable, found.observed, np.nan), 3, 0), 3, 1) / 20
        scores = (finest / _typical_sd(self.curve, found.mean[1:-2, 1:-2])) ** 2
        return float(np.nanmean(scores)) if np.isfinite(scores).any() else 1.0

    def mosaic_contrast(self) -> float:
        """How unevenly the noise's fine detail lies on a 2 x 2 grid, as a colour camera's does."""
        fine = np.diff(np.diff(self.scores[0], 2, 0), 2, 1) ** 2
        powers = [fine[row::2, column::2].mean() for row, column in np.ndindex(2, 2)]
        return float(np.ptp(powers) / (np.mean(powers) + 1e-30))

    def repeats(self) -> float:
        """How much more often a pixel equals its neighbour than one four pixels away."""
        pixels = self.sample[0].observed
        near, far = (np.mean(pixels[:, lag:] == pixels[:, :-lag]) for lag in (1, 4))
        return float((near - far) / (1 - far + 1e-9))

    def kurtosis(self) -> float:
        """3 for a bright image's noise, and more where a few pixels hold most of it."""
        squares = self.pooled_scores.clip(-8, 8) ** 2
        return float(np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-30))

    def skews(self) -> list[tuple[float, float, float]]:
        """For the dimmer half and the brightest fifth of the featureless pixels: the noise's skew,
        its standard error, and the skew that photons would give.
        """
        sd = _typical_sd(self.curve, self.mean)
        plain = self.variance < 0.3 * sd**2
        if np.count_nonzero(plain) < _FEWEST_PIXELS:
            return []
        (middle, high), found = np.quantile(self.mean[plain], [0.5, 0.8]), []
        for some in (plain & (self.mean <= middle), plain & (self.mean > high)):
            if len(scores := self.pooled_scores[some].clip(-6, 6)):
                skew = np.mean(scores * scores * scores) / (np.mean(scores * scores) ** 1.5 + 1e-30)
                expected = np.mean(self.curve.slope / sd[some])
                found.append((float(skew), (6 / len(scores)) ** 0.5, float(expected)))
        return found

    def strongest_wave(self) -> tuple[float, float]:
        """The period in pixels of the strongest sharp wave, and its share of the noise's power."""
        scores = self.scores[0][:256, :256]
        power = np.abs(fft.rfft2(scores)) ** 2
        peak = np.unravel_index(power.argmax(), power.shape)
        around = ndimage.median_filter(power[:, peak[1]], 21, mode="wrap")[peak[0]]
        along = np.median(power[peak[0], max(0, peak[1] - 10) : peak[1] + 11])
        frequency = np.hypot(fft.fftfreq(len(scores))[peak[0]], peak[1] / scores.shape[1])
        sharp = frequency > 0 and power[peak] > 30 * max(around, along)
        return (1 / frequency, float(power[peak] / power.sum())) if sharp else (np.inf, 0.0)


def _dot(one: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.einsum("ij,ij->", one, other))


def _typical_sd(curve: VarianceCurve, level: Map) -> Map:
    """The noise's SD at each level, as its bins have it, and never next to nothing."""
    bins = curve.bins
    least = max(0.3 * np.median(bins.powers), 1e-3 * bins.powers.mean()) + 1e-300
    levels = np.linspace(bins.levels[0], bins.levels[-1], 256)
    table = np.sqrt(np.maximum(np.interp(levels, bins.levels, bins.powers), least))
    place = (level - np.float32(levels[0])) * np.float32(255 / (np.ptp(levels) or 1))
    return table.astype(np.float32)[np.nan_to_num(place, copy=False).clip(0, 255).astype(np.uint8)]
