"""Taking out hot pixels before the network, in which they would spoil their surroundings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_prl.model.filters import box_mean, box_sum

_HOT = 40  # times the noise; the network copes with milder ones by itself
_WINDOW = 15
_WINGS = 0.025  # a spot with an SD of 0.3 pixels gives each neighbour 0.04 of its peak
_MOST_NEARBY = 3  # within 33 x 33 pixels; more are single photons on a quiet detector


def _highest_neighbour(planes: Tensor) -> Tensor:
    padded = F.pad(planes.nan_to_num(-torch.inf), (1, 1, 1, 1), value=-torch.inf)
    beside = torch.maximum(padded[..., :-2], padded[..., 2:])
    row = torch.maximum(beside, padded[..., 1:-1])
    return torch.maximum(torch.maximum(row[:, :-2], row[:, 2:]), beside[:, 1:-1])


def _sides_and_corners(planes: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the known pixels beside each, and of those at its corners."""
    padded = F.pad(torch.stack([planes.nan_to_num(0, 0, 0), planes.isfinite()]), (1, 1, 1, 1))
    rows, columns = padded[..., :-2, :] + padded[..., 2:, :], padded[..., :-2] + padded[..., 2:]
    sums = rows[..., 1:-1] + columns[..., 1:-1, :], rows[..., :-2] + rows[..., 2:]
    sides, corners = (total / count.clamp_min(1) for total, count in sums)
    return sides, corners


def _blocks(planes: Tensor) -> Tensor:
    """(B, rows, side, columns, side), padded with zeros."""
    side, (height, width) = _WINDOW // 2 + 1, planes.shape[1:]
    if height % side or width % side:
        planes = F.pad(planes, (0, -width % side, 0, -height % side))
    return planes.unflatten(2, (-1, side)).unflatten(1, (-1, side))


def without_hot_pixels(planes: Tensor) -> Tensor:
    """(B, H, W) planes, with each lone, extreme pixel lowered to its highest neighbour."""
    tamed = torch.minimum(planes, _highest_neighbour(planes))
    steps = tamed.diff(dim=-1, append=tamed[..., -1:]).nan_to_num_(0, 0, 0).square_()
    excess, scale = planes - tamed, 2**0.5 * _WINDOW
    # A pixel's window holds its whole block, so most planes are cleared by their blocks alone.
    highest, power = _blocks(excess.nan_to_num(0)).amax(2).amax(3), _blocks(steps).sum(2).sum(3)
    if not (highest > _HOT / scale * power.sqrt()).any():
        return planes
    noise = box_sum(steps, _WINDOW).sqrt_() / scale
    if not (hot := excess > _HOT * noise).any():
        return planes
    rare = box_sum(hot.float(), 33) <= _MOST_NEARBY
    level = box_mean(tamed.nan_to_num(0, 0, 0), tamed.isfinite().float(), _WINDOW)
    # Even the sharpest bead lights its neighbours: one of them much, or all four a little.
    sides, corners = _sides_and_corners(planes - level)
    lone = ((tamed - level).abs() < 5 * noise) & (sides < 2 * noise)
    lone &= sides - corners < _WINGS * excess  # `noise` is too high beside another bead
    return torch.where(hot & rare & lone, tamed, planes)
