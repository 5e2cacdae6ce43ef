"""An array over a reader that gives one frame at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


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

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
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
        return np.stack(frames).reshape(*outer, *frames[0].shape)
