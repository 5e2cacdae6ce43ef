"""Intervals for weighted averages of pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl.measure.variance import Values
from napari_prl.model.posterior import ramps


@dataclass(frozen=True)
class Averages:
    """The posteriors of N averages. Each array is (N,), but `pixel_slopes` is (N, SEGMENTS).

    `sd` is the average's own. `pixel_sd` and `pixel_slopes` are averages of its pixels'.
    """

    mean: Values
    sd: Values
    pixel_sd: Values
    pixel_slopes: Values
    saturated: NDArray[np.bool_]
    floor: float

    def offsets(self, score: float) -> Values:
        """The quantile at a normal score, minus the mean.

        An average of n independent pixels has 1 / sqrt(n) of their skew, and of their SD. So
        the ratio of the SDs says how much of the pixels' shape to keep; the rest is normal.
        For one pixel this is that pixel's own quantile.
        """
        pixels = self.pixel_slopes @ ramps(torch.tensor([score], dtype=torch.float32))[0].numpy()
        kept = np.minimum(self.sd / np.maximum(self.pixel_sd, 1e-300), 1)
        return kept**2 * pixels + (1 - kept) * self.sd * score

    def bounds(self, score: float, stretch: float = 1) -> tuple[Values, Values]:
        """Lower and upper bounds. Whatever holds a saturated pixel has no upper one."""
        lower, upper = (
            np.maximum(self.mean + stretch * self.offsets(side), self.floor)
            for side in (-score, score)
        )
        return lower, np.where(self.saturated, np.inf, upper)
