"""A random simulated detector. Everything is in photons."""

import numpy as np
from scipy import ndimage

from napari_prl.specimens import Image, log_uniform

_TAPS = np.arange(-3, 4)


def _normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Image:
    return rng.standard_normal(shape, np.float32)


def _smear(rng: np.random.Generator, noise: Image) -> Image:
    """An amplifier's bandwidth along the scan line, and cross-talk between lines."""
    axis = int(rng.random() < 0.8)
    along = 0.8 * rng.random() ** 1.5 - 0.1
    across = along * rng.random() * (rng.random() < 0.4)
    tail = max(along, 0) ** 2 * rng.random()
    noise = noise + along * np.roll(noise, 1, axis) + tail * np.roll(noise, 2, axis)
    noise = noise + across * np.roll(noise, 1, 1 - axis)
    return noise / ((1 + max(along, 0)) * (1 + max(across, 0)))


def _soften(rng: np.random.Generator, noise: Image) -> Image:
    """Demosaicing, registration and resampling blur the noise; some cameras then sharpen it."""
    width, sharpen = rng.uniform(0.4, 1.15), rng.uniform(0, 0.15) * (rng.random() < 0.5)
    taps = np.exp(-((_TAPS / width) ** 2) / 2) - sharpen * np.exp(-((_TAPS / width) ** 2) / 8)
    soft = noise
    if width > 0.7 and rng.random() < 0.3:  # one colour of a mosaic: every other row and column
        sampled = np.zeros_like(noise)
        sampled[rng.integers(2) :: 2, rng.integers(2) :: 2] = 2
        soft = noise * sampled
    for axis in (0, 1):
        soft = ndimage.correlate1d(soft, 0.7 * taps / np.linalg.norm(taps), axis, mode="wrap")
    return soft + (rng.random() < 0.4) * log_uniform(rng, 0.03, 0.3) * rng.permuted(noise, axis=0)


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

    Returns the observation and the truth, which is clipped too if the detector saturates.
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
    sd = max(float(noise.std()), 0.1)

    correlated = rng.random()
    if correlated < 0.22:
        noise = _smear(rng, noise)
    elif correlated < 0.38:
        noise = _soften(rng, noise)
    quiet = min(sd, float(np.sqrt(np.median(truth) + read**2 + 0.01)))
    observed = truth + noise + _defects(rng, truth.shape, quiet)

    if rng.random() < 0.15:  # the black level is set too high
        observed = np.maximum(observed, truth.min() - rng.uniform(0, 1.5) * read)
    if rng.random() < 0.3 and (read or correlated < 0.38):
        step = log_uniform(rng, 0.1, 1.5) * quiet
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
