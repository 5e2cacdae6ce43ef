"""A random simulated detector. Everything is in photons."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_prl.specimens import Image, log_uniform

_TAPS = np.arange(-3, 4)
_MANY_PHOTONS = 3


def _normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Image:
    return rng.standard_normal(shape, np.float32)


def _filter(image: Image, down: ArrayLike, across: ArrayLike) -> Image:
    """A separable filter that keeps the total."""
    for axis, taps in enumerate((down, across)):
        image = ndimage.correlate1d(image, np.divide(taps, np.sum(taps)), axis)
    return image


def _smear(rng: np.random.Generator, noise: Image, truth: Image) -> tuple[Image, Image]:
    """An amplifier's bandwidth along the scan line, and cross-talk between lines."""
    along = 0.8 * rng.random() ** 1.5 - 0.1
    between = along * rng.random() * (rng.random() < 0.4)
    taps = [(between, 1), (max(along, 0) ** 2 * rng.random(), along, 1, 0)]
    down, across = taps if rng.random() < 0.8 else taps[::-1]
    return _filter(noise, down, across), _filter(truth, down, across)


def _soften(rng: np.random.Generator, noise: Image, truth: Image) -> tuple[Image, Image]:
    """Demosaicing, registration and resampling blur the image; some cameras then sharpen it."""
    width, sharpen = rng.uniform(0.4, 1.15), rng.uniform(0, 0.15) * (rng.random() < 0.5)
    taps = np.exp(-((_TAPS / width) ** 2) / 2) - sharpen * np.exp(-((_TAPS / width) ** 2) / 8)
    if width > 0.7 and rng.random() < 0.3:  # one colour of a mosaic: every other row and column
        sampled = np.zeros_like(noise)
        sampled[rng.integers(2) :: 2, rng.integers(2) :: 2] = 4
        noise = noise * sampled
    soft = _filter(noise, taps, taps)
    white = (rng.random() < 0.4) * log_uniform(rng, 0.06, 0.6)
    return soft + white * rng.permuted(soft, axis=0), _filter(truth, taps, taps)


def _defects(rng: np.random.Generator, shape: tuple[int, ...], sd: float) -> Image:
    """Banding and hot pixels."""
    pattern = np.zeros(shape, np.float32)
    for lines in ((shape[0], 1), (1, shape[1])):
        if rng.random() < 0.1:
            pattern += log_uniform(rng, 0.03, 0.4) * sd * _normal(rng, lines)
    if rng.random() < 0.15:
        count = rng.poisson(pattern.size * log_uniform(rng, 5e-5, 1e-3))
        hottest = 12 if rng.random() < 0.5 else 5000
        pattern.flat[rng.integers(pattern.size, size=count)] += (
            4 * sd * hottest ** rng.random(count)
        )
    return pattern


def detect(rng: np.random.Generator, truth: Image, *, shot: bool = True) -> tuple[Image, Image]:
    """Observe `truth` through a random detector; without `shot`, its noise has an SD of 1.

    Returns the observation and the truth, which the detector's blur and saturation act on too.
    """
    if shot:
        counts = rng.poisson(truth).astype(np.float32)
        if rng.random() < 0.35:  # a PMT's or an EMCCD's pulses vary in height
            excess = log_uniform(rng, 0.05, 1)
            counts = (rng.standard_gamma(counts / excess) * excess).astype(np.float32)
        noise, read = counts - truth, log_uniform(rng, 0.05, 3) * (rng.random() < 0.6)
    else:
        noise, read = np.zeros_like(truth), 1.0
    if read:
        unevenness = rng.uniform(0, 0.5) * (rng.random() < 0.25)  # sCMOS: an amplifier a pixel
        noise += read * np.exp(unevenness * _normal(rng, truth.shape)) * _normal(rng, truth.shape)
    typical = float(np.median(truth))
    sd = max(float(noise.std()), 0.1)
    quiet = min(sd, float(np.sqrt(typical + read**2 + 0.01)))

    # The truth is filtered with the noise. Otherwise it would show, noiseless, between photons.
    if (correlated := rng.random()) < 0.42:
        before = float(noise.std()) + 1e-9
        noise, truth = (_smear if correlated < 0.22 else _soften)(rng, noise, truth)
        sd, quiet, read = (level * float(noise.std()) / before for level in (sd, quiet, read))
    observed = truth + noise + _defects(rng, truth.shape, quiet)

    # Single photons, clipped or rounded, look like clean counts at another offset or gain. Nothing
    # could undo that, and training on it would only widen the intervals of every clean count.
    if rng.random() < 0.15:  # the black level is set too high
        black, spread = (truth.min(), quiet) if truth.min() > _MANY_PHOTONS else (0, read)
        observed = np.maximum(observed, black - rng.uniform(0, 1.5) * spread)
    dither = quiet if typical > _MANY_PHOTONS else min(quiet, 1.5 * read)
    if rng.random() < 0.3 and dither:
        step = log_uniform(rng, 0.1, 1.5) * dither
        observed = np.round(observed / step) * step
    if rng.random() < 0.08:
        top = truth.min() + log_uniform(rng, 0.5, 1.2) * np.ptp(truth) + 2 * sd
        observed, truth = np.minimum(observed, top), np.minimum(truth, top)
    return observed, truth


def missing(rng: np.random.Generator, side: int) -> np.ndarray:
    """Pixels with no data: dead ones, a cut-off part of the field, or all but a small image."""
    rows, columns = np.indices((side, side))
    kind = rng.random()
    if kind < 0.25:
        return rng.random((side, side)) < log_uniform(rng, 0.001, 0.2)
    if kind < 0.65:
        angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.3) * (rng.random() < 0.5)
        depth = (rows - side / 2) * np.sin(angle) + (columns - side / 2) * np.cos(angle)
        return depth > rng.uniform(0, side / 2)
    short = round(log_uniform(rng, 1, side / 2))
    height, width = rng.permutation([short, round(log_uniform(rng, max(short, 25 / short), side))])
    return (rows >= height) | (columns >= width)
