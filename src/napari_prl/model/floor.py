"""The noise floor, measured at the finest diagonal detail, which a lens hardly passes.

A bright, dense texture and correlated noise look alike but for this floor. It may lie a thousand
times below the texture, too far for convolutions trained in bfloat16 to find.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_prl.model.filters import block_mean, box_sum

_WHITE_POWERS = (6**2, 70**2)  # what one and two `_bend`s make of white noise of variance 1
_SIDES = (5, 15)  # at half size
FLOORS = len(_WHITE_POWERS) * len(_SIDES)


def _bend(values: Tensor) -> Tensor:
    return F.pad(values, (1, 1, 1, 1)).diff(2, -1).diff(2, -2)


def noise_floors(detail: Tensor, inside: Tensor) -> Tensor:
    """The variance of white noise that is as rough as (B, 1, H, W) `detail`: (B, FLOORS, H/2, W/2).

    Only pixels where `inside` is 1 count; with none, it is 0.
    """
    halves = [block_mean(inside)]
    for power in _WHITE_POWERS:
        detail = _bend(detail)
        halves.append(block_mean(detail.square().mul_(inside)) / power)
    together = torch.cat(halves, 1)
    sums = [box_sum(together, side) for side in _SIDES]
    return torch.cat([some[:, 1:] / some[:, :1].clamp_min(1) for some in sums], 1)
