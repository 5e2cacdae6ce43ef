"""The latent z: ten stationary Gaussian random fields of unit variance."""

import torch
from torch import Tensor

# Field k is white noise blurred by a Gaussian of this SD, in pixels. Two fields of one
# width let a pixel's loadings turn between them, which gives oriented correlation.
WIDTHS = (0.0, 0.6, 0.6, 1.2, 1.2, 2.4, 2.4, 4.8, 9.6, 19.2)
FIELDS = len(WIDTHS)
REACH = 112  # pixels; no field's correlation exceeds 0.001 past this distance


def correlation(lag: Tensor) -> Tensor:
    """Each field's correlation at `lag` pixels along one axis: (FIELDS, *lag.shape).

    The correlation at a 2-D lag is the product of those along its two axes.
    """
    widths = torch.tensor(WIDTHS).clamp_min(0.01).to(lag.device, non_blocking=True)
    exponent = (lag / (2 * widths.view(-1, *[1] * lag.ndim))).square()
    # The cut keeps denormal numbers, which are slow on CPUs, out of later products.
    return torch.where(exponent < 20, torch.exp(-exponent.clamp_max(20)), 0.0)


def covariance_with_sum(weighted: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each pixel's share of the variance of sum(weighted * z); the shares add up to it.

    `weighted` is (..., FIELDS, H, W). `rows` (FIELDS, H, H) and `columns` (FIELDS, W, W)
    hold the correlation between every two rows and every two columns.
    """
    return ((rows @ weighted) * (weighted @ columns)).sum(-3)
