"""Draws of the latent fields at scattered pixels, for the price of a look-up.

The fields are stationary, so one stored realisation on a torus, shifted, gives many draws.
Its spectrum has exact amplitudes and random phases, which makes the covariance over all
shifts exact. It is stored in an order in which the next value is the same pixel under the
next shift, so that one pixel's draws lie side by side in memory.

This suits thin sets of pixels such as a profile. Sums over areas near the torus's size
would barely change with the shift; regions use closed forms instead.
"""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_prl.model.fields import FIELDS, REACH, correlation

MOST_DRAWS = 20_000
_SIDE = 1024
_SIZE = _SIDE**2  # the torus is a helix: pixel (y, x) is number (y * _SIDE + x) % _SIZE
_SHIFT = 773 * _SIDE + 583  # its multiples spread evenly over the torus


@cache
def bank() -> Tensor:
    """(FIELDS, size + MOST_DRAWS), with the start repeated at the end."""
    lags = torch.arange(-REACH, REACH + 1)
    places = (lags[:, None] * _SIDE + lags) % _SIZE
    order = torch.arange(_SIZE + MOST_DRAWS) * _SHIFT % _SIZE
    rng, fields = torch.Generator().manual_seed(0), torch.empty(FIELDS, len(order))
    for field, line in zip(fields, correlation(lags), strict=True):
        covariance = torch.zeros(_SIZE).index_put_((places,), torch.outer(line, line))
        amplitude = (torch.fft.rfft(covariance).real.clamp_min(0) * _SIZE).sqrt()
        phase = 2 * math.pi * torch.rand(len(amplitude), generator=rng)
        phase[0] = math.pi / 2  # a constant would be the same in every draw
        field.copy_(torch.fft.irfft(torch.polar(amplitude, phase))[order])
    return fields


def draw_scores(
    loadings: Tensor,
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
    draws: int,
    seed: int | tuple[int, ...],
) -> Tensor:
    """u at P pixels whose loadings are (FIELDS, P): (P, draws)."""
    start = np.random.default_rng(seed).integers(_SIZE)
    place = (rows.astype(np.int64) * _SIDE + columns) % _SIZE
    first = torch.from_numpy((place * pow(_SHIFT, -1, _SIZE) + start) % _SIZE)
    u, z = torch.zeros(len(first), draws), torch.empty(len(first), draws)
    for field, loading in zip(bank(), loadings, strict=True):
        torch.index_select(field.unfold(0, draws, 1), 0, first, out=z)
        u.addcmul_(z, loading[:, None])
    return u
