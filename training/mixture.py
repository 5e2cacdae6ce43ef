"""What the blind model trains on: which scenes, at which exposures, in which shares."""

from pathlib import Path

import numpy as np
import torch

from napari_prl.model.generator import Batch
from napari_prl.specimens import Image, log_uniform
from training import corpus
from training.detector import detect, missing

Pair = tuple[Image, Image]


class Mixture:
    """Draws batches of noisy and clean patches."""

    def __init__(
        self, data: Path, split: corpus.Split, side: int, batch: int, specimens: int
    ) -> None:
        self.side, self.batch = side, batch
        self._photographs = corpus.Shelf(corpus.photographs(data, split), side)
        self._micrographs = corpus.Shelf(corpus.micrographs(data, split), side)
        self._specimens = corpus.Shelf(corpus.specimens(specimens, split), side)
        self._spots = corpus.Shelf(corpus.spots(max(1, specimens // 3), split), side)
        self._shares = {
            self.photograph: 0.22,
            self.micrograph: 0.32,
            self.specimen: 0.22,
            self.bright_specimen: 0.05,
            self.faint_spots: 0.08,
            self.beads: 0.08,
            self.flat_field: 0.03,
        }

    def __call__(self, rng: np.random.Generator) -> Batch:
        # Stratified, so that every batch has about the same make-up.
        places = (np.arange(self.batch) + rng.random()) / self.batch
        kinds = np.searchsorted(np.cumsum(list(self._shares.values())), places * 0.999999)
        pairs = np.array([list(self._shares)[kind](rng) for kind in kinds], np.float32)
        for noisy, _ in pairs:
            if rng.random() < 0.07:
                noisy[missing(rng, self.side)] = np.nan
        noisy, clean = torch.from_numpy(pairs).transpose(0, 1).contiguous()
        return Batch(noisy, clean, clean)

    def photograph(self, rng: np.random.Generator) -> Pair:
        """Mostly the paper's two kinds of noise."""
        image, kind = self._photographs.patch(rng).image, rng.random()
        if kind < 0.35:
            truth = image * 255 / log_uniform(rng, 10, 60)
            return truth + rng.standard_normal(truth.shape, np.float32), truth
        truth = image * log_uniform(rng, 0.7, 30)
        return (rng.poisson(truth).astype(np.float32), truth) if kind < 0.88 else detect(rng, truth)

    def micrograph(self, rng: np.random.Generator) -> Pair:
        return self._expose(rng, self._micrographs.patch(rng))

    def specimen(self, rng: np.random.Generator) -> Pair:
        return self._expose(rng, self._specimens.patch(rng))

    def bright_specimen(self, rng: np.random.Generator) -> Pair:
        """Nearly free of noise, so that a dense mesh is not taken for correlated noise."""
        image = self._specimens.patch(rng).image + log_uniform(rng, 0.01, 0.3)
        return self._count(rng, image * log_uniform(rng, 2e3, 2e5))

    def faint_spots(self, rng: np.random.Generator) -> Pair:
        background = log_uniform(rng, 0.1, 20)
        height = log_uniform(rng, 2, 60) * max(1, background**0.5)
        return self._count(rng, background + height * self._spots.patch(rng).image)

    def beads(self, rng: np.random.Generator) -> Pair:
        """Up to 200,000 photons beside a dim background."""
        shelf = self._spots if rng.random() < 0.6 else self._specimens
        image = shelf.patch(rng).image.clip(max=4) ** rng.uniform(1, 1.5)
        peak = log_uniform(rng, 300, 2e5)
        background = log_uniform(rng, 0.5, 200 if rng.random() < 0.7 else peak / 3)
        return self._count(rng, background + peak * image)

    def flat_field(self, rng: np.random.Generator) -> Pair:
        """Bare background, level or gently sloping."""
        level = log_uniform(rng, 0.015, 1) if rng.random() < 0.6 else log_uniform(rng, 1, 1e5)
        slope = rng.normal(0, min(0.1, 2 * level**-0.5), 2) * (rng.random() < 0.5) / self.side
        tilt = np.tensordot(slope, np.indices((self.side, self.side)), 1)
        return self._count(rng, (level * np.exp(tilt)).astype(np.float32))

    @staticmethod
    def _count(rng: np.random.Generator, truth: Image) -> Pair:
        """Half of the time an ideal photon counter."""
        if rng.random() < 0.5:
            return rng.poisson(truth).astype(np.float32), truth
        return detect(rng, truth)

    def _expose(self, rng: np.random.Generator, source: corpus.Source) -> Pair:
        image = source.image + (rng.random() < 0.65) * log_uniform(rng, 0.003, 0.5) + 1e-3
        # The added noise must swamp the source's own, or the model would learn to keep noise.
        least_sd = 3 * source.own_noise + 1e-6
        if rng.random() < 0.05:
            return detect(rng, image / max(log_uniform(rng, 0.01, 0.4), least_sd), shot=False)
        peak = log_uniform(rng, 1.5, 600) if rng.random() < 0.85 else log_uniform(rng, 0.1, 5000)
        peak = min(peak, max(float(image.mean()), 0.3) / least_sd**2)
        truth = image * max(peak, 0.02 / float(image.mean()))
        return self._count(rng, truth) if rng.random() < 0.35 else detect(rng, truth)
