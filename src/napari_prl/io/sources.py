"""From whatever a user passes as an image to `Image`s."""

import math
import os
import re
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout, check_pixels
from napari_prl.io.frames import stacked
from napari_prl.io.image import Image
from napari_prl.io.read import FileArray, open_stack, provenance_of, read_images, stem
from napari_prl.io.stamps import require_unchanged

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


@dataclass(frozen=True)
class Overrides:
    """What a user knows better than the file: axes, and steps in micrometres and seconds."""

    axes: str | None = None
    pixel_size: float | None = None
    z_step: float | None = None
    time_step: float | None = None

    def __post_init__(self) -> None:
        for name in ("pixel_size", "z_step", "time_step"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                unit = "seconds" if name == "time_step" else "micrometres"
                raise ValueError(f"{name} is {value!r}; expected a positive number of {unit}.")

    def applied(self, image: Image) -> Image:
        check_pixels(image.pixels, str(image.files[0]) if image.files else "The image")
        axes = Layout.of(image.pixels.shape, self.axes or image.axes or None).axes
        for letter, step in (("T", self.time_step), ("Z", self.z_step)):
            if step and letter not in axes and not self.axes:  # the step says what a plain stack is
                axes = re.sub("[QI]", letter, axes, count=1)
        given = {"Y": self.pixel_size, "X": self.pixel_size, "Z": self.z_step, "T": self.time_step}
        steps = {**image.steps, **{letter: float(step) for letter, step in given.items() if step}}
        if self.time_step and "T" not in axes and any(letter not in "CSYX" for letter in axes):
            raise ValueError(
                f"A time step is given, but the axes of {image.name} are {axes}. Say which is "
                f"time, as in {re.sub('[^CSYX]', 'T', axes, count=1)!r}."
            )
        image = replace(image, axes=axes, steps={a: s for a, s in steps.items() if a in axes})
        if len(image.channel_names) != dict(zip(axes, image.pixels.shape, strict=True)).get("C", 1):
            image = replace(image, channel_names=())
        return image


def homes(array: Any) -> tuple[Path, ...]:
    """Where the pixels of a memory map, a zarr or HDF5 array, or a dask array of those, lie."""
    if is_dask(array):
        layers = (layer for layer in array.dask.layers.values() if layer.is_materialized())
        held = (value for layer in layers if len(layer) == 1 for value in layer.values())
        return tuple(home for value in held for home in homes(getattr(value, "value", value)))
    if isinstance(array, FileArray):
        return (array.path,)
    home = getattr(array, "filename", None) or getattr(getattr(array, "file", 0), "filename", None)
    store = getattr(array, "store", None)  # zarr's own has a root, and fsspec's a path
    home = home or getattr(store, "root", None) or getattr(store, "path", None)
    return (Path(home).absolute(),) if isinstance(home, str | os.PathLike) else ()


def as_images(source: Any, axes: str | Overrides | None = None) -> list[Image]:
    """The series of a file, or the one image of an array, checked but not read."""
    overrides = axes if isinstance(axes, Overrides) else Overrides(axes)
    if isinstance(source, str | os.PathLike):
        images = read_images(source)
    elif (
        isinstance(source, list)
        and source
        and all(isinstance(s, str | os.PathLike) for s in source)
    ):
        paths = [Path(path).expanduser().absolute() for path in source]
        images = open_stack(paths[0].parent.name, paths)
    elif isinstance(source, Image):
        images = [source]
    else:
        named = None
        if hasattr(source, "dims") and hasattr(source, "coords"):  # xarray
            named, source = axes_from_names(source.dims), source.data
        elif hasattr(source, "detach"):  # torch
            source = source.detach().cpu().numpy()
        elif not hasattr(source, "dtype") or isinstance(source, np.matrix):
            source = np.asarray(source)
        images = [Image(source, named or "", files=homes(source))]
    return list(map(overrides.applied, images))


def refuse_result(image: Image) -> None:
    """A result has no noise left, so its intervals would be far too narrow."""
    files = () if image.stamp else image.files  # of an array, which may lie deep in a Zarr store
    stores = (folder for file in files for folder in file.parents if folder.suffix == ".zarr")
    store = next(filter(provenance_of, (*files, *stores)), None)
    if image.provenance or store:
        name = store or (image.files[0] if image.files else image.name)
        raise ValueError(
            f"{name} is a result of napari-prl, and denoising it again would give intervals that "
            "are far too narrow. Open it with napari_prl.open_result, or give the raw image."
        )


def copy_of(image: Image) -> NDArray[Any]:
    """All its pixels, in memory of their own."""
    pixels = image.pixels[(slice(None),) * len(image.axes)]
    require_unchanged(image.stamp, image.files)
    return pixels.copy() if np.ma.isMaskedArray(pixels) else np.array(pixels)


def close_files(*images: Image | None) -> None:
    """Close the images' files until their next read, as a process may hold only so many."""
    for image in images:
        if image is not None and isinstance(image.pixels, FileArray):
            image.pixels.close()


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
    name = stem(first.files[0]) if first.files else first.name
    return replace(first, pixels=stacked(arrays), axes="R" + first.axes, name=name, series=None)
