"""TIFF as ImageJ, OME, Micro-Manager, MetaMorph and Zeiss LSM write it."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout
from napari_prl.io.frames import Frames
from napari_prl.io.image import Image, calibration, check_claim, listed

PROVENANCE_NAMESPACE = "napari-prl/provenance"
_WHOLE_BYTES = 2**25  # a page up to this size is decoded whole
_FINEST_PRINT = 20  # micrometres; a plain TIFF's coarser resolution is for printing
_INCOMPLETE = "it is truncated, or a file of its set is missing or renamed"
_DAMAGE = re.compile(r"invalid page offset|corrupted|is missing|failed to read|invalid offset")

Stated = dict[str, tuple[Any, Any]]


@contextmanager
def _strictly() -> Iterator[None]:
    """tifffile only logs a lost page or companion file, and carries on with less or with zeros."""
    found, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and _DAMAGE.search(message := record.getMessage()):
            found.append(message.rpartition("> ")[2])
        return record.thread != thread

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if found:
        raise ValueError(f"{_INCOMPLETE} ({found[0]})")


def _pixels(file: tifffile.TiffFile, series: Any, stack: ExitStack) -> Any:
    shape, dtype, page = series.shape, series.dtype, series.keyframe
    if (offset := series.dataoffset) is not None:
        check_claim(shape, series.axes, 0)
        holder = series.pages[0].parent.filehandle
        if offset + series.nbytes > holder.size:
            raise ValueError(
                f"it is truncated: it has {holder.size:,} of {offset + series.nbytes:,} bytes"
            )

        def mapped(_: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
            # Mapped anew each time, so that pages already read do not pile up in memory.
            stored = np.memmap(holder.path, dtype.newbyteorder(file.byteorder), "r", offset, shape)
            return np.array(stored[key], dtype)

        return Frames(shape, dtype, 0, mapped)

    check_claim(shape, series.axes, math.prod(page.chunks) * dtype.itemsize)
    last = series.pages[-1]
    ends = np.add(last.dataoffsets, last.databytecounts) if last else ()
    if last is None or max(ends, default=0) > last.parent.filehandle.size:
        raise ValueError(f"{_INCOMPLETE} (its last page is incomplete)")
    leading = len(shape) - len(page.shape)
    if page.nbytes <= _WHOLE_BYTES and shape[leading:] == page.shape and not series.transform:

        def decoded(index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
            number = int(np.ravel_multi_index(index, shape[:leading])) if leading else 0
            return file.asarray(key=number, series=series).reshape(page.shape)[key]

        return Frames(shape, dtype, leading, decoded)
    import zarr

    return zarr.open_array(stack.enter_context(series.aszarr(level=0)), mode="r")


def _ome(root: dict[str, Any], number: int) -> tuple[Stated, list[str]]:
    pixels = listed(root["Image"])[number]["Pixels"]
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
    return stated, [str(channel.get("Name", "")) for channel in listed(pixels.get("Channel"))]


def _provenance(root: dict[str, Any], number: int) -> dict[str, str] | None:
    for note in listed((root.get("StructuredAnnotations") or {}).get("MapAnnotation")):
        if note.get("Namespace") == PROVENANCE_NAMESPACE and note["ID"] == f"Annotation:{number}":
            return {entry["K"]: str(entry.get("value", "")) for entry in note["Value"]["M"]}
    return None


def _from_tags(page: Any, unit: Any, y_unit: Any = None) -> Stated:
    stated = {}
    for axis, axis_unit in (("X", unit), ("Y", y_unit or unit)):
        pixels, length = page.tags.valueof(f"{axis}Resolution", (0, 0))
        stated[axis] = pixels and length / pixels, axis_unit
    return stated


def _vendor(file: Any, page: Any) -> tuple[Stated, list[str]]:
    stated: Stated
    if lsm := file.is_lsm and file.lsm_metadata:
        stated = {axis: (lsm.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
        names = (lsm.get("ChannelColors") or {}).get("ColorNames", [])
        return stated | {"T": (lsm.get("TimeIntervall"), "s")}, names
    if stk := file.is_stk and file.stk_metadata:
        unit = stk.get("CalibrationUnits") if stk.get("SpatialCalibration") else None
        stated = {axis: (stk.get(f"{axis}Calibration"), unit) for axis in "YX"}
        stated["Z"] = np.ravel(stk.get("ZDistance", 0))[0], "um"
        if len(times := stk.get("DatetimeCreated", ())) > 1:
            stated["T"] = np.diff(times).mean() / np.timedelta64(1, "s"), "s"
        return stated, [stk.get("Name", "")]
    if info := file.is_metaseries and file.metaseries_metadata.get("PlaneInfo"):
        unit = info.get("spatial-calibration-state") and info.get("spatial-calibration-units")
        stated = {a: (info.get(f"spatial-calibration-{a.lower()}"), unit) for a in "YX"}
        return stated, [info.get("image-name", "")]
    if imagej := file.imagej_metadata:
        unit = imagej.get("unit")
        stated = _from_tags(page, unit, imagej.get("yunit"))
        # ImageJ leaves a spacing of 1 out.
        stated["Z"] = imagej.get("spacing", 1), imagej.get("zunit", unit)
        return stated | {"T": (imagej.get("finterval"), imagej.get("tunit", "s"))}, []
    per_unit = {2: 25_400, 3: 10_000}.get(page.tags.valueof("ResolutionUnit", 2), 0)
    sizes = {axis: size * per_unit for axis, (size, _) in _from_tags(page, None).items()}
    return {axis: (size, "um") for axis, size in sizes.items() if size < _FINEST_PRINT}, []


def read_tiff(path: Path, stack: ExitStack) -> list[Image]:
    """Every series but the thumbnails."""
    with _strictly():
        file = stack.enter_context(tifffile.TiffFile(path))
        found = file.series[:1] if file.is_lsm else file.series
        xml = file.ome_metadata if found and found[0].kind in ("ome", "mmstack") else None
        root = tifffile.xml2dict(xml)["OME"] if xml else {}
        images = []
        for number, series in enumerate(found):
            if number and series.keyframe.is_reduced:
                continue
            pixels, axes = _pixels(file, series, stack), series.axes
            if set(axes) <= set("QIYX") and "S" in (guess := Layout.of(series.shape).axes):
                axes = guess
            stated, names = _ome(root, number) if root else _vendor(file, series.keyframe)
            pages = series.pages if series.is_multifile else [series.pages[0]]
            others = sorted({Path(page.parent.filehandle.path) for page in pages} - {path})
            steps, provenance = calibration(axes, stated), _provenance(root, number)
            images.append(Image(pixels, axes, "", steps, tuple(names), (path, *others), provenance))
    return images
