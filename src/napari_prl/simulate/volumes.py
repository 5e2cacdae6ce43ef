"""Specimens in three dimensions, as a z-stack sees them."""

import numpy as np
from scipy import fft, special

from napari_prl.simulate.draws import Pixels, chance, log_uniform, normal


def _blurred(values: Pixels, across: float, deep: float) -> Pixels:
    """Gaussian blur with periodic borders, by `across` pixels and `deep` slices."""
    planes, side, _ = values.shape
    z, y, x = np.ix_(
        deep * fft.fftfreq(planes), across * fft.fftfreq(side), across * fft.rfftfreq(side)
    )
    response = np.exp(-2 * np.pi**2 * (z**2 + y**2 + x**2), dtype=np.float32)
    return fft.irfftn(fft.rfftn(values) * response, values.shape)


def volume(rng: np.random.Generator, planes: int, side: int) -> Pixels:
    """Bodies, membranes, tubes and vesicles, whose 99.9th percentile is 1."""
    shape, step = (planes, side, side), log_uniform(rng, 0.8, 6)  # pixels from slice to slice

    def field(least: float, most: float) -> Pixels:
        scale = log_uniform(rng, least, most)
        smooth = _blurred(normal(rng, shape), scale, scale / step)
        return (smooth - smooth.mean()) / smooth.std()

    depth = (field(5, 25) - rng.uniform(-0.3, 1.3)) * log_uniform(rng, 5, 30)
    inside = special.expit(2 * depth)
    stains = [
        lambda: inside,
        lambda: np.exp(-np.square(depth.clip(-9, 9))),
        lambda: np.exp(-(field(3, 10) ** 2 + field(3, 10) ** 2).clip(max=1) * 25),
        lambda: rng.poisson(log_uniform(rng, 1e-4, 0.01) * (inside + 0.05)),
    ]
    scene = np.zeros(shape, np.float32)
    psf, axial = log_uniform(rng, 0.6, 2.2), log_uniform(rng, 0.25, 2.5)
    for kind in rng.choice(len(stains), rng.integers(1, 3), p=[0.3, 0.3, 0.15, 0.25]):
        grain = np.exp(field(0.7, 3) * log_uniform(rng, 0.05, 0.9))
        stain = _blurred((stains[kind]() * grain).astype(np.float32), psf, axial).clip(0)
        scene += stain * log_uniform(rng, 0.2, 1) / (np.quantile(stain, 0.999) + 1e-9)
    if chance(rng, 0.7):
        scene += log_uniform(rng, 0.05, 2) * _blurred(scene, log_uniform(rng, 3, 15), 3).clip(0)
    return scene / np.float32(np.quantile(scene, 0.999) + 1e-9)
