"""Training stacks: still images set in motion, real stacks, and what befalls them when recorded.

A stack goes through the still images' exposures and detector as one tall image, so that all its
planes share one of each.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_prl.simulate import motion
from napari_prl.simulate.detector import missing
from napari_prl.simulate.draws import Pixels, chance, log_uniform, normal
from napari_prl.simulate.overlays import burn_in
from training.corpus import Shelf, Source

PLANES = 32
_BORDER = 16  # pixels around a patch that can move into it


class MovingShelf:
    """Stands in for a `Shelf`. Each patch is a stack, as one tall image.

    `stacks` are real or simulated ones to mix in, as a `share` of the patches. `sparse` shelves
    often give moving particles or firing cells alone.
    """

    def __init__(
        self, shelf: Shelf, stacks: Sequence[Source] = (), share: float = 0, sparse: bool = False
    ) -> None:
        self.side, self._share, self._sparse = shelf.side, share, sparse
        self._stills = Shelf(shelf.sources, shelf.side + 2 * _BORDER)
        self._stacks = [stack for stack in stacks if min(stack.image.shape[1:]) >= shelf.side]

    def patch(self, rng: np.random.Generator) -> Source:
        recorded = self._stacks and chance(rng, self._share)
        source = self._recorded(rng) if recorded else self._invented(rng)
        movie = motion.shimmer(rng, source.image) if chance(rng, 0.35) else source.image
        movie = movie * motion.illumination(rng, PLANES)
        return Source(movie.reshape(-1, self.side).astype(np.float32), source.own_noise)

    def _recorded(self, rng: np.random.Generator) -> Source:
        source = self._stacks[rng.integers(len(self._stacks))]
        stack = source.image[:: rng.choice([1, 1, 1, 2, 3]) if len(source.image) >= 30 else 1]
        # A stack that is too short turns back at its ends.
        order = np.pad(np.arange(len(stack)), max(0, PLANES + 1 - len(stack)) // 2, "reflect")
        first = rng.integers(len(order) - PLANES + 1)
        top, left = (rng.integers(length - self.side + 1) for length in stack.shape[1:])
        movie = stack[order[first : first + PLANES], top : top + self.side, left : left + self.side]
        return Source(np.rot90(movie, rng.integers(4), (1, 2)), 1.3 * source.own_noise)

    def _invented(self, rng: np.random.Generator) -> Source:
        noises = []

        def layer(moving: float = 0.7) -> Pixels:
            still = self._stills.patch(rng)
            noises.append(still.own_noise)
            if chance(rng, moving):
                return motion.flowing(rng, still.image, PLANES, self.side)
            return np.tile(still.image[_BORDER:-_BORDER, _BORDER:-_BORDER], (PLANES, 1, 1))

        kind = rng.choice(["unrelated", "depth", "cut", "time"], p=[0.1, 0.25, 0.05, 0.6])
        if kind == "unrelated":  # positions or channels that were saved as one stack
            count = rng.choice([2, 3, PLANES, PLANES])
            images = np.stack([layer(0)[0] * log_uniform(rng, 0.3, 3) for _ in range(count)])
            return Source(images[np.arange(PLANES) % count], 2 * float(np.mean(noises)))
        if self._sparse and chance(rng, 0.6):
            return Source(motion.firing(rng, PLANES, self.side) * log_uniform(rng, 0.02, 0.5))
        if self._sparse and chance(rng, 0.7):
            return Source(motion.particles(rng, PLANES, self.side))
        movie = layer()
        if kind == "depth":
            movie = motion.through_focus(rng, movie)
            for _ in range(rng.integers(3)):
                movie = movie + rng.random() * motion.through_focus(rng, layer(0.4))
        elif kind == "cut":  # a stage jump, or the next volume
            before = motion.offsets(PLANES) < rng.integers(-10, 10)
            movie = np.where(before, movie, layer() * log_uniform(rng, 0.1, 10))
        elif chance(rng, 0.25):
            movie = movie + layer() * log_uniform(rng, 0.1, 1)
        if chance(rng, 0.3):
            movie = movie * motion.activity(rng, PLANES, self.side)
        if chance(rng, 0.3):
            movie = movie + motion.particles(rng, PLANES, self.side) * log_uniform(rng, 0.15, 2)
        return Source(movie, 1.7 * noises[0])


def with_flaws(rng: np.random.Generator, noisy: Pixels, clean: Pixels) -> tuple[Pixels, Pixels]:
    """Add what only a stack has: flaws that stay in place, lag, and borders that move."""
    shape = noisy.shape[1:]
    sd = max(1.48 * float(np.median(np.abs(noisy - clean)[PLANES // 2])), 1e-3)
    noisy = noisy.copy()
    if chance(rng, 0.25):  # each pixel's own gain and offset
        noisy *= 1 + log_uniform(rng, 0.002, 0.02) * normal(rng, shape)
        noisy += log_uniform(rng, 0.03, 0.5) * sd * normal(rng, shape)
    if chance(rng, 0.1):  # warm pixels
        noisy += (rng.random(shape) < 5e-4) * sd * log_uniform(rng, 2, 40)
    if chance(rng, 0.04):  # a slow phosphor, a running average, or interpolation between planes
        taps = np.array([1, log_uniform(rng, 0.1, 1), rng.random() if chance(rng, 0.3) else 0])
        noisy, clean = (ndimage.correlate1d(one, taps / taps.sum(), 0) for one in (noisy, clean))
    if chance(rng, 0.07):
        gap, wander = missing(rng, shape[0]), 3 if chance(rng, 0.4) else 0
        for plane in noisy:
            plane[np.roll(gap, rng.integers(-wander, wander + 1, 2), (0, 1))] = np.nan
    if chance(rng, 0.02):
        noisy, clean = burn_in(rng, np.stack([noisy, clean]))
    return noisy, clean
