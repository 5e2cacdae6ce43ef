"""Averaging a plane with those of its neighbours that agree with it, pixel by pixel."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_prl.model.filters import block_mean, box_sum, doubled
from napari_prl.model.neighbours import GROUPS, Neighbours, groups_within
from napari_prl.model.unet import UNet, compact

FEATURES = 16
REACH = 32  # pixels that it adds to a tile's margin


class Fused(NamedTuple):
    """What fusion found. Intensities are in the `unit` that it was given.

    Attributes
    ----------
    shift : (B, 1, H, W), the average minus the plane.
    leftovers : (B, 1 + groups, H, W), how the plane and each trusted group differ from the average.
    planes : (B, 1, H, W), how many planes' worth were averaged.
    features : (B, FEATURES, H/2, W/2)
    present : (B, 1, H/2, W/2), 1 where any neighbour is known and 0 elsewhere.
    """

    shift: Tensor
    leftovers: Tensor
    planes: Tensor
    features: Tensor
    present: Tensor


class Fusion(nn.Module):
    """A small network at half size. It sees only ratios, so gain and offset do not matter."""

    def __init__(self, reach: int) -> None:
        super().__init__()
        self._used = groups_within(reach)
        self.groups = groups = len(GROUPS[self._used])
        self.first = nn.Conv2d(4 * groups + 1, FEATURES, 3, padding=1)
        self.body = UNet((FEATURES, 32, 48), (0, 1, 1))
        self.last = nn.Conv2d(FEATURES, groups, 3, padding=1)
        self.last.weight.data *= 0.1
        # Untrained, it trusts near groups a little and far ones less.
        self.last.get_parameter("bias").data = (
            -0.5 - (torch.arange(groups) - (groups - 1) / 2).abs()
        )

    def forward(
        self, values: Tensor, known: Tensor, detail: Tensor, unit: Tensor, neighbours: Neighbours
    ) -> Fused:
        """`values`, `known` and `detail` (the plane minus its local mean) are (B, 1, H, W).

        They may be padded at the far ends, beyond `neighbours`.
        """
        means, counts = neighbours.means[:, self._used], neighbours.counts[:, self._used].float()
        padding = (0, values.shape[-1] - means.shape[-1], 0, values.shape[-2] - means.shape[-2])
        if any(padding):
            means, counts = F.pad(means, padding), F.pad(counts.expand_as(means), padding)
        counts = counts * known
        differences = (means - values).mul_(counts.clamp_max(1).div_(unit))
        half_counts = block_mean(counts)

        features = self.body(self.first(_cues(detail / unit, differences, half_counts)).relu_())
        features = features.relu()
        logits = doubled(self.last(features).float().contiguous())
        # The clamp lets a group be shut out fully, however bright it is.
        trust = logits.sigmoid() * (logits / 2).add_(3.5).clamp(0, 1)

        weights = trust * counts
        planes = 1 + weights.sum(1, keepdim=True)
        shift = (weights * differences).sum(1, keepdim=True) / planes
        leftovers = torch.cat([-shift, (differences - shift).mul_(counts.sqrt()) * trust], 1)
        present = (half_counts.amax(1, keepdim=True) > 0).float()
        return Fused(shift, leftovers, planes, features, present)


def _cues(detail: Tensor, differences: Tensor, half_counts: Tensor) -> Tensor:
    """At half size: the plane's detail and each group's difference, against their own noise."""
    planes = torch.cat([detail, differences], 1)
    low = block_mean(planes)
    spread = planes.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)) - low[:, :, :, None, :, None]
    power = box_sum(block_mean(spread.square_().flatten(4).flatten(2, 3)), 5) / 25
    power = power + box_sum(power, 13) * (0.05 / 169) + 1e-10  # sparse photons leave gaps
    signal = low * power.rsqrt()
    cues = [
        signal.asinh(),
        (box_sum(signal[:, 1:], 3) / 2).square().log1p(),
        3 * (power[:, 1:] - power[:, :1]) / (power[:, 1:] + power[:, :1]),
        half_counts.sqrt(),
    ]
    return compact(torch.cat(cues, 1))
