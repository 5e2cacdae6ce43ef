"""Joint samples of whole tiles. A seed gives the same fields whatever the tiling."""

import itertools
import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from napari_prl.inference.patch import LOADINGS, MEAN, SLOPES, Map, Patch
from napari_prl.model.fields import WIDTHS, correlation
from napari_prl.model.posterior import merge
from napari_prl.model.tiles import Box

_CELL = 64  # white noise is seeded in squares of this many lattice nodes
_DRAWS_AT_ONCE = 8


@cache
def _kernel(field: int) -> Tensor:
    """The blur that gives white noise this field's correlation, at lags 0, 1, 2 and so on."""
    spectrum = torch.fft.rfft(correlation(torch.fft.fftfreq(512) * 512)[field].double()).real
    return torch.fft.irfft(spectrum.clamp_min(0).sqrt())[: math.ceil(4 * WIDTHS[field]) + 1].float()


def _blur(field: int, start: int, stop: int) -> tuple[range, Tensor]:
    """The lattice nodes that pixels `start` to `stop` draw on, and the (pixels, nodes) weights.

    A wide field needs white noise only at a spacing of about its width.
    """
    kernel, spacing = _kernel(field), max(1, int(WIDTHS[field] / 1.19))
    reach = len(kernel) - 1
    nodes = range(start // spacing, (stop - 1 + 2 * reach) // spacing + 1)
    lag = (torch.arange(start, stop)[:, None] + reach - torch.tensor(nodes) * spacing).abs()
    weights = kernel[lag.clamp_max(reach)] * (lag <= reach)
    return nodes, weights / weights.norm(dim=1, keepdim=True)


def _white(key: tuple[int, ...], draws: int, rows: range, columns: range) -> Tensor:
    wanted = Box(rows.start, columns.start, rows.stop, columns.stop)
    noise = np.empty((draws, *wanted.shape), np.float32)
    cells = (range(nodes[0] // _CELL, nodes[-1] // _CELL + 1) for nodes in (rows, columns))
    for i, j in itertools.product(*cells):
        cell = Box(i * _CELL, j * _CELL, (i + 1) * _CELL, (j + 1) * _CELL)
        rng, shared = np.random.default_rng([*key, i, j]), cell & wanted
        drawn = rng.standard_normal((draws, _CELL, _CELL), np.float32)
        noise[:, *shared.inside(wanted).slices] = drawn[:, *shared.inside(cell).slices]
    return torch.from_numpy(noise)


def draw_samples(patch: Patch, tile: Box, count: int, key: tuple[int, ...]) -> Map:
    """(count, H, W) samples of a tile. `key` is the seed and the plane."""
    channels, samples = patch.channels.cpu(), torch.empty(count, *tile.shape)
    blurs = [
        (_blur(field, tile.top, tile.bottom), _blur(field, tile.left, tile.right))
        for field in range(len(WIDTHS))
    ]
    for number, some in enumerate(samples.split(_DRAWS_AT_ONCE)):
        u = torch.zeros_like(some)
        for field, ((rows, down), (columns, across)) in enumerate(blurs):
            z = _white((*key, number, field), len(some), rows, columns)
            u.addcmul_(down @ z @ across.T if WIDTHS[field] else z, channels[LOADINGS][field])
        torch.add(merge(channels[SLOPES], u), channels[MEAN], out=some)
    return samples.clamp_min_(patch.floor).numpy()
