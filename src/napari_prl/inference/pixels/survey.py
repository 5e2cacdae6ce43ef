"""What a whole plane says about its detector: a floor, saturation, and an empty border.

Tiles are surveyed one by one and the surveys are combined, so the answer does not depend on
the tiling.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.model.tiles import Box

_FULL_SCALES = frozenset(2.0**bits - 1 for bits in (8, 10, 12, 14, 15, 16))


def as_float(pixels: NDArray[Any]) -> NDArray[np.float64]:
    """A float64 copy, with NaN for masked and infinite pixels."""
    values = np.array(pixels, np.float64, order="C")
    if pixels.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    if np.ma.isMaskedArray(pixels):
        values[np.ma.getmaskarray(pixels)] = np.nan
    return values


@dataclass(frozen=True)
class Limits:
    """`floor` and `ceiling` are values at which pixels pile up, or infinite if none do.

    Outside `content` lie whole rows and columns at the floor, as registration leaves them.
    Planes of one image have the same `digest` if they have the same pixels.
    """

    floor: float
    ceiling: float
    content: Box
    digest: int
    lowest: float
    highest: float


@dataclass(frozen=True)
class Survey:
    """One tile's lowest value, where it occurs, and how often its two highest values do."""

    box: Box
    low: float
    low_in_rows: NDArray[np.int32]
    low_in_columns: NDArray[np.int32]
    highest: dict[float, int]
    eight_bit: bool
    digest: int


def survey(pixels: NDArray[Any], box: Box) -> Survey:
    """Survey the (Y, X) pixels of one tile."""
    plain = pixels.dtype.kind in "iu" and not np.ma.isMaskedArray(pixels)  # nothing is missing
    values = (
        np.array(pixels, pixels.dtype.newbyteorder("="), order="C") if plain else as_float(pixels)
    )
    low = np.fmin.reduce(values, None) if plain else np.fmin.reduce(values, None, initial=np.inf)
    at_low, highest, digest = (values == low).view(np.uint8), dict[float, int](), zlib.crc32(values)
    for _ in range(2):
        high = np.fmax.reduce(values, None, initial=low if plain else -np.inf)
        if high > low:
            at_high = values == high
            highest[float(high)] = int(np.count_nonzero(at_high))
            values[at_high] = low
        elif high == low:
            highest[float(high)] = int(np.count_nonzero(at_low))
    rows, columns = (at_low.sum(axis, np.int32) for axis in (1, 0))
    return Survey(box, float(low), rows, columns, highest, pixels.dtype.itemsize == 1, digest)


def _first_line(filled: NDArray[np.intp]) -> int:
    """Where the content starts, given how many pixels of each line lie above the floor.

    A dark field also has empty lines, but there the next lines are nearly empty too.
    """
    first = int(np.argmax(filled > 0))
    return first if filled[first : first + 4].min() >= 12 else 0


def combine(surveys: Iterable[Survey], shape: tuple[int, int]) -> Limits:
    """The limits of a plane, from the surveys of tiles that cover it."""
    surveys, (height, width) = list(surveys), shape
    low = min(tile.low for tile in surveys)
    rows, columns = np.full(height, width), np.full(width, height)
    counts, digest = Counter[float](), hash(tuple(tile.digest for tile in surveys))
    for tile in surveys:
        counts.update(tile.highest)
        if tile.low == low:
            rows[tile.box.slices[0]] -= tile.low_in_rows
            columns[tile.box.slices[1]] -= tile.low_in_columns
    high, below = sorted([*counts, -math.inf, -math.inf], reverse=True)[:2]
    if not high > low:
        return Limits(-math.inf, math.inf, Box(0, 0, 0, 0), digest, low, high)

    # In deeper data that is dim, the one brightest pixel is 255 by chance in many a frame.
    chance = high == 255 and counts[high] == 1 and not surveys[0].eight_bit
    # A histogram thins out toward its top, unless the top is the detector's.
    clipped = (high in _FULL_SCALES and not chance) or counts[high] >= 2 * counts[below] + 8
    piled = height * width - rows.sum() >= max(4, 0.001 * height * width)
    top, left, bottom, right = map(_first_line, (rows, columns, rows[::-1], columns[::-1]))
    content = Box(top, left, height - bottom, width - right) if piled else Box(0, 0, *shape)
    floor, ceiling = low if piled else -math.inf, high if clipped else math.inf
    return Limits(floor, ceiling, content, digest, low, high)
