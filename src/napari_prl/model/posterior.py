"""The posterior that both generators give: closed forms for each pixel, and joint draws."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from napari_prl.model.filters import mixed
from napari_prl.model.strips import in_strips
from napari_prl.model.tiles import Box

KNOTS = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0)  # where R bends, in standard-normal units
SEGMENTS = len(KNOTS) + 1
_EDGES = torch.tensor((-math.inf, *KNOTS, math.inf), dtype=torch.float32)


def _ramp_moments() -> tuple[Tensor, Tensor]:
    """Mean and covariance of a standard normal clamped to each segment, by quadrature."""
    u = torch.linspace(-8, 8, 3201, dtype=torch.float64)
    density = torch.softmax(-u.square() / 2, 0)
    ramps = u.clamp(_EDGES[:-1, None], _EDGES[1:, None])
    return (ramps @ density).float(), ramps.cov(correction=0, aweights=density).float()


_RAMP_MEAN, _RAMP_COVARIANCE = _ramp_moments()


def ramps(scores: Tensor) -> Tensor:
    """The zero-mean basis of R at 1-D standard-normal scores: (scores, SEGMENTS)."""
    edges = _EDGES.to(scores.device, non_blocking=True)
    return scores[:, None].clamp(edges[:-1], edges[1:]) - _RAMP_MEAN.to(
        scores.device, non_blocking=True
    )


@dataclass(frozen=True)
class Posterior:
    """y = mean + R(u), where u = sum_k loadings_k * z_k is standard normal at each pixel.

    R is piecewise linear and increasing with zero mean, so that the quantile of y at a
    normal score is R at that score.

    Attributes
    ----------
    mean : (B, H, W)
    slopes : (B, SEGMENTS, H, W), R's slope on each segment, in the image's units.
    loadings : (B, FIELDS, H, W), unit vectors; (B, 0, H, W) if they were not asked for.
    """

    mean: Tensor
    slopes: Tensor
    loadings: Tensor

    def variance(self) -> Tensor:
        """(B, H, W)."""

        def strip(box: Box) -> list[Tensor]:
            slopes = self.slopes[..., *box.slices]
            return [mixed(_RAMP_COVARIANCE, slopes).mul(slopes).sum(1, keepdim=True)]

        return in_strips(strip, self.slopes, Box.of(self.slopes.shape), 0, 2 * SEGMENTS)[0][:, 0]

    def offsets(self, scores: Tensor) -> Tensor:
        """Quantiles minus the mean at 1-D standard-normal scores: (B, scores, H, W)."""
        return mixed(ramps(scores), self.slopes)


def merge(slopes: Tensor, u: Tensor) -> Tensor:
    """R(u). `slopes` is (SEGMENTS, ...), and each `slopes[j]` broadcasts against `u`."""
    centre = torch.tensordot(_RAMP_MEAN.to(slopes.device, non_blocking=True), slopes, 1)
    total, ramp = -centre.expand_as(u), torch.empty_like(u)
    for slope, low, high in zip(slopes, _EDGES.tolist(), _EDGES[1:].tolist(), strict=False):
        total.addcmul_(torch.clamp(u, low, high, out=ramp), slope)
    return total
