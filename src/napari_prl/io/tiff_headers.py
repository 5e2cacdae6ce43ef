"""What ImageJ, MetaMorph, Zeiss LSM, Bruker and plain TIFFs say of their calibration."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_prl.io.image import Described, Stated, listed

INFO_KEY = "napari_prl = "  # starts our line of ImageJ's Info
_FINEST_PRINT = 20  # micrometres; a plain TIFF's coarser resolution is for printing


def _from_tags(page: Any, unit: Any, y_unit: Any = None) -> Stated:
    stated = {}
    for axis, axis_unit in (("X", unit), ("Y", y_unit or unit)):
        pixels, length = page.tags.valueof(f"{axis}Resolution", (0, 0))
        stated[axis] = pixels and length / pixels, axis_unit
    return stated


def _imagej(imagej: dict[str, Any], page: Any) -> Described:
    unit = imagej.get("unit")
    stated = _from_tags(page, unit, imagej.get("yunit"))
    # ImageJ leaves a spacing of 1 out.
    stated["Z"] = imagej.get("spacing", 1), imagej.get("zunit", unit)
    stated["T"] = imagej.get("finterval"), imagej.get("tunit", "s")
    colours = [tuple(table[:, -1].tolist()) for table in listed(imagej.get("LUTs"))]
    names = json.loads((imagej_provenance(imagej) or {}).get("channel_names", "[]"))
    return Described(stated, names, colours)


def imagej_provenance(imagej: dict[str, Any]) -> dict[str, str] | None:
    """Our record, which ImageJ keeps when it saves the image again."""
    found = re.search(f"^{INFO_KEY}(.*)$", str(imagej.get("Info", "")), re.MULTILINE)
    return json.loads(found[1]) if found else None


def describe(file: Any, page: Any) -> Described:
    """Of a file that has no OME-XML."""
    stated: Stated
    if lsm := file.is_lsm and file.lsm_metadata:
        stated = {axis: (lsm.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
        stated["T"], channels = (lsm.get("TimeIntervall"), "s"), lsm.get("ChannelColors") or {}
        colours = [tuple(colour[:3]) for colour in channels.get("Colors", [])]
        return Described(stated, channels.get("ColorNames", []), colours)
    if stk := file.is_stk and not file.is_ome and file.stk_metadata:
        unit = stk.get("CalibrationUnits") if stk.get("SpatialCalibration") else None
        stated = {axis: (stk.get(f"{axis}Calibration"), unit) for axis in "YX"}
        stated["Z"] = np.ravel(stk.get("ZDistance", 0))[0], "um"
        if (times := stk.get("DatetimeCreated")) is not None and len(times) > 1:
            stated["T"] = np.diff(times).mean() / np.timedelta64(1, "s"), "s"
        return Described(stated, [stk.get("Name", "")])
    if info := file.is_metaseries and file.metaseries_metadata.get("PlaneInfo"):
        unit = info.get("spatial-calibration-state") and info.get("spatial-calibration-units")
        stated = {a: (info.get(f"spatial-calibration-{a.lower()}"), unit) for a in "YX"}
        return Described(stated, [info.get("image-name", "")])
    if imagej := file.imagej_metadata:
        return _imagej(imagej, page)
    per_unit = {2: 25_400, 3: 10_000}.get(page.tags.valueof("ResolutionUnit", 2), 0)
    sizes = {axis: size * per_unit for axis, (size, _) in _from_tags(page, None).items()}
    return Described({axis: (size, "um") for axis, size in sizes.items() if size < _FINEST_PRINT})


def bruker_time_step(path: Path, frames: int) -> float | None:
    """From the XML file that Prairie View keeps beside the TIFFs of a recording."""
    name, cycle, _ = path.name.partition("_Cycle")
    if not cycle or not (sidecar := path.with_name(f"{name}.xml")).is_file():
        return None
    times = [float(f.attrib["absoluteTime"]) for f in ElementTree.parse(sidecar).iter("Frame")]
    starts = times[:: max(1, len(times) // frames)]  # of each time point, which may be a volume
    return float(np.diff(starts).mean()) if len(starts) > 1 else None
