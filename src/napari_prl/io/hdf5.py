"""HDF5: Imaris files, and the image datasets of any other."""

import math
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout
from napari_prl.io.frames import Frames
from napari_prl.io.image import Described, Image, Stated, check_claim, optional_reader

_SMALLEST_SIDE = 16  # smaller datasets are tables, not images


def _text(node: Any, name: str, default: str = "") -> str:
    """Imaris stores every attribute as an array of single characters."""
    if node is None or name not in node.attrs:
        return default
    value = node.attrs[name]
    return (
        value if isinstance(value, str) else np.asarray(value).tobytes().decode("utf-8", "replace")
    )


def _imaris_stack(
    level: Any, shape: tuple[int, ...], index: tuple[int, ...], key: tuple[Any, ...]
) -> NDArray[Any]:
    """Its datasets are padded to whole chunks."""
    data = level[f"TimePoint {index[0]}/Channel {index[1]}/Data"]
    within = (range(length)[part] for length, part in zip(shape, key, strict=True))
    return data[
        tuple(slice(r.start, r.stop, r.step) if isinstance(r, range) else r for r in within)
    ]


def _imaris(file: Any) -> Image:
    level, info = file["DataSet/ResolutionLevel 0"], file["DataSetInfo"]
    first, frames, channels = level["TimePoint 0/Channel 0"], len(level), len(level["TimePoint 0"])
    shape = tuple(int(_text(first, f"ImageSize{axis}")) for axis in "ZYX")
    stated: Stated = {}
    for number, (axis, length) in enumerate(zip("XYZ", reversed(shape), strict=True)):
        low, high = (
            float(_text(info["Image"], f"Ext{end}{number}", "0")) for end in ("Min", "Max")
        )
        stated[axis] = (high - low) / length, _text(info["Image"], "Unit", "um")
    stamps = [_text(info.get("TimeInfo"), f"TimePoint{number}") for number in (1, frames)]
    if frames > 1 and all(stamps):
        start, end = map(datetime.fromisoformat, stamps)
        stated["T"] = (end - start).total_seconds() / (frames - 1), "s"
    notes = [info.get(f"Channel {number}") for number in range(channels)]
    colours = [
        tuple(round(255 * float(part)) for part in _text(note, "Color", "1 1 1").split())
        for note in notes
    ]
    full = (frames, channels, *shape)
    check_claim(full, "TCZYX", math.prod(first["Data"].chunks or ()) * first["Data"].dtype.itemsize)
    pixels = Frames(full, first["Data"].dtype, 2, partial(_imaris_stack, level, shape))
    return Described(stated, [_text(note, "Name") for note in notes], colours).squeezed(
        pixels, "TCZYX"
    )


def _dataset(name: str, data: Any) -> Image:
    """With the axes of its dimension labels, and the sizes that Fiji's HDF5 plugin writes."""
    labels = "".join(dimension.label.upper() for dimension in data.dims)
    named = len(labels) == data.ndim and labels.count("Y") == labels.count("X") == 1
    axes = Layout.of(data.shape, labels if named else None).axes
    check_claim(data.shape, axes, math.prod(data.chunks or ()) * data.dtype.itemsize)
    sizes = zip("XYZ", reversed(np.ravel(data.attrs.get("element_size_um", []))), strict=False)
    stated = {axis: (size, "um") for axis, size in sizes}
    return replace(Described(stated).image(data, axes), name=name)


def read_hdf5(path: Path, stack: ExitStack) -> list[Image]:
    h5py = optional_reader("h5py", path)
    file = stack.enter_context(h5py.File(path, "r"))
    if "DataSet/ResolutionLevel 0" in file:
        return [_imaris(file)]
    images = []

    def visit(name: str, node: Any) -> None:
        numeric = isinstance(node, h5py.Dataset) and node.dtype.kind in "iuf"
        if numeric and sum(length >= _SMALLEST_SIDE for length in node.shape or ()) >= 2:
            images.append(_dataset(name, node))

    file.visititems(visit)
    return images
