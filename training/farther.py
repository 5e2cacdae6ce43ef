"""Give a network that uses 7 planes on each side the weights to use 15."""

import torch
from torch import Tensor


def _with_outer(weights: Tensor, axis: int, start: int, factor: float) -> Tensor:
    """Six groups lie along `axis` from `start`. The outer two are repeated, times `factor`."""
    before, groups, after = weights.tensor_split((start, start + 6), axis)
    first, last = (factor * groups.narrow(axis, index, 1) for index in (0, 5))
    return torch.cat([before, first, groups, last, after], axis)


def farther(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """With no planes past the seventh, the result is as before.

    A new group starts with a third of the trust in the next one in, as odds, and is not looked at.
    """
    first = weights["fusion.first.weight"]
    for start in (19, 13, 7, 1):  # after the plane's own cue come four kinds for each group
        first = _with_outer(first, 1, start, 0)
    bias = _with_outer(weights["fusion.last.bias"], 0, 0, 1)
    bias[[0, -1]] -= 1.1
    return weights | {
        "fusion.first.weight": first,
        "fusion.last.weight": _with_outer(weights["fusion.last.weight"], 0, 0, 1),
        "fusion.last.bias": bias,
        "context_stem.weight": _with_outer(weights["context_stem.weight"], 1, 1, 0),
    }
