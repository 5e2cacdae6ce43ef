"""Which axes of an array make its planes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Plane = tuple[int, ...]  # an index for each axis but Y and X
PlaneLike = int | Sequence[int] | None


_MOST_CHANNELS = 12


def relative(plane: Plane, corner: Plane) -> Plane:
    """A plane's index within a block of planes that starts at `corner`."""
    return tuple(index - start for index, start in zip(plane, corner, strict=True))


def loaded(part: Any) -> NDArray[Any]:
    """In memory, with any mask, which dask's conversion to NumPy would drop.

    dask's global callbacks are left out: napari's cache is one, and two threads at once break it.
    """
    return np.asanyarray(part.compute(callbacks=()) if hasattr(part, "compute") else part)


def check_pixels(array: Any, name: str = "The image") -> None:
    """Refuse an array that cannot be an image, without reading it."""
    dtype = np.dtype(array.dtype)
    if dtype.kind not in "iuf":
        kind, remedy = {
            "b": ("boolean", "Pass the intensities, not a mask."),
            "c": ("complex", "Pass np.abs(image) or its real part."),
        }.get(dtype.kind, (str(dtype), "Convert it with image.astype('float32')."))
        raise TypeError(f"{name} holds {kind} values; expected integers or floats. {remedy}")
    if any(math.isnan(length) for length in array.shape):
        raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() first.")
    if len(array.shape) < 2:
        raise ValueError(
            f"{name} is {len(array.shape)}-D, with shape {array.shape}; expected at least two "
            "dimensions, Y and X. For a single line of pixels pass image[None]."
        )
    if 0 in array.shape:
        raise ValueError(f"{name} is empty, with shape {array.shape}; check how it was cropped.")


@dataclass(frozen=True)
class Layout:
    """An array's shape, and a letter for each axis. Q is an axis of unknown meaning."""

    shape: tuple[int, ...]
    axes: str

    @classmethod
    def of(cls, shape: Sequence[int], axes: str | None = None) -> Self:
        """Without `axes`, Y and X come last, or before 3 or 4 colours or a few channels."""
        shape = tuple(map(int, shape))
        if axes is None:
            axes = "YX"
            if len(shape) > 2 and shape[-1] in (3, 4):
                axes = "YXS"
            elif (
                len(shape) > 2
                and shape[-1] <= _MOST_CHANNELS
                and min(shape[-3:-1]) >= 4 * max(4, shape[-1])
            ):
                axes = "YXC"
            return cls(shape, axes.rjust(len(shape), "Q"))
        letters = "".join(axes).upper()
        if len(letters) != len(shape) or letters.count("Y") != 1 or letters.count("X") != 1:
            raise ValueError(
                f"axes is {axes!r} for an image of shape {shape}; expected {len(shape)} letters "
                f"with one Y and one X, such as {'QQQTCZYX'[-len(shape) :]!r}."
            )
        return cls(shape, letters)

    @property
    def yx(self) -> tuple[int, int]:
        return self.axes.index("Y"), self.axes.index("X")

    @property
    def others(self) -> tuple[int, ...]:
        """The axes that a `Plane` indexes."""
        return tuple(axis for axis, letter in enumerate(self.axes) if letter not in "YX")

    @property
    def plane_shape(self) -> tuple[int, int]:
        y, x = self.yx
        return self.shape[y], self.shape[x]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.others)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def planes(self) -> Iterator[Plane]:
        return np.ndindex(self.stack_shape)

    def read(
        self, array: Any, plane: Plane, rows: slice = slice(None), columns: slice = slice(None)
    ) -> NDArray[Any]:
        """Part of one plane of any indexable array, as (Y, X) in memory."""
        position, window = iter(plane), {"Y": rows, "X": columns}
        part = loaded(array[tuple(window.get(letter) or next(position) for letter in self.axes)])
        return part.T if self.yx[0] > self.yx[1] else part

    def blank_maps(self, names: Sequence[str], samples: int = 0) -> dict[str, NDArray[np.float32]]:
        """NaN in this shape for each name, and under "samples" for that many, if any."""
        shapes = dict.fromkeys(names, self.shape)
        shapes |= {"samples": (samples, *self.shape)} if samples else {}
        return {name: np.full(shape, np.nan, np.float32) for name, shape in shapes.items()}

    def planar(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view with Y and X last. The array may have extra axes in front."""
        return np.moveaxis(array, [axis - len(self.axes) for axis in self.yx], (-2, -1))

    def plane(self, plane: int | Sequence[int] | None) -> Plane:
        """Check a user's choice of plane. None will do where there is only one."""
        stack = self.stack_shape
        if plane is None and math.prod(stack) == 1:
            return (0,) * len(stack)
        index = np.atleast_1d(() if plane is None else plane)
        if len(index) != len(stack) or not all(
            float(i).is_integer() and -n <= i < n for i, n in zip(index, stack, strict=True)
        ):
            raise ValueError(
                f"plane is {plane!r}, but the image's axes other than Y and X have lengths "
                f"{stack}. Give one index for each, such as plane={(0,) * len(stack)}."
            )
        return tuple(int(i) % n for i, n in zip(index, stack, strict=True))

    def axis(self, name: int | str, argument: str) -> int:
        """Check a user's choice of an axis other than Y and X, by its letter or number."""
        names: dict[int | str, int] = {self.axes[other]: other for other in self.others}
        names |= {
            number: other for other in self.others for number in (other, other - len(self.axes))
        }
        key = name.upper() if isinstance(name, str) else name
        if isinstance(name, bool) or not isinstance(name, str | Integral) or key not in names:
            raise ValueError(
                f"{argument} is {name!r}, but the image's axes are {self.axes}; expected the "
                "number or the letter of one that is not Y or X."
            )
        return names[key]

    def without(self, axis: int) -> "Layout":
        shape, axes = self.shape, self.axes
        return Layout(shape[:axis] + shape[axis + 1 :], axes[:axis] + axes[axis + 1 :])

    def holding(self, planes: Sequence[Plane] | None) -> "Layout":
        """The layout of only a block of `planes`, which keeps every axis. None stands for all."""
        shape = list(self.shape)
        for axis, indices in zip(self.others, np.transpose(planes or []), strict=False):
            shape[axis] = int(np.ptp(indices)) + 1
        return Layout(tuple(shape), self.axes)

    def moved(self, plane: Plane, axis: int, index: int) -> Plane:
        """The plane that lies at `index` along `axis`, and is otherwise the same."""
        place = self.others.index(axis)
        return (*plane[:place], index, *plane[place + 1 :])

    def along(self, axis: int | str, plane: int | Sequence[int] | None) -> list[Plane]:
        """Every plane along one axis. `plane` indexes the axes that remain."""
        found = self.axis(axis, "along")
        rest, place = self.without(found).plane(plane), self.others.index(found)
        return [(*rest[:place], index, *rest[place:]) for index in range(self.shape[found])]
