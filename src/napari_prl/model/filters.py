"""Filters over the last two axes, in a few additions and with no loss of precision."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _running_sum(values: Tensor, size: int, axis: int) -> Tensor:
    if size == 1:
        return values
    half, length = size // 2, values.shape[axis] - size + 1
    halves = _running_sum(values, half, axis)
    total = halves.narrow(axis, 0, length) + halves.narrow(axis, half, length)
    return total + values.narrow(axis, size - 1, length) if size % 2 else total


def box_sum(values: Tensor, size: int) -> Tensor:
    """The sum over the odd `size` x `size` window around each pixel; outside counts as 0."""
    padded = F.pad(values, (size // 2,) * 4)
    return _running_sum(_running_sum(padded, size, -1), size, -2)


def box_mean(values: Tensor, known: Tensor, size: int) -> Tensor:
    """The window's mean over the pixels where `known` is 1; `values` is 0 at the others."""
    return box_sum(values, size) / torch.clamp_min(box_sum(known, size), 1)


def block_mean(values: Tensor) -> Tensor:
    """The mean of each 2 x 2 block. On a CPU this is several times as fast as pooling."""
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def mixed(matrix: Tensor, channels: Tensor) -> Tensor:
    """An (N, C) matrix times (B, C, ...), which gives (B, N, ...)."""
    matrices = matrix.to(channels.device, non_blocking=True).expand(len(channels), -1, -1)
    return matrices.bmm(channels.flatten(2)).unflatten(2, channels.shape[2:])


def doubled(values: Tensor) -> Tensor:
    """Bilinear upsampling by two."""
    return F.interpolate(values, scale_factor=2, mode="bilinear")
