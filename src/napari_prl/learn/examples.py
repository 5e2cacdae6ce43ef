"""Training examples from matched planes, with the reference's own noise taken into account."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.tiles import Box
from napari_prl.learn.alignment import Aligned
from napari_prl.model.generator import Batch

NOISY, REFERENCE, TARGET, TRUTHS = 0, 1, 2, slice(3, None)
_DRAWS = 3
_INDEPENDENT = 0.02


@dataclass(frozen=True)
class Example:
    """`layers` is (3 + draws, H, W): noisy, reference, target for the mean, plausible truths.

    A reference still holds noise, and intervals trained to cover it would be too wide for the
    truth. So the pair's best blend is denoised blindly, and draws from that posterior stand
    in for the truth: multiple imputation.
    """

    layers: NDArray[np.float32]

    @classmethod
    def of(cls, pair: Aligned, blind: Engine) -> Self:
        blend = pair.clean + pair.share * (pair.noisy - pair.clean)
        posterior = ImagePosterior(blend, Layout.of(blend.shape), blind)
        layers = np.empty((TRUTHS.start + _DRAWS, *blend.shape), np.float32)
        arrays = {"mean": layers[TARGET], "samples": layers[TRUTHS]}
        for tile in posterior.maps(["mean"], 0.95, samples=_DRAWS, keep=False):
            posterior.store(arrays, *tile)
        layers[NOISY], layers[REFERENCE] = pair.noisy, pair.clean
        # A reference with independent noise is an unbiased target as it is. One that includes
        # the noisy frame is not, and gives way to its denoised self.
        if pair.share > _INDEPENDENT:
            layers[TARGET] = pair.clean
        return cls(layers)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layers.shape[1], self.layers.shape[2]

    def crop(self, box: Box) -> "Example":
        return Example(self.layers[:, *box.slices])

    def cut(self, share: float) -> tuple["Example", "Example"]:
        """Two parts along the longer side, the first with `share` of it."""
        axis = 1 + int(self.shape[1] > self.shape[0])
        first, second = np.split(self.layers, [round(share * self.layers.shape[axis])], axis)
        return Example(first), Example(second)


def draw_batch(
    examples: Sequence[Example], count: int, side: int, rng: np.random.Generator
) -> Batch:
    """Random patches. They are only turned half round, since a detector's noise has directions."""
    side = min(side, *(min(example.shape) for example in examples))
    areas = np.array([np.prod(example.shape) for example in examples], float)
    patches = []
    for index in rng.choice(len(examples), count, p=areas / areas.sum()):
        top, left = (int(rng.integers(length - side + 1)) for length in examples[index].shape)
        layers = examples[index].crop(Box(top, left, top + side, left + side)).layers
        chosen = layers[[NOISY, TARGET, TRUTHS.start + int(rng.integers(_DRAWS))]]
        patches.append(np.rot90(chosen, 2 * int(rng.integers(2)), (1, 2)))
    return Batch(*torch.from_numpy(np.stack(patches, 1)))
