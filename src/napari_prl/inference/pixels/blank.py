"""Finding padding: the constant areas that registration and stitching leave."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_prl.inference.pixels.survey import Limits
from napari_prl.model.filters import box_sum
from napari_prl.model.tiles import Box


def _padded_with(value: float, values: Tensor) -> Tensor | None:
    """Solid areas of `value` whose edge meets solid signal.

    A dark background holds solid areas of zero counts too, but it fades into the signal
    through scattered photons. It is data, and keeps its uncertainty.
    """
    other = (values != value).view(torch.uint8)
    nearby = box_sum(other, 5)
    if not (centres := nearby == 0).any():
        return None
    solid = box_sum(centres.view(torch.uint8), 5) > 0
    rim = (box_sum(solid.view(torch.uint8), 3) > 0) & ~solid
    abrupt = rim & (nearby >= 10) & other.bool()
    if rim.any() and not abrupt.any():  # a few photons in the dark
        return None
    rims, abrupts = box_sum(torch.stack([rim, abrupt]).short(), 65)
    return solid & (abrupts >= 0.85 * rims)


def find_blank(values: NDArray[np.float64], window: Box, limits: Limits) -> NDArray[np.bool_]:
    """The pixels of a window that hold padding and no measurement."""
    blank = np.ones(values.shape, bool)
    if (content := limits.content & window).area:
        blank[content.inside(window).slices] = False
        for value in {0.0, limits.floor} - {limits.ceiling, -np.inf}:
            if (values == value).any() and (
                found := _padded_with(value, torch.from_numpy(values))
            ) is not None:
                blank |= found.numpy()
    return blank
