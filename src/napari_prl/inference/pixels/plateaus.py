"""Finding saturation that a dark-frame or flat-field correction has made uneven."""

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.pixels.survey import Limits

_BLOCK = 4
_BEND = np.array([[1, -2, 1, 0], [0, 1, -2, 1]], np.float32)
_QUIET = 0.2  # of the noise power of the dim parts
_LEAST_SHARE = 0.05  # of the bright parts; far fewer are that quiet by chance


def _roughness(blocks: NDArray[np.float32]) -> NDArray[np.float32]:
    """The power of the finest detail of (N, 4, 4) blocks."""
    return np.square(blocks.reshape(len(blocks), -1) @ np.kron(_BEND, _BEND).T).mean(1)


def _in_squares(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """The mean over each 2 x 2 blocks."""
    return (values[1:, 1:] + values[:-1, 1:] + values[1:, :-1] + values[:-1, :-1]) / 4


def find_plateaus(values: NDArray[np.float32], limits: Limits) -> NDArray[np.bool_] | None:
    """Bright areas that are quieter than the background, as no measurement of light can be."""
    rows, columns = (length // _BLOCK for length in values.shape)
    whole = values[: rows * _BLOCK, : columns * _BLOCK]
    half = (limits.lowest + limits.highest) / 2
    bright = whole[1::_BLOCK, 1::_BLOCK] > half
    if min(rows, columns) < 4 or np.count_nonzero(_in_squares(bright.astype("f4")) == 1) < 4:
        return None
    blocks = whole.reshape(rows, _BLOCK, columns, _BLOCK).swapaxes(1, 2)
    span = np.float32(limits.highest - limits.lowest)
    dim = (
        _roughness(blocks[::2, ::2][~bright[::2, ::2]].reshape(-1, _BLOCK, _BLOCK) / span)
        if not bright[::2, ::2].all()
        else np.empty(0)
    )
    if len(dim := dim[np.isfinite(dim)]) < 16:
        return None
    roughness = np.full(bright.shape, np.inf, np.float32)
    roughness[bright] = _roughness(blocks[bright] / span)
    squares = _in_squares(roughness)
    quiet = squares < _QUIET * np.median(dim)
    if np.count_nonzero(quiet) < max(4, _LEAST_SHARE * np.isfinite(squares).sum()):
        return None
    from scipy import ndimage  # which takes most of a second to load, and is seldom needed

    # A plateau's rim is not quiet, so it is found by being about as high as the plateau beside it.
    level = np.full(values.shape, np.inf, np.float32)
    corners = tuple(_BLOCK * (index + 1) for index in quiet.nonzero())
    level[corners] = values[corners]
    return values >= ndimage.minimum_filter(level, 6 * _BLOCK + 1) - 0.02 * span
