"""Cutting a plane into tiles."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self


class Box(NamedTuple):
    """Rows top to bottom and columns left to right, without the ends."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: Sequence[int], crop: tuple[slice, slice] = (slice(None),) * 2) -> "Box":
        """A crop of the last two axes of `shape`."""
        (top, bottom, _), (left, right, _) = crop[0].indices(shape[-2]), crop[1].indices(shape[-1])
        return Box(top, left, bottom, right)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return max(0, self.bottom - self.top) * max(0, self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def inside(self, outer: Self) -> "Box":
        """This box in the coordinates of `outer`."""
        top, left = outer.top, outer.left
        return Box(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def scaled(self, factor: int) -> "Box":
        return Box(*(factor * edge for edge in self))

    def halved(self) -> "Box":
        """The least box at half the resolution that covers this one."""
        return Box(self.top // 2, self.left // 2, (self.bottom + 1) // 2, (self.right + 1) // 2)

    def __and__(self, other: Self) -> "Box":
        starts, ends = map(max, self[:2], other[:2]), map(min, self[2:], other[2:])
        return Box(*starts, *ends)

    def __or__(self, other: Self) -> "Box":
        starts, ends = map(min, self[:2], other[:2]), map(max, self[2:], other[2:])
        return Box(*starts, *ends)


def edges(length: int, side: int, multiple: int) -> list[int]:
    """The fewest cuts of at most `side`, at one spacing that is a multiple of `multiple`."""
    units = math.ceil(length / multiple)
    count = math.ceil(units / max(1, side // multiple))
    return [*range(0, length, math.ceil(units / count) * multiple), length]


def split(box: Box, side: int, multiple: int = 1) -> list[Box]:
    """Tiles that cover `box`, row by row."""
    rows, columns = (itertools.pairwise(edges(length, side, multiple)) for length in box.shape)
    return [
        Box(box.top + top, box.left + left, box.top + bottom, box.left + right)
        for (top, bottom), (left, right) in itertools.product(rows, columns)
    ]
