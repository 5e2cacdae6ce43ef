"""An array over a reader that gives one frame at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_OPEN = 64  # files of one stack


@dataclass(frozen=True)
class Frames:
    """`read(index, rest)` gives `frame[rest]` for an index into the first `leading` axes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    leading: int
    read: Callable[[tuple[int, ...], tuple[Any, ...]], NDArray[Any]]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        chosen = [
            np.arange(n)[part] for n, part in zip(self.shape, key[: self.leading], strict=False)
        ]
        frames = [
            self.read(
                tuple(int(c.flat[i]) for c, i in zip(chosen, index, strict=True)),
                key[self.leading :],
            )
            for index in np.ndindex(*(c.size for c in chosen))
        ]
        outer = [c.size for c in chosen if c.ndim]
        return np.stack(frames).reshape(*outer, *frames[0].shape) if outer else frames[0]

    def transposed(self, order: Sequence[int]) -> "Frames":
        """With the axes in this order, as NumPy's `transpose` has them."""
        shape = tuple(self.shape[axis] for axis in order)
        return Frames(shape, self.dtype, 0, partial(_read_transposed, self, order))


def _read_transposed(
    frames: Frames, order: Sequence[int], _: tuple[int, ...], key: tuple[Any, ...]
) -> NDArray[Any]:
    kept = [axis for axis, part in zip(order, key, strict=True) if isinstance(part, slice)]
    part = frames[tuple(key[place] for place in np.argsort(order))]
    return part.transpose(np.argsort(np.argsort(kept)).tolist())


def _read_member(
    arrays: Sequence[Any], lengths: Sequence[int], index: tuple[int, ...], key: tuple[Any, ...]
) -> NDArray[Any]:
    member = arrays[int(np.ravel_multi_index(index, lengths)) if lengths else 0]
    try:
        return np.asarray(member[key])
    finally:
        if hasattr(member, "close") and len(arrays) > _MOST_OPEN:
            member.close()


def stacked(arrays: Sequence[Any], lengths: Sequence[int] | None = None) -> Frames:
    """Arrays that are alike, unread, along one new axis or along several of these `lengths`."""
    lengths = [len(arrays)] if lengths is None else lengths
    read = partial(_read_member, arrays, lengths)
    return Frames((*lengths, *arrays[0].shape), arrays[0].dtype, len(lengths), read)
