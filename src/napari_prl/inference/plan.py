"""Which planes, and which box of them, each tile needs. Every route to a result asks this."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_prl.inference.axes import Layout, Plane
from napari_prl.model.generator import Generator
from napari_prl.model.tiles import Box, split

ContextLike = int | str | None
WINDOW_BYTES = 1280 * 2**20  # for the planes of one window, ready for the network
WHOLE_READ_PIXELS = 4096**2  # a larger plane is read in bands
_UNNAMED = "QI"
_FEWEST_UNNAMED_PLANES = 6  # a shorter axis of unknown meaning is likely to hold channels


def context_axis(layout: Layout, context: ContextLike = "auto") -> int | None:
    """The axis along which planes serve each other as context, if there is one."""
    if context is None:
        return None
    long = [axis for axis in layout.others if layout.shape[axis] > 1]
    if isinstance(context, str) and context == "auto":
        named = [axis for letter in "TZ" for axis in long if layout.axes[axis] == letter]
        unnamed = [axis for axis in long if layout.axes[axis] in _UNNAMED]
        unnamed = [axis for axis in unnamed if layout.shape[axis] >= _FEWEST_UNNAMED_PLANES]
        return named[0] if named else max(unnamed, key=layout.shape.__getitem__, default=None)
    axis = layout.axis(context, "context")
    if layout.axes[axis] not in "TZ" + _UNNAMED:
        raise ValueError(
            f"context is {context!r}, and along axis {layout.axes[axis]} lie channels, colours or "
            "positions, which are never mixed. Expected time or depth; if that is what it holds, "
            "give axes with a T or Z there."
        )
    return axis if axis in long else None


def channel_axis(layout: Layout) -> int | None:
    """C, else colour, else the one unnamed axis that is too short to be a stack."""
    unnamed = [axis for axis in layout.others if layout.axes[axis] in _UNNAMED]
    short = [axis for axis in unnamed if 1 < layout.shape[axis] < _FEWEST_UNNAMED_PLANES]
    named = [layout.axes.index(letter) for letter in "CS" if letter in layout.axes]
    return next(iter(named or short[: len(short) == 1]), None)


def window_of(layout: Layout, context: int | None, reach: int, plane: Plane) -> dict[int, Plane]:
    """The planes that a plane needs, by their offset from it: itself, then the nearest."""
    if context is None:
        return {0: plane}
    place = layout.others.index(context)
    return {
        offset: layout.moved(plane, context, plane[place] + offset)
        for offset in sorted(range(-reach, reach + 1), key=abs)
        if 0 <= plane[place] + offset < layout.shape[context]
    }


@dataclass(frozen=True)
class Plan:
    """An image's tiles, the `margin` that each sees around it, and the axis of its context.

    `reach` is how many planes are used on each side, along that axis.
    """

    layout: Layout
    context: int | None
    side: int
    margin: int
    multiple: int
    reach: int = 0

    @classmethod
    def of(cls, layout: Layout, network: Generator, side: int, context: ContextLike) -> Self:
        axis = context_axis(layout, context)
        if axis is not None and network.context_margin is not None:
            margin, reach = network.context_margin, network.context_reach
            return cls(layout, axis, side, margin, network.multiple, reach)
        if axis is not None and context != "auto":
            raise ValueError(
                f"context is {context!r}, but this model takes one plane at a time. Use the "
                "default model or one fine-tuned from it, or leave context at auto."
            )
        return cls(layout, None, side, network.margin, network.multiple)

    @property
    def context_name(self) -> int | str | None:
        """The context as `run` takes it: the axis's letter, or its number if others share that."""
        if self.context is None:
            return None
        letter = self.layout.axes[self.context]
        return letter if self.layout.axes.count(letter) == 1 else self.context

    @cached_property
    def bounds(self) -> Box:
        return Box(0, 0, *self.layout.plane_shape)

    @cached_property
    def tiles(self) -> list[Box]:
        return self.cut(self.bounds, self.side)

    @property
    def tile_count(self) -> int:
        return len(self.tiles) * math.prod(self.layout.stack_shape)

    def cut(self, core: Box, side: int) -> list[Box]:
        """Tiles of at most `side` that cover `core`."""
        return split(core, side, self.multiple)

    def touching(self, box: Box) -> list[Box]:
        return [tile for tile in self.tiles if (tile & box).area]

    def box(self, tile: Box) -> Box:
        """The pixels that a tile needs, of its own plane and of each in its window."""
        return tile.grown(self.margin) & self.bounds

    def window(self, plane: Plane) -> dict[int, Plane]:
        return window_of(self.layout, self.context, self.reach, plane)

    def _runs(self) -> Iterator[list[Plane]]:
        """The planes, in runs that share no context."""
        if self.context is None:
            yield from ([plane] for plane in self.layout.planes())
            return
        for rest in np.ndindex(self.layout.without(self.context).stack_shape):
            yield self.layout.along(self.context, rest)

    def planes(self) -> Iterator[Plane]:
        """Every plane, in an order in which the window slides."""
        return itertools.chain.from_iterable(self._runs())

    @cached_property
    def holds_whole_planes(self) -> bool:
        """Whether a window of whole planes fits in memory, so that each is read only once."""
        held = (
            1 if self.context is None else min(2 * self.reach + 2, self.layout.shape[self.context])
        )
        needed = 4 * held * sum(self.box(tile).area for tile in self.tiles)
        return self.bounds.area <= WHOLE_READ_PIXELS and (held == 1 or needed <= WINDOW_BYTES)

    def steps(
        self, planes: Iterable[Plane] | None, tiles: Sequence[Box]
    ) -> Iterator[tuple[Plane, Box]]:
        """`tiles` of `planes`, plane after plane.

        Given no planes, all come, in the order that needs least memory and reading: where planes
        are too large to hold a window of them, one tile slides along the stack at a time.
        """
        if planes is not None or self.holds_whole_planes:
            order = self.planes() if planes is None else planes
            return ((plane, tile) for plane in order for tile in tiles)
        return ((plane, tile) for run in self._runs() for tile in tiles for plane in run)
