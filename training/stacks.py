"""Batches in which some patches come with neighbouring planes, and the rest alone."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from napari_prl.model.generator import Batch
from napari_prl.model.neighbours import WINDOW_REACH, Neighbours
from napari_prl.simulate import patterns
from napari_prl.simulate.draws import chance, log_uniform
from training import corpus
from training.mixture import STILL_SHARES, Mixture, Pair, Shelves, has_contrast
from training.movies import PLANES, MovingShelf, with_flaws

MOVING_SHARES = {
    "photograph": 0.04,
    "micrograph": 0.36,
    "specimen": 0.21,
    "bright_specimen": 0.02,
    "faint_spots": 0.22,
    "beads": 0.03,
    "texture": 0.05,
    "sharp_texture": 0.02,
    "restless_grains": 0.04,
    "thin": 0.05,
    "grating": 0.01,
    "few_photons": 0.01,
}
_PATCHES_FROM_A_STACK = 4  # simulating a stack costs more than training on one of its planes
_MIDDLE_PLANES = range(12, PLANES - 12)

Patch = tuple[torch.Tensor, torch.Tensor, Neighbours | None]


def _reaches(rng: np.random.Generator) -> list[int]:
    """How many planes there are before and after: often fewer at a stack's ends, or both."""
    if chance(rng, 0.1):
        return rng.permutation([rng.integers(3), rng.integers(1, 4)]).tolist()
    fewer = [0, 0, 1, 1, 2, 3, 5, 7, 9, 11]
    return [WINDOW_REACH if chance(rng, 0.7) else int(rng.choice(fewer)) for _ in "ba"]


class _Movies(Mixture):
    """With a kind that only a stack can be."""

    def restless_grains(self, rng: np.random.Generator) -> Pair:
        """Still, creeping, or new in every plane as laser speckle is."""
        image = patterns.grains(rng, self.side) if chance(rng, 0.6) else self._any_pattern(rng)
        places = rng.normal(0, rng.choice([0, 1, 100, 100]), (PLANES, 2)).cumsum(0).round()
        movie = [
            np.roll(image[: self.side], place.astype(int).tolist(), (0, 1)) for place in places
        ]
        return self._count(rng, log_uniform(rng, 3, 1e6) * np.concatenate(movie))


class StackMixture:
    """Draws batches of `batch` patches, of which the share `alone` has no neighbours."""

    def __init__(
        self,
        data: Path,
        split: corpus.Split,
        side: int,
        batch: int,
        specimens: int,
        alone: float,
        shares: Mapping[str, float] = STILL_SHARES,
        moving_shares: Mapping[str, float] = MOVING_SHARES,
    ) -> None:
        self._side, self._alone = side, round(alone * batch)
        self._with_context = batch - self._alone
        still = Shelves.of(data, split, side, specimens)
        moving = Shelves(
            photographs=MovingShelf(still.photographs),
            micrographs=MovingShelf(still.micrographs, corpus.stacks(data, split), 0.45),
            specimens=MovingShelf(
                still.specimens, corpus.volumes(max(1, specimens // 4), split), 0.45
            ),
            spots=MovingShelf(still.spots, sparse=True),
            textures=MovingShelf(still.textures),
            thin=MovingShelf(still.thin),
            gratings=MovingShelf(still.gratings),
            sharp=MovingShelf(still.sharp),
        )
        self._stills, self._stacks = Mixture(still, shares), _Movies(moving, moving_shares)

    def __call__(self, rng: np.random.Generator) -> Batch:
        patches: list[Patch] = [
            (*torch.from_numpy(self._stills.still(rng, kind)), None)
            for kind in self._stills.kinds(rng, self._alone)
        ]
        stacks = math.ceil(self._with_context / _PATCHES_FROM_A_STACK)
        moving = [p for kind in self._stacks.kinds(rng, stacks) for p in self._patches(rng, kind)]
        noisy, clean, neighbours = zip(*patches, *moving[: self._with_context], strict=True)
        together = Neighbours.batch(neighbours, (self._side, self._side))
        if together is not None:  # one shape for every batch, so that it is compiled once
            together = Neighbours(together.means, together.counts.expand_as(together.means).clone())
        return Batch(torch.stack(noisy), torch.stack(clean), together)

    def _patches(self, rng: np.random.Generator, kind: str) -> list[Patch]:
        while True:
            tall = self._stacks.pair(rng, kind)
            stack = np.array(with_flaws(rng, *tall.reshape(2, PLANES, self._side, self._side)))
            if all(map(has_contrast, stack[0])):
                break
        patches: list[Patch] = []
        for index in rng.choice(_MIDDLE_PLANES, _PATCHES_FROM_A_STACK, replace=False).tolist():
            reversed_axes = [axis for axis in (1, 2, 3) if chance(rng, 0.2 if axis == 1 else 0.5)]
            noisy, clean = torch.from_numpy(stack).float().flip(reversed_axes)
            neighbours = Neighbours.around(noisy, index, *_reaches(rng))
            patches.append((noisy[index], clean[index], neighbours))
        return patches
