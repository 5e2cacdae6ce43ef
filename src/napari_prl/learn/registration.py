"""Bringing a reference to its noisy image's place, gain and offset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_prl.model.report import PairFit

Pixels = NDArray[np.float64]

MOST_DRIFT = 12  # pixels
_LEAST_CORRELATION = 0.45
_SWAPPED = 0.6


class NoMatchError(ValueError):
    """Two planes have no structure in common."""


@dataclass(frozen=True)
class Aligned:
    """Two planes in the noisy one's units, with NaN wherever either has no data.

    `before` and `after` are the planes around `noisy` that are its context.
    """

    noisy: Pixels
    clean: Pixels
    fit: PairFit
    before: tuple[NDArray[np.float32], ...] = ()
    after: tuple[NDArray[np.float32], ...] = ()


def _filled(plane: Pixels) -> Pixels:
    """Without its mean, and with zeros for missing pixels."""
    return np.nan_to_num(plane - np.nanmean(plane))


def _whole_shift(noisy: Pixels, clean: Pixels) -> tuple[NDArray[np.intp], float]:
    """The best shift in whole pixels, and the correlation there in the band that agrees best."""
    shape = [fft.next_fast_len(length + 2 * MOST_DRIFT, True) for length in noisy.shape]
    lags, best = np.arange(-MOST_DRIFT, MOST_DRIFT + 1), (np.zeros(2, np.intp), 0.0)
    planes = np.stack([_filled(noisy), _filled(clean)]).astype(np.float32)
    for sigma in (1.5, 4.0):
        fine = ndimage.gaussian_filter(planes, sigma, axes=(1, 2))
        band = fine - ndimage.uniform_filter(fine, int(8 * sigma) + 1, axes=(1, 2))
        one, other = fft.rfft2(band, shape)
        product = fft.irfft2(one * other.conj(), shape)[np.ix_(lags, lags)]
        correlation = product.max() / (np.linalg.norm(band, axis=(1, 2)).prod() + 1e-30)
        if correlation > best[1]:
            best = lags[list(np.unravel_index(product.argmax(), product.shape))], float(correlation)
        if correlation > 0.8:
            break
    return best


def moved(plane: Pixels, shift: NDArray[np.float64]) -> Pixels:
    """Shifted, with NaN where no data came from. A high-order spline barely blurs the noise."""
    whole = shift.round()
    plane = ndimage.shift(plane, whole, order=0, cval=np.nan)
    if not (part := shift - whole).any():
        return plane
    unknown = np.isnan(plane)
    nearest = ndimage.distance_transform_edt(unknown, return_distances=False, return_indices=True)
    plane = ndimage.shift(plane[tuple(nearest)], part, order=5, mode="mirror")
    return np.where(ndimage.binary_dilation(unknown, border_value=1), np.nan, plane)


def _regress(noisy: Pixels, clean: Pixels) -> tuple[float, float, NDArray[np.float64]]:
    """Gain, offset and the small shift that remains, from noisy = gain * clean(p - shift) + offset.

    Least squares would shrink the gain by the reference's noise. So each regressor has an
    instrument that is made from the pixels around it, whose noise is independent of its own.
    """
    known = ~np.isnan(noisy + clean)
    observed, reference = (_filled(np.where(known, plane, np.nan)) for plane in (noisy, clean))
    around = ndimage.uniform_filter(reference, 7) * 49 - ndimage.uniform_filter(reference, 3) * 9
    # Smoothing both sides keeps the gradient from sharing noise with the pixel's own value.
    soft, target = (ndimage.gaussian_filter(plane, 1.0) for plane in (reference, observed))
    inner = ndimage.binary_erosion(known, iterations=3)
    inner = inner if inner.sum() > 100 else known

    def centred(*planes: Pixels) -> Pixels:
        columns = np.stack([plane[inner] for plane in planes], 1)
        return columns - columns.mean(0)

    instrument = centred(around)[:, 0]
    gain = float(instrument @ observed[inner] / (instrument @ reference[inner]))
    slopes = centred(*np.gradient(soft))
    shift = -np.linalg.lstsq(slopes, (target / gain - soft)[inner])[0]
    return gain, float(noisy[known].mean() - gain * clean[known].mean()), shift


def _share(noisy: Pixels, clean: Pixels) -> float:
    """The blend's best weight, judged on fine detail, where noise outweighs the specimen."""
    reference, difference = (ndimage.laplace(plane) for plane in (clean, noisy - clean))
    return float(-np.nanmean(reference * difference) / np.nanmean(difference**2))


def align(name: str, noisy: Pixels, clean: Pixels) -> Aligned:
    """Match a pair, or refuse it with the cause."""
    if not all(np.isfinite(plane).sum() > 256 and np.nanstd(plane) > 0 for plane in (noisy, clean)):
        raise NoMatchError(f"{name}: one of the images is blank. Leave this pair out.")
    whole, correlation = _whole_shift(noisy, clean)
    if correlation < _LEAST_CORRELATION or abs(whole).max() == MOST_DRIFT:
        raise NoMatchError(
            f"{name}: the two images look unrelated (correlation {correlation:.2f} at the best "
            f"shift). Expected the same field, with visible structure and less than {MOST_DRIFT} "
            "pixels of drift. Check the matching, or leave this pair out."
        )
    shift = whole.astype(float)
    gain, offset, rest = _regress(noisy, placed := moved(clean, shift))
    if abs(rest).max() > 0.1:  # less does no harm, and interpolating does some
        for _ in range(2):
            shift += rest.clip(-1, 1)
            gain, offset, rest = _regress(noisy, placed := moved(clean, shift))
    matched = np.where(np.isnan(noisy), np.nan, gain * placed + offset)
    if np.nanstd(noisy - matched) < 1e-4 * np.nanstd(noisy):
        raise ValueError(
            f"{name}: the two images are identical, but for gain, offset and shift. The clean one "
            "must be another exposure: longer, or an average."
        )
    if _share(noisy, matched) > _SWAPPED:
        raise ValueError(
            f"{name}: the clean image is noisier than the noisy one, so they seem swapped. Give "
            "the noisy images first."
        )
    fit = PairFit(name=name, gain=gain, offset=offset, shift=(shift[0], shift[1]))
    return Aligned(np.where(np.isnan(matched), np.nan, noisy), matched, fit)
