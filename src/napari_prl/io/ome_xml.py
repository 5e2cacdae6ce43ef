"""OME-XML: what a file's says of each image, and ours for a result."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_prl.io.image import Colour, Described, listed
from napari_prl.io.ome_layout import OmeLayout

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_PROVENANCE = "napari-prl/provenance"
_PIXEL_TYPES = {"float32": "float"}


def _colour(channel: dict[str, Any]) -> Colour:
    red, green, blue, _ = (int(channel.get("Color", -1)) % 2**32).to_bytes(4)
    return red, green, blue


def describe(image: dict[str, Any], names: list[str]) -> Described:
    """From one Image element, as `tifffile.xml2dict` gives it."""
    pixels = image["Pixels"]
    stated = {
        axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "ZYX"
    }
    stated["T"] = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    times = {
        plane["TheT"]: plane
        for plane in listed(pixels.get("Plane"))
        if "DeltaT" in plane and not plane["TheZ"] and not plane["TheC"]
    }
    if not stated["T"][0] and len(times) > 1:
        first, last = times[min(times)], times[max(times)]
        step = (last["DeltaT"] - first["DeltaT"]) / (max(times) - min(times))
        stated["T"] = step, last.get("DeltaTUnit", "s")
    channels = listed(pixels.get("Channel"))
    colours = list(map(_colour, channels)) if any("Color" in one for one in channels) else []
    return Described(stated, names, colours)


def channel_names_in(xml: str) -> dict[str, list[str]]:
    """By the ID of their Image. Read as text: a name can look like a number."""
    return {
        image.get("ID", ""): [one.get("Name", "") for one in image.iterfind("{*}Pixels/{*}Channel")]
        for image in ElementTree.fromstring(xml).iterfind("{*}Image")
    }


def provenance_in(xml: str) -> dict[str, dict[str, str]]:
    """Our records, by the ID of their Image. Read as text: a digest can look like a number."""
    if _PROVENANCE not in xml:
        return {}
    root = ElementTree.fromstring(xml)
    records = {
        note.get("ID"): {entry.attrib["K"]: entry.text or "" for entry in note.iterfind(".//{*}M")}
        for note in root.iterfind(f".//{{*}}MapAnnotation[@Namespace='{_PROVENANCE}']")
    }
    return {
        image.attrib["ID"]: records[reference.get("ID")]
        for image in root.iterfind("{*}Image")
        for reference in image.iterfind("{*}AnnotationRef")
        if reference.get("ID") in records
    }


def _text(value: object) -> str:
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _text(v) for k, v in attributes.items()})


def _add_channels(pixels: ElementTree.Element, layout: OmeLayout, number: int) -> None:
    for index in range(layout.sizes.get("C", 1)):
        look: dict[str, Any] = {}
        if layout.channel_names:
            look["Name"] = layout.channel_names[index]
        if layout.channel_colours:
            look["Color"] = int.from_bytes([*layout.channel_colours[index], 255], signed=True)
        _add(pixels, "Channel", ID=f"Channel:{number}:{index}", SamplesPerPixel=1, **look)


def result_xml(
    layout: OmeLayout,
    maps: Sequence[str],
    provenance: Mapping[str, str],
    dtype: np.dtype[Any],
    in_tiff: bool,
) -> bytes:
    """An OME Image for each map and series. In a TIFF, their pages follow in that order."""
    root = ElementTree.Element("OME", xmlns=_SCHEMA, Creator=f"napari-prl {provenance['version']}")
    notes = ElementTree.Element("StructuredAnnotations")
    sizes = (
        dict.fromkeys("ZCT", 1) | layout.sizes | dict(zip("YX", layout.plane_shape, strict=True))
    )
    order = "".join(dict.fromkeys([*reversed(layout.sizes), *"ZCT"])) if in_tiff else "ZCT"
    attributes: dict[str, Any] = {"DimensionOrder": "XY" + order, "BigEndian": "false"}
    attributes["Type"] = _PIXEL_TYPES.get(dtype.name, dtype.name)
    attributes |= {f"Size{axis}": size for axis, size in sizes.items()}
    for axis, step in layout.steps.items():
        key, unit = ("TimeIncrement", "s") if axis == "T" else (f"PhysicalSize{axis}", "µm")
        attributes |= {key: step, f"{key}Unit": unit}
    planes = math.prod(layout.sizes.values())
    for number, (which, series) in enumerate(np.ndindex(len(maps), layout.series)):
        name = maps[which] + (f" {series}" if layout.series > 1 else "")
        image = _add(root, "Image", ID=f"Image:{number}", Name=name)
        pixels = _add(image, "Pixels", ID=f"Pixels:{number}", **attributes)
        _add_channels(pixels, layout, number)
        if in_tiff:
            _add(pixels, "TiffData", IFD=number * planes, PlaneCount=planes)
        else:
            _add(pixels, "MetadataOnly")
        _add(image, "AnnotationRef", ID=f"Annotation:{number}")
        note = _add(notes, "MapAnnotation", ID=f"Annotation:{number}", Namespace=_PROVENANCE)
        entries = _add(note, "Value")
        for key, value in {**provenance, "map": maps[which]}.items():
            _add(entries, "M", K=key).text = _text(value)
    root.append(notes)
    # As UTF-8 itself: Bio-Formats blanks a character reference such as &#181;, and drops the XML.
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)
