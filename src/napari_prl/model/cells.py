"""Statistics of a plane and of its posterior, in cells of 8 x 8 pixels.

They are ratios, so gain and offset do not matter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from torch import Tensor

from napari_prl.model.filters import box_mean, box_sum, mixed
from napari_prl.model.posterior import Posterior
from napari_prl.model.strips import in_strips
from napari_prl.model.tiles import Box

CELL = 8
SURVEYED, REMOVED = 39, 13  # how many statistics `survey` and `removal` give


def _means_over(members: list[Any]) -> Tensor:
    return torch.tensor(np.divide(members, np.sum(members, 1, keepdims=True)), dtype=torch.float32)


# Matrices that act on a cell's 64 values.
_DOWN, _ACROSS = np.indices((CELL, CELL)).reshape(2, -1)  # the orders of each cosine
_ALONG = torch.tensor(fft.dct(np.eye(CELL), norm="ortho", axis=0), dtype=torch.float32)
_TO_COSINES = torch.kron(_ALONG, _ALONG)
_TO_FINE = _TO_COSINES.T * torch.tensor(_DOWN + _ACROSS >= 7) @ _TO_COSINES
_STEPS = np.array([0, 1, 2, 2, 3, 3, 4, 4])
_BANDS = _means_over(
    [
        np.minimum(_DOWN, _ACROSS) >= 4,  # the floor
        _DOWN + _ACROSS == 14,
        *(5 * _STEPS[_DOWN] + _STEPS[_ACROSS] == band for band in range(1, 25)),
    ]
)
_MIDDLE_BAND = 12  # of orders 2 and 3, both down and across
_RINGS = _means_over([ring == (_DOWN + _ACROSS + 2) // 3 for ring in range(1, 6)])


class Cells(NamedTuple):
    """Each is (B, C, H / 8, W / 8). All but `usable` are of a cell with the eight around it."""

    usable: Tensor  # 1 where a cell is mostly known and not constant, and else 0
    floor: Tensor  # the SD of white noise that is as strong in the finest quarter of the cosines
    rings: Tensor  # the power in each ring of cosines, over the floor's
    statistics: Tensor

    @property
    def middling(self) -> Tensor:
        """The log of the SD in a band of middling detail, over the floor. White noise has 0."""
        return self.statistics[:, _MIDDLE_BAND, None]


class Removal(NamedTuple):
    """What a posterior makes of those cells."""

    spread: Tensor  # about its SD
    statistics: Tensor

    @property
    def taken(self) -> Tensor:
        """The log of the RMS that it removes, over the floor."""
        return self.statistics[:, :1]


def cell_means(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, CELL)


def around(values: Tensor, usable: Tensor, side: int = 3) -> Tensor:
    """The mean over those of `side` x `side` cells that are usable."""
    return box_mean(values * usable, usable, side)


def _by_cell(work: Callable[..., list[Tensor]], planes: list[Tensor]) -> list[Tensor]:
    """`work` takes each of (B, 1, H, W) `planes` as (B, 64, cells), and gives (B, C, cells)."""

    def strip(box: Box) -> list[Tensor]:
        parts = (plane[..., *box.scaled(CELL).slices] for plane in planes)
        found = work(*(F.pixel_unshuffle(part, CELL).flatten(2) for part in parts))
        return [part.unflatten(2, box.shape) for part in found]

    grid = planes[0][..., ::CELL, ::CELL]
    return in_strips(strip, grid, Box.of(grid.shape), 0, 8 * CELL**2)


def _means(*products: Tensor) -> Tensor:
    return torch.cat([product.mean(1, keepdim=True) for product in products], 1)


def _centred(pixels: Tensor, known: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's level, and its pixels less that. A gap is left at the level."""
    level = pixels.sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    return level / unit[..., 0], (pixels - level).mul_(known).div_(unit[..., 0])


def survey(plane: Tensor, known: Tensor, unit: Tensor) -> Cells:
    """Of a (B, 1, H, W) plane that is 0 where it is not `known`. `unit` is about its contrast."""

    def sums(pixels: Tensor, known: Tensor) -> list[Tensor]:
        level, pixels = _centred(pixels, known, unit)
        fine, power = mixed(_TO_FINE, pixels), mixed(_TO_COSINES, pixels).square_()
        squares, rough, coarse = pixels.square(), fine.square(), pixels - fine
        moments = _means(
            *(pixels.abs(), fine.abs(), squares * pixels, squares * squares),
            *(rough * fine, rough * rough, rough * coarse, coarse * coarse * coarse),
        )
        ends = pixels.amin(1, keepdim=True), pixels.amax(1, keepdim=True)
        usable = (ends[0] < ends[1]) & (_means(known) > 0.7)
        spectrum = [mixed(_BANDS, power), mixed(_RINGS, power)]
        return [
            usable.float(),
            level,
            _means(known),
            _means(squares, rough),
            torch.cat([moments, *ends], 1),
            *spectrum,
        ]

    usable, level, *summed = _by_cell(sums, [plane, known])
    share, powers, moments, bands, rings = (around(part, usable) for part in summed)
    whole, fine = powers.add(1e-14).split(1, 1)
    floor, sd, fine_sd = bands[:, :1] + 1e-7 * whole, whole.sqrt(), fine.sqrt()
    slow = around((level - around(level, usable)).square(), usable)
    units = [  # of the moments
        *(sd / 6, fine_sd / 6, whole * sd / 2, 3 * whole**2, fine * fine_sd / 2, 3 * fine**2),
        *(fine * sd / 2, whole * sd / 2, sd / 2, sd / 2),
    ]
    statistics = [
        (torch.cat([bands[:, 1:], whole, slow], 1) / floor + 1e-4).log() / 2,
        (moments / torch.cat(units, 1)).asinh(),
        share,
        box_sum(usable, 3) / 9,
    ]
    return Cells(usable, floor.sqrt() * unit, rings / floor, torch.cat(statistics, 1))


def removal(
    plane: Tensor, known: Tensor, unit: Tensor, posterior: Posterior, found: Cells
) -> Removal:
    """How much the posterior takes from that plane, in which rings, and how sure it is."""

    def sums(pixels: Tensor, known: Tensor, mean: Tensor, sd: Tensor) -> list[Tensor]:
        removed = (pixels - mean).mul_(known).div_(unit[..., 0])
        had, lost = (
            mixed(_TO_COSINES, part) for part in (_centred(pixels, known, unit)[1], removed)
        )
        taken, variance = removed.square(), (sd / unit[..., 0]).square_()
        return [
            _means(taken, variance, taken * taken),
            mixed(_RINGS, lost.square()),
            mixed(_RINGS, lost * had),
        ]

    sd = posterior.slopes[:, 2:6].mean(1, keepdim=True)
    summed = _by_cell(sums, [plane, known, posterior.mean[:, None], sd])
    moments, lost, shared = (around(part, found.usable) for part in summed)
    floor = (found.floor / unit).square()
    taken, variance, fourth = moments.split(1, 1)
    taken, variance, had = taken + 1e-14, variance + 1e-9 * floor, floor * (found.rings + 1e-3)
    statistics = [
        (torch.cat([taken, variance], 1) / floor + 1e-7).log() / 2,
        (fourth / (3 * taken**2)).asinh(),
        (lost / had + 1e-7).log() / 2,
        (3 * shared / had).asinh(),
    ]
    return Removal(variance.sqrt() * unit, torch.cat(statistics, 1))
