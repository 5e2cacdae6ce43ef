"""Statistics of an image's fine grain, over a window too wide for convolutions to learn well.

A colour camera's noise has the spectrum of a dense texture. But its power is uneven over the
2 x 2 mosaic, as no specimen's is, and most textures are skewed or flat-topped, as it is not.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_prl.model.filters import block_mean, box_sum, doubled

STATISTICS = 3
_BLOCKS = 7  # of 8 x 8 pixels, along a side of the window
_BY_CHANCE = 0.1  # other noise and textures are seldom more uneven than this
_MOSAIC_GAIN = 100  # few patches have a mosaic, so at a gain of 10 its weights learn too slowly


def grain(detail: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """The local RMS of (B, 1, H, W) `detail`'s grain, and its statistics, at half size.

    These are its unevenness beyond chance, its skew and its excess kurtosis. Only pixels where
    `inside` is 1 count.
    """
    phases = F.pixel_unshuffle((detail - box_sum(detail, 5) / 25) * inside, 2)
    weight = block_mean(inside)
    power = box_sum(phases.square().mean(1, keepdim=True), 7) / box_sum(weight, 7).clamp_min(1)
    rms = power.add(1e-10).sqrt()
    scores = (phases / rms).clamp(-5, 5)  # so that one bright object does not rule a window
    squares = scores.square()
    higher = [(squares * other).mean(1, keepdim=True) for other in (scores, squares)]
    sums = box_sum(block_mean(block_mean(torch.cat([squares, *higher, weight], 1))), _BLOCKS)
    powers, third, fourth, count = sums.split([4, 1, 1, 1], 1)
    second = powers.mean(1, keepdim=True)
    uneven = (powers - second).square().mean(1, keepdim=True).sqrt()
    count = count.clamp_min(4)
    shape = (torch.cat([2 * third, fourth - 3 * second], 1) / count).asinh()
    mosaic = _MOSAIC_GAIN * (uneven / count - _BY_CHANCE).clamp(0, _BY_CHANCE)
    return rms, doubled(doubled(torch.cat([mosaic, shape], 1)))
