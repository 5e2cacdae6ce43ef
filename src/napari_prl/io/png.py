"""PNG, at its full bit depth."""

import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import PngImagePlugin

from napari_prl.io.frames import Frames
from napari_prl.io.image import Image, check_claim

_PALETTE = 3
_CHANNELS = {0: 1, 4: 1, 2: 3, 6: 3, _PALETTE: 3}  # by colour type; alpha is no intensity


def _is_lookup_table(path: Path) -> bool:
    """A palette that runs from dark to bright, or back, only colours the intensities."""
    with PngImagePlugin.PngImageFile(path) as file:
        brightness = np.reshape(file.getpalette() or [], (-1, 3)).sum(1)
    steps = np.diff(brightness)
    return len(brightness) == 256 and abs(steps.sum()) > 0.5 * abs(steps).sum()


def read_png(path: Path, stack: ExitStack) -> list[Image]:
    with path.open("rb") as file:
        header = file.read(26)
    if not header.startswith(b"\x89PNG"):
        raise ValueError(f"it is not a PNG file; it starts with {header[:4]!r}")
    width, height, depth, kind = struct.unpack(">IIBB", header[16:])
    check_claim((height, width), "YX", height * width * _CHANNELS[kind] * max(1, depth // 8))
    indexed = kind == _PALETTE and _is_lookup_table(path)
    shape = (height, width) if indexed or _CHANNELS[kind] == 1 else (height, width, 3)
    decoded: list[NDArray[Any]] = []
    stack.callback(decoded.clear)

    def read(_: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
        if not decoded and indexed:
            with PngImagePlugin.PngImageFile(path) as file:
                decoded.append(np.asarray(file))
        elif not decoded:
            pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
            decoded.append(pixels[..., : _CHANNELS[kind]].reshape(shape))
        return decoded[0][key]

    return [
        Image(Frames(shape, np.dtype("u2" if depth > 8 else "u1"), 0, read), "YXS"[: len(shape)])
    ]
