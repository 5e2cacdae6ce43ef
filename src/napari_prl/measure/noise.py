"""A model of one channel's noise, fitted to the image itself with no calibration frames.

Where a specimen is still, the difference between two planes is noise and owes nothing to the
network. Elsewhere the image minus a posterior sample is a draw of the noise, since the removed
noise and the posterior's error are orthogonal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.inference.plan import context_axis
from napari_prl.inference.sampling import draw_samples
from napari_prl.measure.evidence import Evidence, Moments
from napari_prl.measure.finest import finest, level_of_finest
from napari_prl.measure.variance import Values, VarianceCurve

LAGS = 8  # pixels; correlation is fitted this far, and beyond it only along whole rows and columns
_FEWEST_PIXELS, _FEWEST_FINE = 16, 4000
_PLAIN = 0.06  # the posterior's variance over the noise's
_LEAST_PLAIN = 0.2  # of the pixels
_ORDER = 6


class Draw(NamedTuple):
    """(H, W) noise, its expected square, the brightness that it belongs to, and a guide to that."""

    noise: Map
    power: Map
    level: Map
    guide: Map
    usable: NDArray[np.bool_]


def removed_noise(found: Evidence) -> Draw:
    """Good for the variance. For the correlation, the posterior's error must be added to it."""
    removed = found.removed
    return Draw(removed, removed**2 + found.variance, found.observed, found.mean, found.usable)


def fit_variance(draws: Sequence[Draw]) -> VarianceCurve | None:
    """None if there are too few usable pixels."""
    columns = [
        [part[draw.usable] for part in (draw.guide, draw.level, draw.power)] for draw in draws
    ]
    if sum(len(guide) for guide, _, _ in columns) < _FEWEST_PIXELS:
        return None
    return VarianceCurve.fit(*map(np.concatenate, zip(*columns, strict=True)))


def _with_posterior_error(image: ImagePosterior, found: Evidence, seed: int) -> Draw:
    patch = image.part(found.plane, found.box)
    (sample,) = draw_samples(patch, found.box, 1, (seed,))
    return removed_noise(found)._replace(noise=np.where(found.usable, found.observed - sample, 0))


def _weights(found: Evidence, curve: VarianceCurve) -> Map:
    """One over about the noise's variance, and 0 where a pixel is not usable."""
    variance = curve.line(np.where(found.usable, found.mean, curve.level)) + 0.1 * curve.variance
    return (found.usable / (variance + 1e-30)).astype(np.float32)


def _plainest(found: Evidence, curve: VarianceCurve) -> tuple[NDArray[np.bool_], float]:
    """Where there is least structure, and the share of the noise that the posterior leaves open
    there. The removed noise is all the rest of it.
    """
    open_share = np.where(found.usable, found.variance, 0) * _weights(found, curve)
    open_share = ndimage.uniform_filter(open_share, 9)
    plain = found.usable & (
        open_share <= max(_PLAIN, np.quantile(open_share[found.usable], _LEAST_PLAIN))
    )
    return plain, float(open_share[plain].mean())


def _by_finest_detail(
    sample: Sequence[Evidence], plain: Sequence[NDArray[np.bool_]], curve: VarianceCurve
) -> VarianceCurve:
    """On bright structure the network may keep some noise, most of all if that is correlated.

    The finest detail grows with brightness as the noise does, and owes nothing to the network.
    Scaled to agree on the plainest parts, its curve is taken if it is the higher.
    """
    draws, scales = [], []
    for found, where in zip(sample, plain, strict=True):
        observed, removed = np.where(found.usable, found.observed, np.nan), removed_noise(found)
        detail, level = finest(observed, _ORDER), level_of_finest(observed, _ORDER)
        draws.append(Draw(detail, detail**2, level, found.mean, known := np.isfinite(detail)))
        weights = _weights(found, curve)[counted := where & known].astype(float)
        scales.append([weights @ draw.power[counted] for draw in (removed, draws[-1])])
    whole, fine = np.sum(scales, 0)
    if sum(np.count_nonzero(draw.usable) for draw in draws) < _FEWEST_FINE or not fine > 0:
        return curve
    other = fit_variance([draw._replace(power=draw.power * (whole / fine)) for draw in draws])
    return other if other is not None and _ratio(other, curve) > 1 else curve


def _differences(
    image: ImagePosterior, moments: Moments, sample: Sequence[Evidence], curve: VarianceCurve
) -> Iterator[Draw]:
    """Each sampled plane minus the next, where the specimen has not changed."""
    if (axis := context_axis(image.layout)) is None:
        return
    place, length = image.layout.others.index(axis), image.layout.shape[axis]
    for one in sample:
        index = one.plane[place] + (1 if one.plane[place] + 1 < length else -1)
        other = Evidence.of(image, moments, image.layout.moved(one.plane, axis, index), one.box)
        if other.limits.digest == one.limits.digest:
            continue
        usable = one.usable & other.usable
        guide = np.where(usable, one.mean + other.mean, 0) / 2
        change = np.where(usable, other.mean - one.mean, 0) ** 2
        # Two planes' means differ by their own errors even where nothing happened.
        allowed = 0.02 * curve(guide) + 2 * np.where(usable, one.variance + other.variance, 0)
        usable &= ndimage.uniform_filter(change - allowed, 7) < 0
        if usable.mean() > 0.5 * one.usable.mean():
            noise = np.where(usable, other.observed - one.observed, 0) / np.float32(2**0.5)
            flicker = float(noise.sum()) / max(abs(float(guide[usable].sum())), 1e-30)
            noise -= guide * usable * flicker
            yield Draw(noise, noise**2, (one.observed + other.observed) / 2, guide, usable)


def _banding(draws: Sequence[Draw], axis: int) -> float:
    """The variance of an offset that a whole row (`axis` 1) or column (0) shares.

    It is what the two halves of each line have in common, and the next line has not.
    """
    products = []
    for draw in (draw for draw in draws if min(draw.noise.shape) >= 32):
        halves = zip(
            *(np.array_split(part, 2, axis) for part in (draw.noise, draw.usable)), strict=True
        )
        first, second = (np.diff(n.sum(axis, float) / u.sum(axis).clip(1)) for n, u in halves)
        products.append(first * second / 2)
    if not products:
        return 0.0
    found = np.concatenate(products)
    return float(found.mean()) if found.mean() > 4 * found.std() / len(found) ** 0.5 else 0.0


def autocorrelation(fields: Sequence[NDArray[np.float32]], lags: int) -> Values:
    """Pooled over (H, W) fields that are 0 where unknown: (2 lags + 1, 2 lags + 1)."""
    total, wanted = np.zeros((2 * lags + 1,) * 2), np.arange(-lags, lags + 1)
    for field in fields:
        shape = [fft.next_fast_len(max(length, lags + 1) + lags, True) for length in field.shape]
        spectrum = fft.rfft2(field, shape)
        total += fft.irfft2(spectrum.real**2 + spectrum.imag**2, shape)[np.ix_(wanted, wanted)]
    return total / (total[lags, lags] or 1)


def _correlation(
    draws: Sequence[Draw],
    plain: Sequence[NDArray[np.bool_]],
    curve: VarianceCurve,
    banding: tuple[float, float],
    least: float,
) -> Values:
    """Outward ring by ring, as long as some lag's correlation is beyond chance and `least`."""
    fields = []
    for draw, where in zip(draws, plain, strict=True):
        noise = draw.noise
        for axis in (axis for axis in (0, 1) if banding[axis]):
            noise = noise - noise.sum(axis, keepdims=True) / draw.usable.sum(
                axis, keepdims=True
            ).clip(1)
        variance = curve.line(np.where(draw.usable, draw.guide, curve.level))
        scale = np.sqrt(np.maximum(variance, 0.3 * np.median(variance), dtype=float) + 1e-300)
        fields.append((noise * where / scale).clip(-30, 30).astype(np.float32))
    pairs = autocorrelation([where.astype(np.float32) for where in plain], LAGS)
    found = autocorrelation(fields, LAGS) / pairs.clip(0.2)
    ring = np.maximum(*abs(np.mgrid[-LAGS : LAGS + 1, -LAGS : LAGS + 1]))
    pixels = max(1, sum(map(np.count_nonzero, plain)))
    threshold, reach = max(least, 4 * np.sqrt(np.sum(found[ring < 3] ** 2) / pixels)), 0
    while reach < LAGS and found[ring == reach + 1].max() > threshold:
        reach += 1
    kept = found[LAGS - reach : LAGS + reach + 1, LAGS - reach : LAGS + reach + 1]
    # Less than white noise would promise more than photons can give.
    return kept if kept.sum() > 1 else np.ones((1, 1))


@dataclass(frozen=True)
class NoiseModel:
    """The noise of one channel, in the image's units.

    Attributes
    ----------
    curve : a pixel's variance against its brightness.
    correlation : between a pixel and those around it, which is at the centre. 1 x 1 if white.
    banding : the variances of offsets that whole columns, and whole rows, share.
    """

    curve: VarianceCurve
    correlation: Values
    banding: tuple[float, float]

    @classmethod
    def fit(
        cls, image: ImagePosterior, moments: Moments, sample: Sequence[Evidence]
    ) -> Self | None:
        """None if the sample holds too few measured pixels."""
        sample = [found for found in sample if found.usable.any()]
        if (curve := fit_variance(list(map(removed_noise, sample)))) is None:
            return None
        draws = list(_differences(image, moments, sample, curve))
        between = fit_variance(draws)
        # Less noise between planes than in one means that they share some: a running average.
        still = between is not None and 0.85 < _ratio(between, curve) < 1.5
        if between is not None and still:
            curve, plain, least = between, [draw.usable for draw in draws], 0.008
        else:
            draws = [_with_posterior_error(image, found, n) for n, found in enumerate(sample)]
            plainest = [_plainest(found, curve) for found in sample]
            plain = [where for where, _ in plainest]
            # The posterior's own errors could account for a correlation up to its open share.
            least = max(0.025, float(np.mean([open_share for _, open_share in plainest])))
            curve = _by_finest_detail(sample, plain, curve)
        banding = _banding(draws, 0), _banding(draws, 1)
        correlation = _correlation(draws, plain, curve, banding, least)
        return cls(curve, correlation, banding)

    @property
    def gain(self) -> float:
        """Image units for each photon, or NaN if the brightness varies too little to say."""
        known = self.curve.slope_error < 0.25 * self.curve.slope
        return self.curve.slope * float(self.correlation.sum()) if known else np.nan


def _ratio(one: VarianceCurve, other: VarianceCurve) -> float:
    levels = one.bins.levels
    return float(one.bins.powers.sum() / max(other(levels).sum(), 1e-300))
