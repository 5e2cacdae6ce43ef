"""A random simulated detector. Everything is in photons."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_prl.simulate.draws import Pixels, chance, log_uniform, normal
from napari_prl.simulate.mosaic import demosaic

_MANY_PHOTONS = 3
# In noise SD. Hotter pixels never reach the network, and would teach it to erase tiny spots.
_HOTTEST = 50


def _filter(image: Pixels, down: ArrayLike, across: ArrayLike) -> Pixels:
    """A separable filter that keeps the total."""
    for axis, taps in enumerate((down, across)):
        image = ndimage.correlate1d(image, np.divide(taps, np.asarray(taps).sum()), axis)
    return image


def _smear(rng: np.random.Generator, noise: Pixels, truth: Pixels) -> tuple[Pixels, Pixels]:
    """An amplifier's bandwidth along the scan line, and cross-talk between lines."""
    along = 0.8 * rng.random() ** 1.5 - 0.1
    between = along * rng.random() if chance(rng, 0.4) else 0
    taps = [(between, 1), (max(along, 0) ** 2 * rng.random(), along, 1, 0)]
    down, across = taps if chance(rng, 0.8) else taps[::-1]
    return _filter(noise, down, across), _filter(truth, down, across)


def _resample(rng: np.random.Generator, noise: Pixels, truth: Pixels) -> tuple[Pixels, Pixels]:
    """Registration by a fraction of a pixel, or a slight blur.

    A wider blur is left out: noise under it is a dense texture's twin, and would be erased with it.
    """
    lags = np.arange(-2, 3)
    if chance(rng, 0.5):
        down = across = np.exp(-np.square(lags / rng.uniform(0.4, 0.64)) / 2)
    else:
        down, across = (np.maximum(1 - np.abs(lags - shift), 0) for shift in rng.random(2))
    return _filter(noise, down, across), _filter(truth, down, across)


def _defects(rng: np.random.Generator, shape: tuple[int, ...], sd: float) -> Pixels:
    """Banding and hot pixels."""
    pattern = np.zeros(shape, np.float32)
    for lines in ((shape[0], 1), (1, shape[1])):
        if chance(rng, 0.13):
            strength = (
                log_uniform(rng, 0.25, 1.5) if chance(rng, 0.4) else log_uniform(rng, 0.03, 0.4)
            )
            pattern += strength * sd * normal(rng, lines)
    if chance(rng, 0.15):
        count = rng.poisson(pattern.size * log_uniform(rng, 5e-5, 1e-3))
        heat = 4 * (_HOTTEST / 4) ** rng.random(count)
        pattern.flat[rng.integers(pattern.size, size=count)] += heat * sd
    return pattern


def detect(
    rng: np.random.Generator, truth: Pixels, *, shot: bool = True, uneven: float = 0.35
) -> tuple[Pixels, Pixels]:
    """Observe `truth` through a random detector; without `shot`, its noise has an SD of 1.

    `uneven` is the chance that it has gain noise.
    Returns the observation and the truth, which the detector's blur and saturation act on too.
    """
    if shot:
        counts = rng.poisson(truth).astype(np.float32)
        if chance(rng, uneven):  # a PMT's or an EMCCD's pulses vary in height
            excess = log_uniform(rng, 0.05, 1)
            counts = (rng.standard_gamma(counts / excess) * excess).astype(np.float32)
        noise, read = counts - truth, log_uniform(rng, 0.05, 3) if chance(rng, 0.6) else 0.0
    else:
        noise, read = np.zeros_like(truth), 1.0
    if read:
        # An sCMOS camera has an amplifier for each pixel.
        unevenness = rng.uniform(0, 0.5) if chance(rng, 0.25) else 0
        noise += read * np.exp(unevenness * normal(rng, truth.shape)) * normal(rng, truth.shape)
    typical = float(np.median(truth))
    sd = max(float(noise.std()), 0.1)
    quiet = min(sd, float(np.sqrt(typical + read**2 + 0.01)))

    # The truth is filtered with the noise. Otherwise it would show, noiseless, between photons.
    if chance(rng, 0.42):
        before = float(noise.std()) + 1e-9
        noise, truth = (_smear, _resample, demosaic)[rng.choice(3, p=[0.46, 0.15, 0.39])](
            rng, noise, truth
        )
        sd, quiet, read = (level * float(noise.std()) / before for level in (sd, quiet, read))
    observed = truth + noise + _defects(rng, truth.shape, quiet)

    # Single photons, clipped or rounded, look like clean counts at another offset or gain. Nothing
    # could undo that, and training on it would only widen the intervals of every clean count.
    if chance(rng, 0.15):  # the black level is set too high
        black, spread = (truth.min(), quiet) if truth.min() > _MANY_PHOTONS else (0, read)
        observed = np.maximum(observed, black - rng.uniform(0, 1.5) * spread)
    dither = quiet if typical > _MANY_PHOTONS else min(quiet, 1.5 * read)
    if chance(rng, 0.3) and dither:
        step = log_uniform(rng, 0.1, 1.5) * dither
        observed = np.round(observed / step) * step
    if chance(rng, 0.08):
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
        angle = rng.integers(4) * np.pi / 2 + (rng.normal(0, 0.3) if chance(rng, 0.5) else 0)
        depth = (rows - side / 2) * np.sin(angle) + (columns - side / 2) * np.cos(angle)
        return depth > rng.uniform(0, side / 2)
    short = round(log_uniform(rng, 1, side / 2))
    height, width = rng.permutation([short, round(log_uniform(rng, max(short, 25 / short), side))])
    return (rows >= height) | (columns >= width)
