"""Writing maps to OME-TIFF, a tile at a time."""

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
MOST_PLANE_PIXELS = 2**29 - 1  # Fiji holds a plane in one array of under 2 GiB


def _text(value: object) -> str:
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _text(v) for k, v in attributes.items()})


def _ome_xml(layout: OmeLayout, maps: Sequence[str], provenance: Mapping[str, str]) -> bytes:
    """An OME Image for each map and series. Their pages follow one another in that order."""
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
    planes = math.prod(layout.sizes.values())
    for number, (which, series) in enumerate(np.ndindex(len(maps), layout.series)):
        name = maps[which] + (f" {series}" if layout.series > 1 else "")
        image = _add(root, "Image", ID=f"Image:{number}", Name=name)
        attributes = {f"Size{axis}": size for axis, size in sizes.items()} | steps | units
        pixels = _add(
            image, "Pixels", ID=f"Pixels:{number}", DimensionOrder=order, Type="float", **attributes
        )
        for index in range(sizes["C"]):
            named = {"Name": layout.channel_names[index]} if layout.channel_names else {}
            _add(pixels, "Channel", ID=f"Channel:{number}:{index}", SamplesPerPixel=1, **named)
        _add(pixels, "TiffData", IFD=number * planes, PlaneCount=planes)
        _add(image, "AnnotationRef", ID=f"Annotation:{number}")
        note = _add(
            notes, "MapAnnotation", ID=f"Annotation:{number}", Namespace=PROVENANCE_NAMESPACE
        )
        entries = _add(note, "Value")
        for key, value in {**provenance, "map": maps[which]}.items():
            _add(entries, "M", K=key).text = _text(value)
    root.append(notes)
    # As UTF-8 itself: Bio-Formats blanks a character reference such as &#181;, and drops the XML.
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


class TiffMaps:
    """Lays the whole file out first, uncompressed, and then takes tiles in any order."""

    def __init__(
        self, path: Path, layout: OmeLayout, maps: Sequence[str], provenance: Mapping[str, str]
    ) -> None:
        if math.prod(layout.plane_shape) > MOST_PLANE_PIXELS:
            raise ValueError(
                f"The planes are {layout.plane_shape[0]:,} x {layout.plane_shape[1]:,}, past "
                "the 536 megapixels that Fiji can open. Save as OME-Zarr (--format zarr)."
            )
        self._layout, self._maps = layout, maps
        description, steps = _ome_xml(layout, maps, provenance), layout.steps
        pages = len(maps) * math.prod(layout.lengths)
        size = pages * (4 * math.prod(layout.plane_shape) + 1024) + len(description)
        calibrated = "X" in steps and "Y" in steps
        with tifffile.TiffWriter(
            path, bigtiff=size > _CLASSIC_BYTES, byteorder="<", ome=False
        ) as file:
            self._start, _ = file.write(
                shape=(pages, *layout.plane_shape),
                dtype="<f4",
                photometric="minisblack",
                description=description,
                metadata=None,
                software="napari-prl",
                resolution=(1e4 / steps["X"], 1e4 / steps["Y"]) if calibrated else None,
                resolutionunit="CENTIMETER" if calibrated else None,
                returnoffset=True,
            )
        self._file = path.open("rb+")

    def write(
        self, plane: tuple[int, ...], place: tuple[slice, slice], maps: Mapping[str, NDArray[Any]]
    ) -> None:
        layout, (series, index) = self._layout, self._layout.locate(plane)
        shape = (len(self._maps), layout.series, *layout.sizes.values(), *layout.plane_shape)
        for number, name in enumerate(self._maps):
            corner = (number, series, *index.values(), place[0].start, place[1].start)
            first = int(np.ravel_multi_index(corner, shape))
            pixels = np.ascontiguousarray(maps[name], "<f4")
            rows = [pixels] if pixels.shape[1] == shape[-1] else pixels
            for row, values in enumerate(rows):
                self._file.seek(self._start + pixels.itemsize * (first + row * shape[-1]))
                self._file.write(values.data)

    def close(self) -> None:
        self._file.close()
