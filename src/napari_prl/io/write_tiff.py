"""Writing maps to OME-TIFF, a plane at a time."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_prl.io.ome_layout import OmeLayout
from napari_prl.io.tiff import PROVENANCE_NAMESPACE

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_CLASSIC_BYTES = 2**32 - 2**27
MOST_PLANE_PIXELS = 8192**2


def _text(value: object) -> str:
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _text(v) for k, v in attributes.items()})


def _ome_xml(layout: OmeLayout, maps: Sequence[str], provenance: Mapping[str, str]) -> bytes:
    """An OME Image for each map and series. Pages go plane by plane, and map by map within."""
    root = ElementTree.Element("OME", xmlns=_SCHEMA, Creator=f"napari-prl {provenance['version']}")
    notes = ElementTree.Element("StructuredAnnotations")
    sizes = (
        dict.fromkeys("ZCT", 1) | layout.sizes | dict(zip("YX", layout.plane_shape, strict=True))
    )
    order = "XY" + "".join(dict.fromkeys([*reversed(layout.sizes), *"ZCT"]))
    steps = {
        "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}": step
        for axis, step in layout.steps.items()
    }
    units = {f"{key}Unit": "s" if key == "TimeIncrement" else "µm" for key in steps}
    pixels = []
    for number, (which, series) in enumerate(np.ndindex(len(maps), layout.series)):
        name = maps[which] + (f" {series}" if layout.series > 1 else "")
        image = _add(root, "Image", ID=f"Image:{number}", Name=name)
        attributes = {f"Size{axis}": size for axis, size in sizes.items()} | steps | units
        pixels.append(
            _add(
                image,
                "Pixels",
                ID=f"Pixels:{number}",
                DimensionOrder=order,
                Type="float",
                **attributes,
            )
        )
        for index in range(sizes["C"]):
            named = {"Name": layout.channel_names[index]} if layout.channel_names else {}
            _add(pixels[-1], "Channel", ID=f"Channel:{number}:{index}", SamplesPerPixel=1, **named)
        _add(image, "AnnotationRef", ID=f"Annotation:{number}")
        note = _add(
            notes, "MapAnnotation", ID=f"Annotation:{number}", Namespace=PROVENANCE_NAMESPACE
        )
        entries = _add(note, "Value")
        for key, value in {**provenance, "map": maps[which]}.items():
            _add(entries, "M", K=key).text = _text(value)
    for page, (*plane, which) in enumerate(np.ndindex(*layout.lengths, len(maps))):
        series, place = layout.locate(tuple(plane))
        first = {f"First{axis}": place.get(axis, 0) for axis in "CTZ"}
        _add(pixels[which * layout.series + series], "TiffData", IFD=page, PlaneCount=1, **first)
    root.append(notes)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root)


class TiffMaps:
    """Takes tiles in order, and writes each plane once its last tile has come."""

    def __init__(
        self, path: Path, layout: OmeLayout, maps: Sequence[str], provenance: Mapping[str, str]
    ) -> None:
        if math.prod(layout.plane_shape) > MOST_PLANE_PIXELS:
            raise ValueError(
                f"The planes are {layout.plane_shape[0]:,} x {layout.plane_shape[1]:,}, past "
                "OME-TIFF's limit of 67 megapixels here. Save as OME-Zarr (--format zarr)."
            )
        self._layout, self._description = layout, _ome_xml(layout, maps, provenance)
        self._planes = {name: np.empty(layout.plane_shape, np.float32) for name in maps}
        pages = len(maps) * math.prod(layout.lengths)
        size = pages * (4 * math.prod(layout.plane_shape) + 1024) + len(self._description)
        self._file = tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_BYTES, ome=False)

    def write(
        self, plane: tuple[int, ...], place: tuple[slice, slice], maps: Mapping[str, NDArray[Any]]
    ) -> None:
        steps = self._layout.steps
        calibrated = "X" in steps and "Y" in steps
        for name, pixels in self._planes.items():
            pixels[place] = maps[name]
            if (place[0].stop, place[1].stop) == pixels.shape:
                # Deflate without a predictor is what every TIFF reader can decode.
                self._file.write(
                    pixels,
                    photometric="minisblack",
                    compression="zlib",
                    compressionargs={"level": 1},
                    description=self._description or None,
                    metadata=None,
                    software="napari-prl",
                    resolution=(1e4 / steps["X"], 1e4 / steps["Y"]) if calibrated else None,
                    resolutionunit="CENTIMETER" if calibrated else None,
                    maxworkers=1,
                )
                self._description = b""

    def close(self) -> None:
        self._file.close()
