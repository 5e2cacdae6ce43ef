"""From whatever a user passes as an image to `Image`s."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.inference.axes import Layout, check_pixels
from napari_prl.io.frames import Frames
from napari_prl.io.image import Image
from napari_prl.io.read import FileArray, read_images

_LETTERS = {"time": "T", "channel": "C", "row": "Y", "col": "X", "column": "X"}


def is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def in_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray) and not isinstance(array, np.memmap)


def axes_from_names(names: Any) -> str | None:
    """Letters for named axes, as xarray and napari have them, if they include Y and X."""
    lowered = [str(name).lower() for name in names]
    axes = "".join(_LETTERS.get(n, n.upper() if n in set("tczyxs") else "Q") for n in lowered)
    return axes if axes.count("Y") == axes.count("X") == 1 else None


def as_images(source: Any, axes: str | None = None) -> list[Image]:
    """The series of a file, or the one image of an array, checked but not read."""
    if isinstance(source, str | os.PathLike):
        images = read_images(source)
    elif isinstance(source, Image):
        images = [source]
    else:
        if hasattr(source, "dims") and hasattr(source, "coords"):  # xarray
            axes, source = axes or axes_from_names(source.dims), source.data
        elif hasattr(source, "detach"):  # torch
            source = source.detach().cpu().numpy()
        elif not hasattr(source, "dtype") or isinstance(source, np.matrix):
            source = np.asarray(source)
        # Where a memory map or a zarr array is stored, so that saving cannot replace it.
        home = getattr(source, "filename", None) or getattr(
            getattr(source, "store", 0), "root", None
        )
        images = [Image(source, "", files=(Path(home),) if home else ())]
    for image in images:
        check_pixels(image.pixels, str(image.files[0]) if image.files else "The image")
    return [
        replace(image, axes=Layout.of(image.pixels.shape, axes or image.axes or None).axes)
        for image in images
    ]


def close_files(*images: Image | None) -> None:
    """Close the images' files until their next read, as a process may hold only so many."""
    for image in images:
        if image is not None and isinstance(image.pixels, FileArray):
            image.pixels.close()


def _read_series(arrays: list[Any], index: tuple[int, ...], key: tuple[Any, ...]) -> Any:
    return arrays[index[0]][key]


def one_image(images: list[Image], series: int | None) -> Image:
    """The chosen series, or else all of them along a new first axis, R."""
    first, arrays = images[0], [image.pixels for image in images]
    if series is None and len(images) == 1:
        return first
    if series is not None and series in range(len(images)):
        return images[series]
    kinds = [(i.axes, i.pixels.shape, i.pixels.dtype, i.steps, i.channel_names) for i in images]
    if series is not None or any(kind != kinds[0] for kind in kinds):
        found = "; ".join(f"{n}: {axes} {shape}" for n, (axes, shape, *_) in enumerate(kinds))
        raise ValueError(
            f"series is {series}, and {first.files[0] if first.files else 'the image'} has these "
            f"series: {found}. Choose one with series=, or denoise all with `napari-prl denoise`."
        )
    shape = (len(images), *first.pixels.shape)
    stacked = Frames(shape, first.pixels.dtype, 1, partial(_read_series, arrays))
    return replace(
        first, pixels=stacked, axes="R" + first.axes, name=first.name.removesuffix("_s0")
    )
