"""Opening microscopy files in napari, with their axes, scale and channels."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil
from napari.utils.notifications import show_warning

from napari_prl.io.image import Image
from napari_prl.io.read import is_zarr, notices_of, open_images, stem
from napari_prl.io.sources import close_files
from napari_prl.widgets.common.layer_images import KEY, PART
from napari_prl.widgets.common.values import COLORMAPS, fitted_contrast

LayerData = tuple[Any, dict[str, Any], str]
_WHOLE_BYTES = 2**30
_COLORMAPS = ("green", "magenta", "cyan", "yellow", "red", "blue")  # one for each that is split


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari offers every folder, whatever the manifest's patterns say."""
    if not isinstance(path, str) or (Path(path).is_dir() and not is_zarr(Path(path))):
        return None
    return read_layers


def _pixels(image: Image, whole: bool) -> Any:
    if whole:
        pixels = np.asarray(image.pixels)
        close_files(image)
        return pixels
    chunks = [4096 if axis in "YXS" else 1 for axis in image.axes]
    return da.from_array(
        image.pixels, chunks, name=False, meta=np.empty(0, image.pixels.dtype), fancy=False
    )


def _channels(image: Image, pixels: Any) -> Iterator[tuple[Any, str, str, dict[str, Any]]]:
    """Each channel's pixels, axes, name and look. Many channels stay an axis."""
    series, axis = image.series or 0, image.axes.find("C")
    if axis < 0 or "S" in image.axes or not 1 < pixels.shape[axis] <= len(_COLORMAPS):
        yield pixels, image.axes, "", {"metadata": {PART: (series, None, None)}}
        return
    colours = [f"#{bytes(colour).hex()}" for colour in image.channel_colours]
    for index in range(pixels.shape[axis]):
        colormap = (colours if len(set(colours)) == pixels.shape[axis] else _COLORMAPS)[index]
        look = {
            "colormap": colormap,
            "blending": "additive",
            "metadata": {PART: (series, axis, index)},
        }
        name = (image.channel_names and image.channel_names[index]) or f"channel {index}"
        yield pixels[(*[slice(None)] * axis, index)], image.axes.replace("C", ""), f" {name}", look


def _some_values(pixels: Any, axes: str) -> Any:
    """Of the middle plane, and no more than a few megapixels of it."""
    middle = [length // 2 for length in pixels.shape]
    near = (
        slice(max(0, m - 1024), m + 1024) if a in "YXS" else m
        for a, m in zip(axes, middle, strict=True)
    )
    return np.asarray(pixels[tuple(near)])


def _layers(image: Image, whole: bool) -> Iterator[LayerData]:
    made, base = dict(image.provenance or {}), image.name
    if several := bool(made) and image.series is not None:
        base = f"{stem(image.files[0])} {made['map']}"
    for pixels, axes, name, options in _channels(image, _pixels(image, whole)):
        rgb = axes.endswith("S") and pixels.shape[-1] in (3, 4)
        if not (rgb and pixels.dtype == np.uint8):
            options["contrast_limits"] = fitted_contrast(
                _some_values(pixels, axes), made.get("map", "")
            )
        axes = axes[:-1] if rgb else axes
        options |= {
            "name": base + name,
            "rgb": rgb,
            "axis_labels": list(axes.lower()),
            "scale": [image.steps.get(axis, 1) for axis in axes],
            "translate": [image.origin.get(axis, 0) for axis in axes],
            "units": [("s" if a == "T" else "um") if a in image.steps else "pixel" for a in axes],
        }
        options["metadata"]["channel_names"] = image.channel_names
        if made:
            options["metadata"][KEY] = made
            options["visible"] = not several or made["map"] == "mean"
            options |= {"colormap": COLORMAPS[made["map"]]} if made["map"] in COLORMAPS else {}
        yield pixels, options, "image"


def read_layers(path: str) -> list[LayerData]:
    """A layer for each channel of each series. A large file is read lazily."""
    images = open_images(path)
    for notice in notices_of(images):
        show_warning(notice)
    size = sum(math.prod(image.pixels.shape) * image.pixels.dtype.itemsize for image in images)
    whole = size <= min(_WHOLE_BYTES, psutil.virtual_memory().available / 4)
    return [layer for image in images for layer in _layers(image, whole)]
