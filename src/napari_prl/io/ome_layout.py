"""Fitting any axes into OME's five. What does not fit becomes further series."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_prl.io.image import Colour, Image


@dataclass(frozen=True)
class OmeLayout:
    """`roles` has T, C, Z or "." (series) for each axis but Y and X; `lengths` their lengths."""

    roles: str
    lengths: tuple[int, ...]
    plane_shape: tuple[int, int]
    steps: dict[str, float]
    channel_names: tuple[str, ...]
    channel_colours: tuple[Colour, ...]
    origin: Mapping[str, float]

    @classmethod
    def of(cls, image: Image) -> Self:
        shape = image.pixels.shape
        others = [(a, n) for a, n in zip(image.axes, shape, strict=True) if a not in "YX"]
        roles = ["."] * len(others)
        # Colours become channels. Unknown axes become Z, as ImageJ takes them, and then T.
        for letters, wanted in (("T", "T"), ("C", "C"), ("Z", "Z"), ("SEΛ", "C"), ("QI", "ZTC")):
            for axis in reversed(range(len(others))):
                free = [role for role in wanted if role not in roles]
                if others[axis][0] in letters and free:
                    roles[axis] = free[0]
        count = others[roles.index("C")][1] if "C" in roles else 1
        names = image.channel_names if len(image.channel_names) == count else ()
        colours = image.channel_colours if len(image.channel_colours) == count else ()
        if ("S", 3) in others and "C" not in image.axes:
            names, colours = ("Red", "Green", "Blue"), ((255, 0, 0), (0, 255, 0), (0, 0, 255))
        plane_shape = shape[image.axes.index("Y")], shape[image.axes.index("X")]
        steps = {axis: step for axis, step in image.steps.items() if axis in image.axes}
        lengths = tuple(n for _, n in others)
        return cls("".join(roles), lengths, plane_shape, steps, names, colours, image.origin)

    @property
    def sizes(self) -> dict[str, int]:
        """The lengths of those of T, C and Z that the image has, in its order."""
        return {role: n for role, n in zip(self.roles, self.lengths, strict=True) if role != "."}

    @property
    def series_shape(self) -> tuple[int, ...]:
        return tuple(n for role, n in zip(self.roles, self.lengths, strict=True) if role == ".")

    @property
    def series(self) -> int:
        return math.prod(self.series_shape)

    def locate(self, plane: tuple[int, ...]) -> tuple[int, dict[str, int]]:
        """A plane's series, and its index along T, C and Z."""
        pairs = list(zip(self.roles, plane, strict=True))
        position = [index for role, index in pairs if role == "."]
        series = int(np.ravel_multi_index(position, self.series_shape)) if position else 0
        return series, {role: index for role, index in pairs if role != "."}
