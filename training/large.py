"""Large, dim planes among the batches of patches.

The network spreads a lone photon further than a patch is wide. From patches alone it learns to keep
the total within one, and then a large plane comes out too bright.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from napari_prl.learn.loop import Batches
from napari_prl.model.generator import Batch
from napari_prl.simulate.detector import detect
from napari_prl.simulate.draws import Pixels, chance, log_uniform
from training.corpus import Shelf
from training.mixture import has_contrast

_SIDE, _PLANES, _SHARE = 256, 2, 0.1


@dataclass(frozen=True)
class WithLargePlanes:
    """Mostly `batches`, and now and then a few of `specimens`, enlarged, in their place."""

    batches: Batches
    specimens: Shelf

    def __call__(self, rng: np.random.Generator) -> Batch:
        if not chance(rng, _SHARE):
            return self.batches(rng)
        pairs = np.array([self._pair(rng) for _ in range(_PLANES)], np.float32)
        return Batch(*torch.from_numpy(pairs).unbind(1))

    def _pair(self, rng: np.random.Generator) -> tuple[Pixels, Pixels]:
        while True:
            image = self.specimens.patch(rng).image + log_uniform(rng, 0.03, 30)
            image = ndimage.zoom(image, _SIDE / len(image), order=1, mode="nearest")
            truth = image * (log_uniform(rng, 2e-4, 0.2) / image.mean())
            noisy = rng.poisson(truth).astype(np.float32)
            if chance(rng, 0.2):
                noisy, truth = detect(rng, truth)
            if has_contrast(noisy):
                return noisy, truth
