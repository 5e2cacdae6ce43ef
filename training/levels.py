"""The paper's noise levels, and its training patches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from napari_prl.model.generator import Batch
from napari_prl.simulate.draws import Pixels
from training import corpus


@dataclass(frozen=True)
class Level:
    """Poisson noise at a peak, in photons; or Gaussian noise of an SD, on a scale of 255."""

    kind: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """From "poisson-2" or "gaussian-25"."""
        kind, _, amount = text.partition("-")
        if kind not in ("poisson", "gaussian") or not amount.isdigit():
            raise ValueError(f"The level is {text!r}; expected one like poisson-2 or gaussian-25.")
        return cls(kind, int(amount))

    def __str__(self) -> str:
        return f"{self.kind}-{self.amount:g}"

    @property
    def top(self) -> float:
        """White, and the data range of PSNR and SSIM."""
        return self.amount if self.kind == "poisson" else 255

    def observe(self, image: Pixels, rng: np.random.Generator) -> tuple[Pixels, Pixels]:
        """The noisy image and the truth, from an image on a scale of 0 to 1."""
        truth = (image * self.top).astype(np.float32)
        noisy = rng.poisson(truth) if self.kind == "poisson" else rng.normal(truth, self.amount)
        return noisy.astype(np.float32), truth


LEVELS = [
    *(Level("poisson", n) for n in (1, 2, 4, 8)),
    *(Level("gaussian", n) for n in (15, 25, 50)),
]


class Photographs:
    """Batches from Train400, with fresh noise of one level."""

    def __init__(
        self, data: Path, split: corpus.Split, level: Level, side: int, batch: int
    ) -> None:
        self._shelf = corpus.Shelf(corpus.photographs(data, split), side)
        self._level, self._batch = level, batch

    def __call__(self, rng: np.random.Generator) -> Batch:
        pairs = [self._level.observe(self._shelf.patch(rng).image, rng) for _ in range(self._batch)]
        noisy, clean = torch.from_numpy(np.stack(pairs, 1))
        return Batch(noisy, clean)
