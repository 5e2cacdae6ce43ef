"""A second opinion on the posterior, which hands back what D should not have touched.

Whether fine grain is noise or a specimen's texture shows only in the statistics of thousands of
pixels, and a wrong guess costs D tens of dB. So one small network gauges the noise from such
statistics alone, and another weighs that against what D took away.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_prl.model import grain
from napari_prl.model.cells import CELL, REMOVED, SURVEYED, Cells, Removal, around
from napari_prl.model.filters import box_sum
from napari_prl.model.posterior import Posterior

_WINDOWS = (5, 11)  # sides, in cells
_POOL = 17  # the widest that a tile's margin holds
LEVELS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)  # of the gauge's quantiles
_LAYOUT = 4
_PLANE_CUES = 3 * (SURVEYED + grain.STATISTICS) + _LAYOUT
_REMOVAL_CUES = 3 * (REMOVED + 1)
_EVEN_SHARE = 0.3
_CONSENSUS = (0.2, 0.4)  # where this share of its surroundings is handed back, a cell follows
# D's result fades out between these log odds of gain over harm, and between these ratios of the
# power that it removes to the noise's, at the gauge's level `_LIKELY`.
_DOUBT, _EXCESS, _LIKELY = (1.5, 0.5), (1.5, 2.0), 0.75
# Likewise for the mean of the log odds in the pool. Each counts within these bounds, and fades out
# between these logs of what D removed over the floor.
_POOLED_DOUBT, _POOLED_BOUNDS, _TOUCHED = (3.5, 2.5), (-4.0, 8.0), (-3.0, -1.0)


def _in_windows(statistics: Tensor, found: Cells) -> list[Tensor]:
    return [statistics, *(around(statistics, found.usable, side) for side in _WINDOWS)]


def plane_cues(found: Cells, grain: Tensor) -> Tensor:
    """(B, H / 8, W / 8, cues): statistics in each window, and last how the floor is laid out."""
    floor = found.floor.clamp_min(1e-30).log()
    steps = [floor - wide for wide in _in_windows(floor, found)[1:]]
    unevenness = around(steps[0].square(), found.usable, _WINDOWS[0]).add(1e-3).log() / 2
    count = box_sum(found.usable, _WINDOWS[-1]) / _WINDOWS[-1] ** 2
    statistics = _in_windows(torch.cat([found.statistics, grain], 1), found)
    return torch.cat([*statistics, *steps, unevenness, count], 1).permute(0, 2, 3, 1)


def removal_cues(found: Cells, removed: Removal, planes: Tensor) -> Tensor:
    """Likewise. `planes` is how many planes' worth were averaged."""
    statistics = torch.cat([removed.statistics, planes.log()], 1)
    return torch.cat(_in_windows(statistics, found), 1).permute(0, 2, 3, 1)


def judged(found: Cells) -> Tensor:
    """The cells that there are statistics for."""
    return box_sum(found.usable, 3) > 0


def noise_slopes(found: Cells, removed: Removal) -> tuple[Tensor, Tensor]:
    """A factor and a term that bring the slopes to about the floor, and keep most of their pattern.

    Shot noise is uneven, and the slopes know where.
    """
    return found.floor / removed.spread.clamp_min(1e-30), _EVEN_SHARE * found.floor


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def pooled_doubt(odds: Tensor, taken: Tensor, usable: Tensor) -> Tensor:
    """From 0 to 1, by the mean log odds of the cells far around that D changed.

    Over a texture that looks nearly like noise, the odds waver about even. Wherever they happened
    to be good, an island would be erased. Over real noise they are good throughout.
    """
    weights = usable * _ramp(taken, *_TOUCHED)
    shortfall = _POOLED_BOUNDS[1] - odds.clamp(*_POOLED_BOUNDS)  # so an empty pool has no doubt
    return _ramp(_POOLED_BOUNDS[1] - around(shortfall, weights, _POOL), *_POOLED_DOUBT)


def _perceptron(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
    return layers[:-1]


class Guard(nn.Module):
    """`gauge` gives quantiles of asinh(log(the noise's power over the floor's)).

    `verdict` gives three logarithms: of the gain that is expected of D over the harm, and of the
    stretches that make intervals hold 95%: D's own, and those of `noise_slopes` around the plane.
    """

    width: Tensor  # scales every interval

    def __init__(self, pools: bool) -> None:
        super().__init__()
        self.pools = pools
        # In cells: the statistics' own reach, the widest window, the consensus, and interpolation.
        self.reach = 1 + _WINDOWS[-1] // 2 + (_POOL if pools else _WINDOWS[0]) // 2 + 1
        self.gauge = _perceptron(_PLANE_CUES, 128, 128, 64, len(LEVELS))
        self.verdict = _perceptron(len(LEVELS) + _LAYOUT + _REMOVAL_CUES, 64, 64, 3)
        self.register_buffer("width", torch.ones(()))

    def evidence(self, of_plane: Tensor, of_removal: Tensor) -> Tensor:
        """What the verdict rests on. Given all the plane's cues, it learns its cases by heart."""
        noise = self.gauge(of_plane).clamp(-3.5, 3.5).sinh() / 2
        return torch.cat([noise, of_plane[..., -_LAYOUT:], of_removal], -1)

    def forward(
        self, plane: Tensor, posterior: Posterior, found: Cells, removed: Removal, evidence: Tensor
    ) -> Posterior:
        """The posterior of (B, H, W) `plane`, whose unknown pixels hold the posterior's mean."""
        odds, kept, back = self.verdict(evidence).permute(0, 3, 1, 2).split(1, 1)
        # Whatever the verdict: taking twice the noise's power leaves more error than there was.
        noise = evidence[:, None, :, :, LEVELS.index(_LIKELY)]  # the gauge's quantiles come first
        excess = 2 * (removed.taken - noise)
        distrust = torch.maximum(_ramp(odds, *_DOUBT), _ramp(excess.clamp_max(9).exp(), *_EXCESS))
        doubted_nearby = around(distrust, found.usable, _WINDOWS[0])
        distrust = torch.maximum(distrust, _ramp(doubted_nearby, *_CONSENSUS))
        if self.pools:
            distrust = torch.maximum(distrust, pooled_doubt(odds, removed.taken, found.usable))
        unjudged = ~judged(found)
        distrust = distrust.masked_fill(unjudged, 0)
        kept = kept.clamp(0, 12).exp().masked_fill(unjudged, 1)
        factor, term = (back.clamp_max(12).exp() * part for part in noise_slopes(found, removed))
        # No interval is narrowed: where the two networks disagree, either may be right.
        scales = torch.cat([kept.lerp(factor.clamp_min(1), distrust), distrust * term], 1)
        coarse = torch.cat([distrust, scales * self.width], 1).contiguous()
        maps = F.interpolate(coarse, scale_factor=CELL, mode="bilinear")
        slopes = torch.addcmul(maps[:, 2:], posterior.slopes, maps[:, 1:2])
        return Posterior(posterior.mean.lerp(plane, maps[:, 0]), slopes, posterior.loadings)
