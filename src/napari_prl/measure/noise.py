"""A model of one channel's noise, fitted to the image itself with no calibration frames.

Where a specimen is still, the difference between two planes is noise and owes nothing to the
network. Elsewhere the image minus a posterior sample is a draw of the noise, since the removed
noise and the posterior's error are orthogonal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.plan import context_axis
from napari_prl.inference.sampling import draw_samples
from napari_prl.measure.correlation import (
    FAINT,
    correlation_of_grain,
    fit_banding,
    fit_correlation,
    is_correlated,
)
from napari_prl.measure.draws import Draw, precision, removed_noise
from napari_prl.measure.evidence import Evidence, Moments
from napari_prl.measure.finest import finest, level_of_finest
from napari_prl.measure.variance import Values, VarianceCurve

_FEWEST_PIXELS, _FEWEST_FINE = 16, 4000
_PLAIN = 0.06  # the posterior's variance over the noise's
_MOSTLY_OPEN = 0.5  # the same, where too little was removed to show its correlation
_LEAST_PLAIN = 0.2  # of the pixels
_ORDER = 6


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


def _plainest(found: Evidence, curve: VarianceCurve) -> tuple[NDArray[np.bool_], float]:
    """Where there is least structure, and the share of the noise that the posterior leaves open
    there. The removed noise is all the rest of it.
    """
    open_share = np.where(found.usable, found.variance, 0) * precision(found, curve)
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
        weights = precision(found, curve)[counted := where & known].astype(float)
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
            banding, usable = fit_banding(draws), [draw.usable for draw in draws]
            return cls(between, fit_correlation(draws, usable, between, banding, 0.008), banding)
        return cls._in_single_planes(image, sample, curve)

    @classmethod
    def _in_single_planes(
        cls, image: ImagePosterior, sample: Sequence[Evidence], curve: VarianceCurve
    ) -> Self:
        draws = [_with_posterior_error(image, found, n) for n, found in enumerate(sample)]
        plain, open_shares = zip(*(_plainest(found, curve) for found in sample), strict=True)
        curve = _by_finest_detail(sample, plain, curve)
        banding, open_share = fit_banding(draws), float(np.mean(open_shares))
        # The posterior's own errors could account for a correlation up to its open share, but
        # not for one between neighbours that the removed noise has too.
        reach = int(is_correlated(sample, curve))
        least = max(FAINT, open_share)
        correlation = fit_correlation(draws, plain, curve, banding, least, reach)
        if open_share > _MOSTLY_OPEN:
            correlation = max(correlation, correlation_of_grain(sample, plain, curve), key=np.sum)
        return cls(curve, correlation, banding)

    @property
    def gain(self) -> float:
        """Image units for each photon, or NaN if the brightness varies too little to say."""
        known = self.curve.slope_error < 0.25 * self.curve.slope
        return self.curve.slope * float(self.correlation.sum()) if known else np.nan


def _ratio(one: VarianceCurve, other: VarianceCurve) -> float:
    levels = one.bins.levels
    return float(one.bins.powers.sum() / max(other(levels).sum(), 1e-300))
