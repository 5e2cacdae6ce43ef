"""The neighbouring planes that serve as a plane's context, averaged in groups."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

# Each group's planes, relative to the one that is denoised.
_AFTER = tuple(range(nearest, 2 * nearest) for nearest in (1, 2, 4, 8))
GROUPS = (*(range(-group[-1], 1 - group[0]) for group in reversed(_AFTER)), *_AFTER)
WINDOW_REACH = max(GROUPS[-1])


def groups_within(reach: int) -> slice:
    """Those of `GROUPS` that lie at most `reach` planes away."""
    beyond = sum(max(group) > reach for group in _AFTER)
    return slice(beyond, len(GROUPS) - beyond)


class Total(NamedTuple):
    """The (H, W) sum of some planes over their known pixels, and how many are known at each.

    `known` is (1, 1) if every pixel of every plane is known.
    """

    values: Tensor
    known: Tensor

    @classmethod
    def of(cls, plane: Tensor) -> Self:
        """One plane, in which NaN is unknown."""
        if not plane.sum().isnan():
            return cls(plane, torch.ones(1, 1, dtype=torch.uint8))
        return cls(plane.nan_to_num(), (~plane.isnan()).to(torch.uint8))

    def plus(self, other: "Total") -> "Total":
        return Total(self.values + other.values, self.known + other.known)


NO_PLANES = Total(torch.zeros(1, 1), torch.zeros(1, 1, dtype=torch.uint8))


class Neighbours(NamedTuple):
    """Each group's mean, and its number of known planes: both (..., groups, H, W).

    Where the count is 0 the mean is 0. `counts` may be 1 x 1, which stands for every pixel.
    """

    means: Tensor
    counts: Tensor

    @classmethod
    def of(cls, totals: Sequence[Total], shape: Sequence[int]) -> Self:
        """From a total for each of `GROUPS`."""
        means = torch.empty(len(totals), *shape)
        for mean, total in zip(means, totals, strict=True):
            torch.div(total.values.expand(*shape), total.known.clamp_min(1), out=mean)
        return cls(means, torch.stack(torch.broadcast_tensors(*(t.known for t in totals))))

    @classmethod
    def around(
        cls, stack: Tensor, index: int, before: int = WINDOW_REACH, after: int = WINDOW_REACH
    ) -> Self:
        """Of one plane of an (N, H, W) stack, from at most `before` and `after` planes."""
        usable = range(max(0, index - before), min(len(stack), index + after + 1))
        totals = []
        for group in GROUPS:
            total = NO_PLANES
            for offset in group:
                if index + offset in usable:
                    total = total.plus(Total.of(stack[index + offset]))
            totals.append(total)
        return cls.of(totals, stack.shape[1:])

    @classmethod
    def batch(cls, members: "Sequence[Neighbours | None]", shape: Sequence[int]) -> Self | None:
        """Several along a new first axis. None stands for a plane that has no neighbours."""
        if all(member is None for member in members):
            return None
        present = [member or cls.of([NO_PLANES] * len(GROUPS), shape) for member in members]
        means, counts = zip(*present, strict=True)
        return cls(torch.stack(means), torch.stack(torch.broadcast_tensors(*counts)))

    def crop(self, rows: slice, columns: slice) -> "Neighbours":
        uniform = self.counts.shape[-2:] == (1, 1)
        counts = self.counts if uniform else self.counts[..., rows, columns]
        return Neighbours(self.means[..., rows, columns], counts)

    def to(self, device: torch.device) -> "Neighbours":
        return Neighbours(self.means.to(device), self.counts.to(device))
