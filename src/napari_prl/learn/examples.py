"""Training examples from matched planes, with their context and their reference's own noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl.learn.reference import reference_noise, shares_noise, weight_of_frame
from napari_prl.learn.registration import Aligned
from napari_prl.model.generator import Batch
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.report import PairFit
from napari_prl.model.tiles import Box
from napari_prl.simulate.draws import chance

Pixels = NDArray[np.float32]
_ALONE = 0.4  # how often a patch is trained on without its context
# Between these shares of a pair's noise, the allowance for the reference's goes from none to full.
_ALLOWANCE_RAMP = (0.01, 0.04)


@dataclass(frozen=True)
class Example:
    """`window` holds the noisy plane, at `index`, and any planes that are its context.

    Attributes
    ----------
    reference : shares no frame with the window.
    variance : the reference's own, at each pixel.
    allowance : how much of that variance intervals are trained to leave out. Against a long
        exposure it is none: what little that differs from the truth cannot be checked.
    """

    window: tuple[Pixels, ...]
    index: int
    reference: Pixels
    variance: Pixels
    allowance: float
    fit: PairFit

    @classmethod
    def of(cls, pair: Aligned) -> Self:
        weight = weight_of_frame(pair.noisy, pair.clean)
        clean = (pair.clean - weight * pair.noisy) / (1 - weight)
        before, after = pair.before, pair.after
        if shared := bool(before or after) and shares_noise(pair.noisy, clean, [*before, *after]):
            before = after = ()
        variance, share = reference_noise(pair.noisy, clean)
        notes = {"context": len(before) + len(after), "shared_frames": shared or weight > 0}
        return cls(
            (*before, pair.noisy.astype(np.float32), *after),
            len(before),
            clean.astype(np.float32),
            variance.astype(np.float32),
            float(np.interp(share, _ALLOWANCE_RAMP, (0, 1))),
            pair.fit.model_copy(update=notes),
        )

    @property
    def noisy(self) -> Pixels:
        return self.window[self.index]

    @property
    def bounds(self) -> Box:
        return Box(0, 0, *self.reference.shape)

    def crop(self, box: Box) -> "Example":
        reference, variance, *window = (
            plane[box.slices] for plane in (self.reference, self.variance, *self.window)
        )
        return replace(self, window=tuple(window), reference=reference, variance=variance)

    def cut(self, share: float) -> tuple["Example", "Example"]:
        """Two parts along the longer side, the first with `share` of it."""
        whole, (height, width) = self.bounds, self.bounds.shape
        if width > height:
            cut = round(share * width)
            return self.crop(whole._replace(right=cut)), self.crop(whole._replace(left=cut))
        cut = round(share * height)
        return self.crop(whole._replace(bottom=cut)), self.crop(whole._replace(top=cut))


def draw_batch(
    examples: Sequence[Example], count: int, side: int, rng: np.random.Generator
) -> Batch:
    """Random patches. They are only turned half round, since a detector's noise has directions."""
    side = min(side, *(min(example.bounds.shape) for example in examples))
    areas = np.array([example.bounds.area for example in examples], float)
    planes, neighbours = [], []
    for number in rng.choice(len(examples), count, p=areas / areas.sum()).tolist():
        top, left = (int(rng.integers(n - side + 1)) for n in examples[number].bounds.shape)
        patch = examples[number].crop(Box(top, left, top + side, left + side))
        layers = [patch.noisy, patch.reference, patch.allowance * patch.variance, *patch.window]
        turned = torch.from_numpy(np.stack(layers)).rot90(2 * int(rng.integers(2)), (1, 2))
        alone = len(patch.window) == 1 or chance(rng, _ALONE)
        planes.append(turned[:3])
        neighbours.append(None if alone else Neighbours.around(turned[3:], patch.index))
    noisy, clean, variance = torch.stack(planes, 1)
    return Batch(noisy, clean, Neighbours.batch(neighbours, (side, side)), variance)
