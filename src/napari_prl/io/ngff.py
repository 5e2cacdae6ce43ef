"""OME-Zarr 0.4 and 0.5."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_prl.inference.axes import Layout
from napari_prl.io.image import Described, Image, check_claim

PROVENANCE_KEY = "napari_prl"


def _images(group: zarr.Group, depth: int = 3) -> Iterator[Image]:
    """The group's image, or those of the series, wells and fields below it."""
    attributes: dict[str, Any] = dict(group.attrs)
    ome = attributes.get("ome", attributes)
    if "multiscales" not in ome:
        if group.basename == "OME":  # which holds only XML
            return
        for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
            found = list(_images(child, depth - 1)) if depth else []
            if "well" in ome:  # such as B03, or B03_1 for a second field
                row, column, field = ["", "", *child.path.split("/")][-3:]
                name = row + column + f"_{field}" * (len(ome["well"]["images"]) > 1)
                found = [replace(image, name=name) for image in found]
            yield from found
        return
    pyramid = ome["multiscales"][0]
    finest = pyramid["datasets"][0]
    array = group[finest["path"]]
    assert isinstance(array, zarr.Array)
    described = [{"name": a} if isinstance(a, str) else a for a in pyramid.get("axes", "tczyx")]
    by_type = {"time": "T", "channel": "C"}
    axes = "".join(
        by_type.get(axis.get("type", ""), axis["name"].upper() if len(axis["name"]) == 1 else "Q")
        for axis in described
    )
    check_claim(array.shape, axes, math.prod(array.chunks) * array.dtype.itemsize)
    transforms = [
        t for owner in (finest, pyramid) for t in owner.get("coordinateTransformations", [])
    ]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for transform in transforms:
        factor = np.array(transform.get("scale", 1.0))
        scale, shift = scale * factor, shift * factor + transform.get("translation", 0.0)
    stated = {
        letter: (size, axis.get("unit"))
        for letter, size, axis in zip(axes, scale, described, strict=True)
    }
    channels = ome.get("omero", {}).get("channels", [])
    codes = [
        one["color"] for one in channels if re.fullmatch("[0-9A-Fa-f]{6}", one.get("color", ""))
    ]
    names, colours = (
        [one.get("label", "") for one in channels],
        [tuple(bytes.fromhex(c)) for c in codes],
    )
    image = Described(stated, names, colours).image(array, axes)
    origin = {
        letter: float(start / size * image.steps[letter])
        for letter, start, size in zip(axes, shift, scale, strict=True)
        if start and letter in image.steps
    }
    yield replace(image, origin=origin, provenance=attributes.get(PROVENANCE_KEY))


def read_zarr(path: Path, stack: ExitStack) -> list[Image]:
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        return list(_images(node))
    axes = Layout.of(node.shape).axes
    check_claim(node.shape, axes, math.prod(node.chunks) * node.dtype.itemsize)
    return [Image(node, axes)]
