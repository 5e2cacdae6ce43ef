"""Random numbers and fields that the simulators share."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Pixels = NDArray[np.float32]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A draw whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def chance(rng: np.random.Generator, probability: float) -> bool:
    return bool(rng.random() < probability)


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Pixels:
    return rng.standard_normal(shape, np.float32)


def blur(image: Pixels, sigma: float) -> Pixels:
    """Gaussian blur with periodic borders, at a cost that does not grow with `sigma`."""
    down, across = fft.fftfreq(image.shape[0]), fft.rfftfreq(image.shape[1])
    response = np.outer(*(np.exp(-2 * (np.pi * sigma * f) ** 2) for f in (down, across)))
    return fft.irfft2(fft.rfft2(image) * response.astype(np.float32), image.shape)


def undulation(rng: np.random.Generator, side: int, sigma: float) -> Pixels:
    """A smooth field of unit variance."""
    field = blur(normal(rng, (side, side)), sigma)
    return (field - field.mean()) / (field.std() + 1e-12)


def deposit(points: NDArray[np.float64], amounts: NDArray[np.float64], side: int) -> Pixels:
    """An image of `amounts` at (2, ...) `points`, which wrap around its borders."""
    row, column = np.floor(points).astype(int).reshape(2, -1) % side
    total = np.bincount(row * side + column, amounts.ravel(), side * side)
    return total.reshape(side, side).astype(np.float32)
