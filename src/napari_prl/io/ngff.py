"""OME-Zarr 0.4 and 0.5."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_prl.inference.axes import Layout
from napari_prl.io.image import Image, calibration, check_claim

PROVENANCE_KEY = "napari_prl"


def _images(group: zarr.Group, depth: int = 3) -> Iterator[Image]:
    """The group's image, or those of the series, wells and fields below it."""
    attributes: dict[str, Any] = dict(group.attrs)
    ome = attributes.get("ome", attributes)
    if "multiscales" not in ome:
        for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
            yield from _images(child, depth - 1) if depth else ()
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
    scale = np.prod([np.ones(len(axes)), *(t["scale"] for t in transforms if "scale" in t)], 0)
    stated = {
        letter: (size, axis.get("unit"))
        for letter, size, axis in zip(axes, scale, described, strict=True)
    }
    names = tuple(channel.get("label", "") for channel in ome.get("omero", {}).get("channels", []))
    provenance = attributes.get(PROVENANCE_KEY)
    yield Image(array, axes, "", calibration(axes, stated), names, provenance=provenance)


def read_zarr(path: Path, stack: ExitStack) -> list[Image]:
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        return list(_images(node))
    axes = Layout.of(node.shape).axes
    check_claim(node.shape, axes, math.prod(node.chunks) * node.dtype.itemsize)
    return [Image(node, axes)]
