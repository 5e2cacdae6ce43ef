"""Part of a plane, made ready for the network."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_prl.inference.pixels.blank import find_blank
from napari_prl.inference.pixels.hot_pixels import without_hot_pixels
from napari_prl.inference.pixels.plateaus import find_plateaus
from napari_prl.inference.pixels.survey import Limits, as_float
from napari_prl.model.tiles import Box


class Prepared(NamedTuple):
    """(H, W) float32 pixels, and what the survey found of their whole plane.

    `observed` is NaN where pixels are missing. `values` is also NaN in padding, and has no hot
    pixels. They are one tensor if that changes nothing. `plateaus` marks saturation that lies at no
    one value.
    """

    observed: Tensor
    values: Tensor
    limits: Limits
    plateaus: NDArray[np.bool_] | None

    @classmethod
    def of(cls, pixels: NDArray[Any], box: Box, limits: Limits) -> Self:
        """From the raw `pixels` of `box`."""
        exact = as_float(pixels)
        values = observed = torch.from_numpy(exact.astype(np.float32))
        if (blank := find_blank(exact, box, limits)).any():
            values = values.masked_fill(torch.from_numpy(blank), torch.nan)
        # A power of two keeps squares in range, and changes no digit.
        scale = 2.0 ** math.frexp(max(abs(limits.lowest), abs(limits.highest)))[1]
        scaled = values[None] / scale
        if (tamed := without_hot_pixels(scaled)) is not scaled:
            values = tamed[0] * scale
        uneven = limits.ceiling == np.inf and limits.lowest < limits.highest
        return cls(
            observed, values, limits, find_plateaus(values.numpy(), limits) if uneven else None
        )

    def crop(self, rows: slice, columns: slice) -> "Prepared":
        observed = self.observed[rows, columns]
        values = observed if self.values is self.observed else self.values[rows, columns]
        plateaus = None if self.plateaus is None else self.plateaus[rows, columns]
        return Prepared(observed, values, self.limits, plateaus)

    def measured(self) -> NDArray[np.float32]:
        """The observed pixels, with NaN for those that measure no light: padding and hot pixels."""
        observed = self.observed.numpy()
        if self.values is self.observed:
            return observed
        return np.where(self.values.numpy() == observed, observed, np.nan)

    def saturated(self) -> NDArray[np.bool_]:
        clipped = self.observed.numpy() >= np.float32(self.limits.ceiling)
        return clipped if self.plateaus is None else clipped | self.plateaus
