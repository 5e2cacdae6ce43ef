"""From an image layer to an `Image`, with all that the layer, its file and the user say of it."""

import zlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer

from napari_prl.io.image import Image, calibration
from napari_prl.io.read import open_images
from napari_prl.io.sources import Overrides, as_images, axes_from_names, in_memory
from napari_prl.widgets.common.space import own_matrix

# Keys of a layer's metadata.
KEY = "napari_prl"  # how a result was made
CORRECTIONS = "napari_prl_corrections"  # the user's `Overrides`
PART = "napari_prl_part"  # which series and channel of its file the layer holds

_SUMMED_VALUES = 2**22
Signature = tuple[object, ...]


def pixels_of(layer: ImageLayer) -> Any:
    """At full resolution, and unread."""
    return layer.data[0] if layer.multiscale else layer.data


def corrections_of(layer: ImageLayer) -> Overrides:
    return layer.metadata.get(CORRECTIONS) or Overrides()


def checksum(pixels: Any, rows: int = -2) -> int | None:
    """Of an array in memory. Of a large one it covers some `rows` of every plane."""
    if not in_memory(pixels):
        return None
    step = max(1, pixels.size // _SUMMED_VALUES)
    return zlib.crc32(
        np.ascontiguousarray(np.moveaxis(pixels, rows, 0)[::step] if step > 1 else pixels)
    )


def signature(layer: ImageLayer) -> Signature:
    """Changes with the layer's pixels and axes. napari has no event for an edit in place."""
    pixels = pixels_of(layer)
    return id(pixels), pixels.shape, checksum(pixels, -2 - layer.rgb), layer_image(layer).axes


def layer_image(layer: ImageLayer) -> Image:
    """An image layer's pixels, unread, with its axes and calibration."""
    pixels, axes = pixels_of(layer), axes_from_names(layer.axis_labels)
    if layer.rgb:
        pixels = pixels[..., :3] if pixels.shape[-1] == 4 else pixels  # alpha is no intensity
        axes = (axes or "YX".rjust(layer.ndim, "Q")) + "S"
    (image,) = as_images(pixels, axes)
    sizes = np.linalg.norm(own_matrix(layer)[:-1, :-1], axis=0)
    letters = image.axes[: layer.ndim]
    if letters.count("Q") == 1:  # an unnamed axis shows what it is by its unit
        unit = layer.units[letters.index("Q")]
        meant = [a for a in "TZ" if a not in letters and calibration(a, {a: (1, unit)})]
        letters = letters.replace("Q", meant[0]) if meant else letters
    stated = dict(zip(letters, zip(sizes, layer.units, strict=True), strict=True))
    steps = calibration(letters.replace("Q", ""), stated)
    image = replace(image, axes=letters + image.axes[layer.ndim :], name=layer.name, steps=steps)
    image = replace(image, provenance=layer.metadata.get(KEY))
    if (path := _file_of(layer)) and Path(path).exists():
        image = _with_header(image, Path(path))
    return corrections_of(layer).applied(image)


def _file_of(layer: ImageLayer) -> str | None:
    """A duplicate has only its parent's."""
    parent = layer.source.parent and layer.source.parent()
    return layer.source.path or (_file_of(parent) if parent else None)


@lru_cache(16)
def _headers(path: Path, changed: int) -> list[Image]:
    try:
        return open_images(path)
    except (OSError, ValueError, ImportError):  # another plugin's format
        return []


def headers_of(path: Path) -> list[Image]:
    return _headers(path, path.stat().st_mtime_ns)


def _with_header(image: Image, path: Path) -> Image:
    """Add what the layer's file knows and the layer does not: napari's own reader drops it."""
    found = headers_of(path)
    made = image.provenance or (found[0].provenance if found else None)
    image = replace(image, files=(path,), provenance=made)
    alike = [one for one in found if one.pixels.shape == image.pixels.shape]
    if len({(one.axes, tuple(one.steps.items()), one.channel_names) for one in alike}) != 1:
        return image
    header = alike[0]
    if any(ours not in (theirs, "Q") for ours, theirs in zip(image.axes, header.axes, strict=True)):
        return image
    return replace(
        image,
        axes=header.axes,
        steps=image.steps or header.steps,
        channel_names=header.channel_names,
        channel_colours=header.channel_colours,
    )
