"""What the blind model trains on: which scenes, at which exposures, in which shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import ndimage

from napari_prl.simulate import patterns
from napari_prl.simulate.detector import detect, missing
from napari_prl.simulate.draws import Pixels, chance, log_uniform
from napari_prl.simulate.mosaic import demosaic
from napari_prl.simulate.overlays import burn_in
from training import corpus

Pair = tuple[Pixels, Pixels]  # noisy and clean

STILL_SHARES = {
    "photograph": 0.07,
    "micrograph": 0.36,
    "specimen": 0.13,
    "bright_specimen": 0.03,
    "faint_spots": 0.04,
    "beads": 0.03,
    "flat_field": 0.015,
    "texture": 0.07,
    "sharp_texture": 0.06,
    "grains": 0.02,
    "dim_pattern": 0.03,
    "pinpoints": 0.035,
    "thin": 0.06,
    "grating": 0.045,
    "stripes": 0.045,
    "few_photons": 0.035,
}


@dataclass(frozen=True)
class Shelves:
    """Where each kind of clean patch comes from: a `corpus.Shelf`, or one that moves it."""

    photographs: Any
    micrographs: Any
    specimens: Any
    spots: Any
    textures: Any
    thin: Any
    gratings: Any
    sharp: Any

    @classmethod
    def of(cls, data: Path, split: corpus.Split, side: int, specimens: int) -> Self:
        textures = corpus.pattern("texture", 3 * specimens, split)
        gratings = corpus.pattern("grating", max(1, specimens // 2), split)
        sources = [
            corpus.photographs(data, split),
            corpus.micrographs(data, split),
            corpus.specimens(specimens, split),
            corpus.spots(max(1, specimens // 3), split),
            textures,
            corpus.pattern("thin", specimens, split),
            gratings,
            corpus.sharp(textures + gratings[::3]),
        ]
        return cls(*(corpus.Shelf(some, side) for some in sources))


def has_contrast(noisy: Pixels) -> bool:
    """A constant patch has an SD of 0 and an enormous loss. In use it counts as blank."""
    return bool(np.fmax.reduce(noisy, None) > np.fmin.reduce(noisy, None))


class Mixture:
    """Draws noisy and clean patches. `shares` says how often from each method, by its name."""

    def __init__(self, shelves: Shelves, shares: Mapping[str, float]) -> None:
        self._shelves, self._shares, self.side = shelves, shares, shelves.specimens.side

    def kinds(self, rng: np.random.Generator, count: int) -> list[str]:
        """Stratified, so that every batch has about the same make-up."""
        ends = np.cumsum(list(self._shares.values()))
        places = ends[-1] * (np.arange(count) + rng.random()) / max(count, 1)
        return [list(self._shares)[index] for index in np.searchsorted(ends, places)]

    def pair(self, rng: np.random.Generator, kind: str) -> Pixels:
        """(2, H, W): noisy and clean."""
        return np.array(getattr(self, kind)(rng), np.float32)

    def still(self, rng: np.random.Generator, kind: str) -> Pixels:
        """A pair whose noisy image sometimes lacks pixels, and is never constant."""
        while True:
            pair = self.pair(rng, kind)
            if chance(rng, 0.04):
                pair = burn_in(rng, pair)
            if chance(rng, 0.07):
                pair[0, missing(rng, self.side)] = np.nan
            if has_contrast(pair[0]):
                return pair

    def photograph(self, rng: np.random.Generator) -> Pair:
        """Mostly the paper's two kinds of noise."""
        image, kind = self._shelves.photographs.patch(rng).image, rng.random()
        if kind < 0.35:
            truth = image * 255 / log_uniform(rng, 10, 60)
            return truth + rng.standard_normal(truth.shape, np.float32), truth
        truth = image * log_uniform(rng, 0.7, 30)
        return (rng.poisson(truth).astype(np.float32), truth) if kind < 0.88 else detect(rng, truth)

    def micrograph(self, rng: np.random.Generator) -> Pair:
        return self._expose(rng, self._shelves.micrographs.patch(rng))

    def specimen(self, rng: np.random.Generator) -> Pair:
        return self._expose(rng, self._shelves.specimens.patch(rng))

    def bright_specimen(self, rng: np.random.Generator) -> Pair:
        """Nearly free of noise, so that a dense mesh is not taken for correlated noise."""
        shelf = self._shelves.specimens if chance(rng, 0.75) else self._shelves.photographs
        image = shelf.patch(rng).image + log_uniform(rng, 0.01, 0.3)
        return self._count(rng, image * log_uniform(rng, 1e3, 2e5 if chance(rng, 0.7) else 3e7))

    def faint_spots(self, rng: np.random.Generator) -> Pair:
        background = log_uniform(rng, 0.1, 20)
        height = log_uniform(rng, 2, 60) * max(1, background**0.5)
        return self._count(rng, background + height * self._shelves.spots.patch(rng).image)

    def beads(self, rng: np.random.Generator) -> Pair:
        """Up to 200,000 photons beside a dim background."""
        shelf = self._shelves.spots if chance(rng, 0.6) else self._shelves.specimens
        image = shelf.patch(rng).image.clip(max=4) ** rng.uniform(1, 1.5)
        peak = log_uniform(rng, 300, 2e5)
        background = log_uniform(rng, 0.5, 200 if chance(rng, 0.7) else peak / 3)
        return self._count(rng, background + peak * image)

    def flat_field(self, rng: np.random.Generator) -> Pair:
        """Bare background, level or gently sloping."""
        level = log_uniform(rng, 0.015, 1) if chance(rng, 0.6) else log_uniform(rng, 1, 1e5)
        slope = rng.normal(0, min(0.1, 2 * level**-0.5), 2) * chance(rng, 0.5) / self.side
        tilt = np.tensordot(slope, np.indices((self.side, self.side)), 1)
        return self._count(rng, (level * np.exp(tilt)).astype(np.float32))

    def texture(self, rng: np.random.Generator) -> Pair:
        peak = log_uniform(rng, 5, 3e4 if chance(rng, 0.75) else 3e6)
        return self._count(rng, peak * self._shelves.textures.patch(rng).image)

    def sharp_texture(self, rng: np.random.Generator) -> Pair:
        """What a search finds most harmed: bright texture with a focus under a pixel."""
        peak = log_uniform(rng, 20, 1e4 if chance(rng, 0.5) else 3e6)
        return self._count(rng, peak * self._shelves.sharp.patch(rng).image)

    def grains(self, rng: np.random.Generator) -> Pair:
        return self._count(rng, log_uniform(rng, 3, 1e6) * patterns.grains(rng, self.side))

    def bright_pattern(self, rng: np.random.Generator) -> Pair:
        """So far above its noise that a trace of it, removed, does harm."""
        return self._count(rng, log_uniform(rng, 1e3, 2e6) * self._any_pattern(rng))

    def blurred_noise(self, rng: np.random.Generator) -> Pair:
        """Texture's twin, over any scene."""
        truth, sd = log_uniform(rng, 0.005, 1e5) * self._any_pattern(rng), rng.uniform(0.4, 0.65)
        noise = ndimage.gaussian_filter(rng.poisson(truth) - truth, sd)
        if chance(rng, 0.6):
            truth = ndimage.gaussian_filter(truth, sd)
        return truth + noise, truth

    def dim_pattern(self, rng: np.random.Generator) -> Pair:
        """Single photons, as uneven pulses, are the twin of tiny emitters."""
        truth = log_uniform(rng, 0.02, 10) * self._any_pattern(rng)
        return detect(rng, truth, uneven=0.7)

    def pulses(self, rng: np.random.Generator) -> Pair:
        """The same over a field that is nearly bare, from an EMCCD or a photomultiplier."""
        contrast = log_uniform(rng, 0.03, 1)
        truth = log_uniform(rng, 0.03, 8) * (1 - contrast + contrast * self._any_pattern(rng))
        excess = 1 if chance(rng, 0.4) else rng.uniform(0.05, 1)
        noise = excess * rng.standard_gamma(rng.poisson(truth) / excess) - truth
        if chance(rng, 0.4):
            trail = rng.uniform(0, 0.45)
            noise = ndimage.correlate1d(noise, [trail, 1 - trail, 0], rng.integers(2))
        return truth + noise + rng.normal(0, log_uniform(rng, 0.01, 1), truth.shape), truth

    def colour_camera(self, rng: np.random.Generator) -> Pair:
        """Its noise is the smoothest of all."""
        image = self._shelves.micrographs.patch(rng).image + log_uniform(rng, 0.01, 1)
        truth = log_uniform(rng, 1, 100) * image
        noise, truth = demosaic(rng, (rng.poisson(truth) - truth).astype(np.float32), truth)
        return truth + noise, truth

    def _any_pattern(self, rng: np.random.Generator) -> Pixels:
        """With a mean of 1."""
        shelves = self._shelves
        some = shelves.specimens, shelves.textures, shelves.gratings, shelves.thin
        image: Pixels = some[rng.choice(4, p=[0.3, 0.35, 0.23, 0.12])].patch(rng).image
        image = image + log_uniform(rng, 0.003, 3)
        return image / image.mean()

    def pinpoints(self, rng: np.random.Generator) -> Pair:
        """Further above the noise than a hot pixel, or a single photon's pulse, is."""
        background = log_uniform(rng, 1, 2000)
        light = log_uniform(rng, 200, 3e3 if chance(rng, 0.6) else 1e5) * background**0.5
        return self._count(rng, background + light * patterns.pinpoints(rng, self.side))

    def thin(self, rng: np.random.Generator) -> Pair:
        background = log_uniform(rng, 0.1, 50)
        height = log_uniform(rng, 2, 60 if chance(rng, 0.6) else 3e4) * max(1, background**0.5)
        return self._count(rng, background + height * self._shelves.thin.patch(rng).image)

    def grating(self, rng: np.random.Generator) -> Pair:
        image = self._shelves.gratings.patch(rng).image + 0.03
        return self._count(rng, image * log_uniform(rng, 2, 200 if chance(rng, 0.55) else 3e6))

    def stripes(self, rng: np.random.Generator) -> Pair:
        """A faint, fine grating along the pixels, which only its period sets apart from banding."""
        period = rng.integers(3, 7) if chance(rng, 0.4) else log_uniform(rng, 2.3, 7)
        wave = np.sin(2 * np.pi * np.arange(self.side) / period + rng.uniform(0, 7))
        photons = log_uniform(rng, 2, 200)
        contrast = min(0.9, log_uniform(rng, 0.4, 3) / photons**0.5)
        shading = 1 + self._shelves.specimens.patch(rng).image * rng.random() ** 3
        stripes = 1 + contrast * (wave if chance(rng, 0.5) else wave[:, None])
        return self._count(rng, (photons * shading * stripes).astype(np.float32))

    def few_photons(self, rng: np.random.Generator) -> Pair:
        """A handful in the whole patch, whose total must be kept."""
        image = self._shelves.specimens.patch(rng).image + log_uniform(rng, 0.05, 5)
        if chance(rng, 0.4):  # blurred, they look like tiny spots with no noise between them
            truth, sd = image * (log_uniform(rng, 3e-3, 0.5) / image.mean()), rng.uniform(0.4, 0.65)
            counts = rng.poisson(truth).astype(np.float32)
            return ndimage.gaussian_filter(counts, sd), ndimage.gaussian_filter(truth, sd)
        truth = image * (log_uniform(rng, 3e-4, 0.05) / image.mean())
        return rng.poisson(truth).astype(np.float32), truth

    @staticmethod
    def _count(rng: np.random.Generator, truth: Pixels) -> Pair:
        """Half of the time an ideal photon counter."""
        if chance(rng, 0.5):
            return rng.poisson(truth).astype(np.float32), truth
        return detect(rng, truth)

    def _expose(self, rng: np.random.Generator, source: corpus.Source) -> Pair:
        image = source.image + (log_uniform(rng, 0.003, 0.5) if chance(rng, 0.65) else 0) + 1e-3
        # The added noise must swamp the source's own, or the model would learn to keep noise.
        least_sd = 3 * source.own_noise + 1e-6
        if chance(rng, 0.05):
            return detect(rng, image / max(log_uniform(rng, 0.01, 0.4), least_sd), shot=False)
        peak = log_uniform(rng, 1.5, 600) if chance(rng, 0.85) else log_uniform(rng, 0.1, 5000)
        peak = min(peak, max(float(image.mean()), 0.3) / least_sd**2)
        truth = image * max(peak, 0.02 / float(image.mean()))
        return self._count(rng, truth) if chance(rng, 0.35) else detect(rng, truth)
