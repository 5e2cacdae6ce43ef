"""Scenes that are easily taken for noise: dense texture, thin lines, tiny spots and gratings."""

import numpy as np

from napari_prl.simulate.draws import Pixels, blur, chance, deposit, log_uniform, undulation
from napari_prl.simulate.specimens import cells

_OVERSAMPLING = 3


def _speckle(rng: np.random.Generator, side: int) -> Pixels:
    """Speckle, blotches or a meshwork."""
    grain, kind = log_uniform(rng, 1.05, 3), rng.integers(3)
    field = undulation(rng, side, grain)
    if kind == 0:
        return field**2 + rng.uniform(0.3, 1) * undulation(rng, side, grain) ** 2
    if kind == 1:
        return 1 + np.tanh(log_uniform(rng, 0.3, 2) * (field - rng.uniform(-0.5, 1.5)))
    return np.exp(-np.square(field * grain / log_uniform(rng, 0.7, 2)))


def texture(rng: np.random.Generator, side: int) -> Pixels:
    """Structure so dense that it fills the field, as correlated noise does."""
    if chance(rng, 0.65):
        clouds = undulation(rng, side, log_uniform(rng, 8, 60)) * rng.random() ** 3
        emitters = rng.poisson(log_uniform(rng, 0.02, 3) * np.exp(clouds))
        light = emitters * rng.lognormal(0, rng.uniform(0, 0.6), emitters.shape)
        image = blur(light.astype(np.float32), log_uniform(rng, 0.75, 1.7)).clip(0)
    else:
        image = _speckle(rng, side)
    if chance(rng, 0.25):
        bodies = cells(rng, side)
        image = image * (bodies / bodies.max() + 0.05)
    return image + image.mean() * log_uniform(rng, 0.01, 3)


def thin(rng: np.random.Generator, side: int) -> Pixels:
    """Lines or spots whose SD is from a third of a pixel to one pixel."""
    fine = _OVERSAMPLING * side
    if chance(rng, 0.6):
        count, length = int(log_uniform(rng, 2, 25)), int(log_uniform(rng, 200, 1500))
        upright = np.full((count, 1), rng.integers(4) * np.pi / 2)
        heading = rng.uniform(0, 7, (count, 1)) if chance(rng, 0.8) else upright
        angle = heading + rng.normal(0, log_uniform(rng, 3e-4, 0.03), (count, length)).cumsum(1)
        steps = 0.7 * np.stack([np.sin(angle), np.cos(angle)])
        points = rng.uniform(0, fine, (2, count, 1)) + steps.cumsum(2)
        amounts = rng.lognormal(0, rng.uniform(0, 0.6), count).repeat(length)
    else:
        count = int(log_uniform(rng, 10, 400))
        points = rng.uniform(0, fine, (2, count))
        amounts = rng.lognormal(0, rng.uniform(0, 0.7), count)
    seen = blur(deposit(points, amounts, fine), _OVERSAMPLING * log_uniform(rng, 0.3, 1.1))
    return seen.clip(0).reshape(side, _OVERSAMPLING, side, _OVERSAMPLING).mean((1, 3))


def grating(rng: np.random.Generator, side: int) -> Pixels:
    """Sarcomeres, or a raw frame of structured illumination."""
    angle = rng.uniform(0, 7) if chance(rng, 0.7) else rng.integers(2) * np.pi / 2
    across = np.tensordot([np.sin(angle), np.cos(angle)], np.indices((side, side)), 1)
    across += undulation(rng, side, 25) * log_uniform(rng, 0.05, 5)
    body = cells(rng, side) if chance(rng, 0.6) else np.exp(0.3 * undulation(rng, side, 15))
    stripes = np.sin(2 * np.pi * across / log_uniform(rng, 2.6, 16))
    return (body * (1 + rng.uniform(0.15, 1) * stripes)).astype(np.float32)
