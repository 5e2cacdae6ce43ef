"""Part of a plane, made ready for the network."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_prl.inference.pixels.blank import find_blank
from napari_prl.inference.pixels.hot_pixels import without_hot_pixels
from napari_prl.inference.pixels.survey import Limits, as_float
from napari_prl.inference.tiles import Box


class Prepared(NamedTuple):
    """(H, W) float32 pixels, and what the survey found of their whole plane.

    `observed` is NaN where pixels are missing. `values` is also NaN in padding, and has no hot
    pixels. They are one tensor if that changes nothing.
    """

    observed: Tensor
    values: Tensor
    limits: Limits

    @classmethod
    def of(cls, pixels: NDArray[Any], box: Box, limits: Limits) -> Self:
        """From the raw `pixels` of `box`."""
        exact = as_float(pixels)
        values = observed = torch.from_numpy(exact.astype(np.float32))
        if (blank := find_blank(exact, box, limits)).any():
            values = values.masked_fill(torch.from_numpy(blank), torch.nan)
        # A power of two keeps squares in range, and changes no digit.
        scale = 2.0 ** math.frexp(np.fmax.reduce(np.abs(exact), None, initial=0))[1]
        scaled = values[None] / scale
        if (tamed := without_hot_pixels(scaled)) is not scaled:
            values = tamed[0] * scale
        return cls(observed, values, limits)

    def crop(self, rows: slice, columns: slice) -> "Prepared":
        return Prepared(self.observed[rows, columns], self.values[rows, columns], self.limits)
