"""Running layers that see only a few pixels over strips of a large plane.

The system maps each large temporary afresh, page by page, and on a CPU that can cost as much as
the arithmetic. A strip's temporaries are small enough to be reused.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from napari_prl.model.tiles import Box, edges

STRIP_VALUES = 2**21


def empty(like: Tensor, *shape: int) -> Tensor:
    """As `like.new_empty`. NumPy asks for huge pages, which are far cheaper to map."""
    if like.device.type == "cpu" and like.dtype == torch.float32:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)


def _room_for(part: Tensor, height: int, width: int) -> Tensor:
    """With the memory layout of `part`."""
    batch, channels = part.shape[:2]
    if part.stride(1) == 1:
        return empty(part, batch, height, width, channels).permute(0, 3, 1, 2)
    return empty(part, batch, channels, height, width)


def in_strips(
    work: Callable[[Box], Sequence[Tensor]], grid: Tensor, wanted: Box, reach: int, channels: int
) -> list[Tensor]:
    """What `work` gives for the box `wanted` of (B, C, H, W) `grid`.

    `work` takes a box, and returns tensors that cover it at whole multiples of its resolution.
    They may be wrong within `reach` of the box's edge, unless that is the grid's edge too.
    `channels` is how many values its temporaries hold for a pixel of the grid.
    """

    def exact(box: Box) -> list[Tensor]:
        near = box.grown(reach) & Box.of(grid.shape)
        inside, height = box.inside(near), near.shape[0]
        return [part[..., *inside.scaled(part.shape[2] // height).slices] for part in work(near)]

    height, width = wanted.shape
    rows = max(STRIP_VALUES // (len(grid) * channels * width), 16 * reach, 1)
    if rows >= height or torch.is_grad_enabled() or grid.device.type != "cpu":
        return exact(wanted)
    wholes: list[Tensor] = []
    for first, last in itertools.pairwise(edges(height, rows, 1)):
        parts = exact(wanted._replace(top=wanted.top + first, bottom=wanted.top + last))
        for index, part in enumerate(parts):
            factor = part.shape[3] // width
            if not first:
                wholes.append(_room_for(part, factor * height, factor * width))
            wholes[index][:, :, factor * first : factor * last] = part
    return wholes
