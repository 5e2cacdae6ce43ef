"""An image's finest checkerboard detail, where the optics leave next to nothing of a specimen."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special


def _taps(order: int) -> NDArray[np.float64]:
    taps = special.binom(order, np.arange(order + 1)) * (-1) ** np.arange(order + 1)
    return taps / np.linalg.norm(taps)


def _filtered(plane: NDArray[Any], taps: NDArray[np.float64]) -> NDArray[Any]:
    for axis in (0, 1):
        plane = ndimage.correlate1d(plane, taps, axis, mode="constant", cval=np.nan)
    return plane


def finest(plane: NDArray[Any], order: int) -> NDArray[Any]:
    """Repeated differences along both axes, which keep white noise's variance. NaN spreads."""
    return _filtered(plane, _taps(order))


def level_of_finest(plane: NDArray[Any], order: int) -> NDArray[Any]:
    """The brightness whose noise each value of `finest` holds."""
    return _filtered(plane, _taps(order) ** 2)
