"""Scenes that are easily taken for noise: dense texture, thin lines, tiny spots and lattices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, spatial, special

from napari_prl.simulate.draws import Pixels, blur, chance, deposit, log_uniform, normal, undulation
from napari_prl.simulate.specimens import cells

_OVERSAMPLING = 3


def _seen(
    rng: np.random.Generator, fine: NDArray[Any], side: int, least: float, most: float
) -> Pixels:
    """An oversampled scene through a focus of `least` to `most` pixels, on `side` pixels."""
    factor = len(fine) // side
    seen = blur(fine.astype(np.float32), factor * log_uniform(rng, least, most))
    return seen.clip(0).reshape(side, factor, side, factor).mean((1, 3))


def _waves(rng: np.random.Generator, side: int, grain: float) -> Pixels:
    """Two fields of unit variance with one spectrum: a bell, a pupil's disc, a ring or a slope."""
    turn, stretch = rng.uniform(0, 7), log_uniform(rng, 1, 6) if chance(rng, 0.35) else 1
    frequencies = (fft.fftfreq(side)[:, None] + 1j * fft.fftfreq(side)) * np.exp(1j * turn)
    radius = 2 * np.pi * grain * np.hypot(frequencies.real, frequencies.imag * stretch)
    response = [
        np.exp(-(radius**2) / 2),
        radius < 1.5,
        np.exp(-np.square((radius - 1) / log_uniform(rng, 0.1, 0.6))),
        (radius + 0.1) ** -rng.uniform(0.3, 1.5) * np.exp(-(radius**2) / 4),
    ][rng.choice(4, p=[0.45, 0.2, 0.15, 0.2])]
    fields = fft.ifft2(fft.fft2(normal(rng, (2, side, side))) * response).real
    return (fields / fields.std()).astype(np.float32)


def _speckle(rng: np.random.Generator, side: int) -> Pixels:
    """Speckle, blotches, a meshwork or a maze."""
    factor = int(rng.choice([1, 2]))  # sampled at points, or gathered over the pixel
    grain = log_uniform(rng, 0.55, 2) if chance(rng, 0.75) else log_uniform(rng, 2, 6)
    one, other = _waves(rng, factor * side, factor * grain)
    image = [
        one**2 + rng.uniform(0.3, 1.3) * other**2,
        1 + np.tanh(log_uniform(rng, 0.4, 6) * (one - rng.uniform(-0.5, 1.5))),
        np.exp(-np.square(one * grain / log_uniform(rng, 0.4, 2))),
        np.exp(one * rng.uniform(0.3, 1.2)),
    ][rng.choice(4, p=[0.35, 0.25, 0.28, 0.12])]
    return image if factor == 1 else _seen(rng, image, side, 0.1, 0.8)


def _tissue(rng: np.random.Generator, side: int) -> Pixels:
    """Packed cells only a few pixels wide, filled or outlined."""
    count = int((side / log_uniform(rng, 2.5, 20)) ** 2)
    places = np.moveaxis(np.indices((2 * side, 2 * side)), 0, -1)
    distance, nearest = spatial.KDTree(rng.uniform(0, 2 * side, (count, 2))).query(places, 2)
    walls = np.exp(-np.square(np.diff(distance)[..., 0] / log_uniform(rng, 0.8, 3)))
    share = rng.choice([0, 1, rng.random()])
    return _seen(
        rng, share * walls + (1 - share) * rng.random(count)[nearest[..., 0]], side, 0.2, 1.5
    )


def _emitters(rng: np.random.Generator, side: int) -> Pixels:
    clouds = undulation(rng, side, log_uniform(rng, 8, 60)) * rng.random() ** 3
    density = log_uniform(rng, 0.005, 5) * np.exp(clouds)
    if chance(rng, 0.5):
        light = rng.poisson(density) * rng.lognormal(0, rng.uniform(0, 0.6), density.shape)
        return _seen(rng, light, side, 0.62, 1.8)
    return _seen(rng, rng.poisson(np.kron(density, np.full((2, 2), 0.25))), side, 0.25, 1.5)


def texture(rng: np.random.Generator, side: int) -> Pixels:
    """Structure so dense that it fills the field, as correlated noise does."""
    image = (_emitters, _speckle, _tissue)[rng.choice(3, p=[0.42, 0.43, 0.15])](rng, side)
    if chance(rng, 0.2):
        bodies = cells(rng, side)
        image = image * (bodies / bodies.max() + 0.05)
    return image + image.mean() * log_uniform(rng, 0.01, 3)


def grains(rng: np.random.Generator, side: int) -> Pixels:
    """Emitters or speckle so far under a pixel in size that neighbours hardly agree."""
    if chance(rng, 0.55):
        light = rng.poisson(log_uniform(rng, 0.002, 3), (2 * side, 2 * side))
        image = _seen(rng, light, side, 0.25, 0.7)
    else:
        factor = int(rng.choice([1, 2]))
        one, other = _waves(rng, factor * side, factor * log_uniform(rng, 0.45, 1.3))
        image = (one**2 + other**2).reshape(side, factor, side, factor).mean((1, 3))
    if chance(rng, 0.25):
        image = image * np.exp(rng.random() * undulation(rng, side, log_uniform(rng, 8, 40)))
    return image / image.mean() + log_uniform(rng, 0.003, 5)


def thin(rng: np.random.Generator, side: int) -> Pixels:
    """Lines or spots whose SD is from a third of a pixel to one pixel."""
    fine = _OVERSAMPLING * side
    if chance(rng, 0.6):
        length = int(log_uniform(rng, 200, 1500) if chance(rng, 0.7) else log_uniform(rng, 15, 200))
        count = 1 + int(log_uniform(rng, 1e3, 2e4 if chance(rng, 0.7) else 3e5) / length)
        upright = np.full((count, 1), rng.integers(4) * np.pi / 2)
        heading = rng.uniform(0, 7, (count, 1)) if chance(rng, 0.8) else upright
        angle = heading + rng.normal(0, log_uniform(rng, 3e-4, 0.03), (count, length)).cumsum(1)
        steps = 0.7 * np.stack([np.sin(angle), np.cos(angle)])
        points = rng.uniform(0, fine, (2, count, 1)) + steps.cumsum(2)
        amounts = rng.lognormal(0, rng.uniform(0, 0.6), count).repeat(length)
    else:
        count = int(log_uniform(rng, 10, 400 if chance(rng, 0.75) else 3000))
        points = rng.uniform(0, fine, (2, count))
        amounts = rng.lognormal(0, rng.uniform(0, 0.7), count)
    return _seen(rng, deposit(points, amounts, fine), side, 0.22, 1.1)


def pinpoints(rng: np.random.Generator, side: int) -> Pixels:
    """Spots so small that one pixel holds most of each, as a binned camera sees them."""
    count, sd = int(log_uniform(rng, 3e-4, 0.03) * side**2) + 1, rng.uniform(0.26, 0.5)
    offsets = np.arange(side) - rng.uniform(0, side, (2, count, 1))
    down, across = np.exp(-np.square(offsets / sd).clip(max=60) / 2)
    amounts = rng.lognormal(0, rng.uniform(0, 0.7), count) / (down.sum(1) * across.sum(1))
    return ((amounts * down.T) @ across).astype(np.float32)


def grating(rng: np.random.Generator, side: int) -> Pixels:
    """Sarcomeres, a raw frame of structured illumination, an array of spots or a test target."""
    angle = rng.uniform(0, 7) if chance(rng, 0.7) else rng.integers(2) * np.pi / 2
    period, directions = log_uniform(rng, 2.2, 14), rng.choice([1, 2, 3], p=[0.5, 0.25, 0.25])
    warp: NDArray[Any] = undulation(rng, side, 25) * log_uniform(rng, 0.005, 5)
    if chance(rng, 0.15):  # curved, and of changing pitch
        warp = warp + np.square(np.indices((side, side)) - rng.uniform(0, side)).sum(0) / (3 * side)
    stripes, contrast = np.ones((side, side)), min(1, rng.uniform(0.15, 1.3))
    for turn in angle + np.pi * np.arange(directions) / directions:
        across = np.tensordot([np.sin(turn), np.cos(turn)], np.indices((side, side)), 1) + warp
        stripes *= 1 + contrast * np.sin(2 * np.pi * across / period + rng.uniform(0, 7))
    if period > 5 and chance(rng, 0.3):
        stripes = special.expit(log_uniform(rng, 2, 12) * (stripes - 1) / contrast)
    if chance(rng, 0.3):
        stripes = blur(stripes.astype(np.float32), log_uniform(rng, 0.3, 1.2)).astype(float).clip(0)
    if chance(rng, 0.35):
        return (stripes * cells(rng, side)).astype(np.float32)
    shading = np.exp(0.4 * rng.random() ** 2 * undulation(rng, side, 15))
    return (stripes * shading).astype(np.float32)
