"""What noise shares between pixels: with its neighbours, and along whole rows and columns."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_prl.measure.draws import Draw, precision, removed_noise
from napari_prl.measure.evidence import Evidence
from napari_prl.measure.variance import Values, VarianceCurve

LAGS = 8  # pixels; correlation is fitted this far, and beyond it only along whole rows and columns
FAINT = 0.025  # a correlation that is not worth telling from none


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


def fit_banding(draws: Sequence[Draw]) -> tuple[float, float]:
    """For columns, and for rows."""
    return _banding(draws, 0), _banding(draws, 1)


def autocorrelation(fields: Sequence[NDArray[np.float32]], lags: int) -> Values:
    """Pooled over (H, W) fields that are 0 where unknown: (2 lags + 1, 2 lags + 1)."""
    total, wanted = np.zeros((2 * lags + 1,) * 2), np.arange(-lags, lags + 1)
    for field in fields:
        shape = [fft.next_fast_len(max(length, lags + 1) + lags, True) for length in field.shape]
        spectrum = fft.rfft2(field, shape)
        total += fft.irfft2(spectrum.real**2 + spectrum.imag**2, shape)[np.ix_(wanted, wanted)]
    return total / (total[lags, lags] or 1)


def fit_correlation(
    draws: Sequence[Draw],
    plain: Sequence[NDArray[np.bool_]],
    curve: VarianceCurve,
    banding: tuple[float, float],
    least: float,
    reach: int = 0,
) -> Values:
    """Outward from ring `reach`, as long as some lag's correlation is beyond chance and `least`."""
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
    threshold = max(least, 4 * np.sqrt(np.sum(found[ring < 3] ** 2) / pixels))
    while reach < LAGS and found[ring == reach + 1].max() > threshold:
        reach += 1
    kept = found[LAGS - reach : LAGS + reach + 1, LAGS - reach : LAGS + reach + 1]
    # Less than white noise would promise more than photons can give.
    return kept if kept.sum() > 1 else np.ones((1, 1))


def correlation_of_grain(
    sample: Sequence[Evidence], plain: Sequence[NDArray[np.bool_]], curve: VarianceCurve
) -> Values:
    """For an image that was left nearly as it came, whose grain may be texture or noise.

    The noise gets the grain's correlation, as far as it is strong enough to be that grain.
    """
    draws, powers = [], []
    for found, where in zip(sample, plain, strict=True):
        pixels = np.where(found.usable, found.observed - np.float32(curve.level), 0)
        total, count = (ndimage.uniform_filter(p, 9, np.float32) for p in (pixels, found.usable))
        grain = np.where(found.usable, pixels - total / count.clip(1e-3), 0)
        draws.append(removed_noise(found)._replace(noise=grain))
        weights = precision(found, curve)[where].astype(float)
        powers.append([weights @ power[where] for power in (draws[-1].power, grain**2)])
    of_noise, of_grain = np.sum(powers, 0)
    share = min(1, of_noise / (of_grain + 1e-300))
    correlation = share * fit_correlation(draws, plain, curve, (0, 0), FAINT)
    correlation[len(correlation) // 2, len(correlation) // 2] = 1
    return correlation


def is_correlated(sample: Sequence[Evidence], curve: VarianceCurve) -> bool:
    """Whether neighbours agree in what was removed. Of white noise they disagree, if anything."""
    near = autocorrelation([one.removed * np.sqrt(precision(one, curve)) for one in sample], 1)
    return bool(max(near[0, 1], near[1, 0]) > FAINT)
