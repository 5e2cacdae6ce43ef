"""Inputs that the check should object to, and raw ones that it should not."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from benchmarks.common import Pixels, read, real_pairs, simulated
from napari_prl import read_images, run

Detector = Callable[[np.random.Generator, Pixels], Pixels]


def counter(rng: np.random.Generator, light: Pixels) -> Pixels:
    return rng.poisson(light).astype(float)


def camera(rng: np.random.Generator, light: Pixels) -> Pixels:
    """2.2 units a photon on an offset of 100, with 1.5 photons of read noise."""
    return np.round(100 + 2.2 * (rng.poisson(light) + rng.normal(0, 1.5, light.shape)))


def emccd(rng: np.random.Generator, light: Pixels) -> Pixels:
    return np.round(500 + 30 * rng.gamma(rng.poisson(light)) + rng.normal(0, 8, light.shape))


def photomultiplier(rng: np.random.Generator, light: Pixels) -> Pixels:
    """Pulses of uneven height, each of which trails into the next pixel of the line."""
    pulses = 12 * rng.gamma(rng.poisson(light) * 5) / 5
    trailed = ndimage.correlate1d(pulses - 12 * light, [0.2, 0.8, 0], -1) + 12 * light
    return np.round(50 + trailed + rng.normal(0, 1, light.shape))


def correlated(rng: np.random.Generator, light: Pixels) -> Pixels:
    """Shot noise that has been blurred by 0.6 pixels, as by an intensifier."""
    return light + ndimage.gaussian_filter(rng.poisson(light) - light, 0.6, axes=(-2, -1))


# Each with its mean response: units for a photon, and offset.
DETECTORS: dict[str, tuple[Detector, float, float]] = {
    "photon counter": (counter, 1, 0),
    "camera": (camera, 2.2, 100),
    "EMCCD": (emccd, 30, 500),
    "photomultiplier": (photomultiplier, 12, 50),
    "correlated": (correlated, 1, 0),
}


def raw_images(data: Path | None, rng: np.random.Generator) -> Iterator[tuple[str, Pixels]]:
    """Ordinary images, each with the name of its kind."""
    for name, (detect, _, _) in DETECTORS.items():
        for photons in (1, 10, 100, 3000):
            for _, truth in list(simulated(12, photons))[rng.integers(4) :: 4]:
                yield f"simulated, {name}", detect(rng, truth)
    if data is None:
        return
    for folder in ("fmd", "w2s"):
        for name, noisy, _ in real_pairs(data / folder):
            yield "FMD " + name.split("_")[0] if folder == "fmd" else "W2S", noisy
    for path in sorted((data / "stacks" / "counts").glob("*.tif")):
        yield "photon counts", read(path)[:8]
    for path in sorted((data / "unpaired").glob("*.tif")):
        if "normalised" not in path.name:
            pixels = np.asarray(read_images(path)[0].pixels, float)
            yield "other real", pixels[len(pixels) // 2] if pixels.ndim == 3 else pixels


def processed_images(rng: np.random.Generator) -> Iterator[tuple[str, Pixels]]:
    for photons in (5, 20, 100):
        for _, truth in list(simulated(12, photons))[rng.integers(3) :: 3]:
            raw, dim = camera(rng, truth), truth / photons
            flat = 1 + 0.15 * np.cos(np.hypot(*np.indices(truth.shape)) / 200)
            yield "background subtracted and clipped", (raw - np.quantile(raw, 0.3)).clip(0)
            yield "gamma", 255 * ((raw - 80).clip(0) / (raw.max() - 80)) ** 0.45
            yield "maximum projection", camera(rng, np.stack([truth] * 12)).max(0)
            yield "median filter", ndimage.median_filter(raw, 3)
            yield "Gaussian filter", ndimage.gaussian_filter(raw, 1.5)
            yield "denoised before", run(raw).mean
            yield "dim average, rounded", counter(rng, np.stack([dim] * 16)).mean(0).round()
            bright = camera(rng, 40 * truth)
            clipped = bright.clip(max=np.quantile(bright, 0.9))
            yield "saturated, then corrected", (clipped - rng.normal(100, 1, truth.shape)) / flat


def hard_scenes(rng: np.random.Generator) -> Iterator[tuple[tuple[Any, ...], Pixels, Pixels]]:
    """Raw images that denoisers are apt to harm: a name with its settings, pixels and truth."""
    side = 192
    rows, columns = np.indices((side, side))

    def field(sd: float) -> Pixels:
        smooth = ndimage.gaussian_filter(rng.normal(size=(side, side)), sd)
        return smooth / smooth.std()

    truths = {}
    for photons in (10, 100, 1000, 10_000):
        for sd in (0.7, 1.0, 1.3):
            emitters = rng.poisson(0.3, (side, side)) / 0.3
            truths["texture", photons, sd] = photons * ndimage.gaussian_filter(emitters, sd)
            truths["speckle", photons, sd] = photons * (field(sd) ** 2 + field(sd) ** 2) / 2
            truths["mesh", photons, sd] = photons * (0.1 + np.exp(-(field(1.5 * sd) ** 2) * 2))
    for sd in (0.3, 0.35, 0.4):
        points = np.zeros((3 * side, 3 * side))
        points[tuple(rng.integers(3 * side, size=(2, 60)))] = 3000
        fine = ndimage.gaussian_filter(points, 3 * sd)
        truths["tiny spots", 3000, sd] = 5 + fine.reshape(side, 3, side, 3).sum((1, 3))
    for period in (3, 4, 5):
        for slant in (0, 0.6):
            across = columns * (1 - slant**2) ** 0.5 + rows * slant
            truths["grating", period, slant] = 10 + 3 * np.sin(2 * np.pi * across / period)
    for photons in (0.0005, 0.001, 0.003, 2e7):
        truths["flat field", photons, 0] = np.full((side, side), photons)
    for about, truth in truths.items():
        yield about, counter(rng, truth), truth
    for noisy, truth in simulated(3, 20, side):
        ImageDraw.Draw(page := Image.new("1", (side, side))).text((20, 160), "10 um  t = 0:35", 1)
        yield ("burnt-in text",), *(np.where(page, 250.0, plane) for plane in (noisy, truth))
        yield ("row offsets",), noisy + rng.normal(0, truth.mean() ** 0.5, (side, 1)), truth
