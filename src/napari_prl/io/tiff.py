"""TIFF as ImageJ, OME, Micro-Manager, ScanImage, Bruker, MetaMorph and Zeiss LSM write it."""

import logging
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import tifffile

from napari_prl.inference.axes import Layout
from napari_prl.io import ome_xml, scanimage, tiff_headers, tiff_pixels
from napari_prl.io.frames import stacked
from napari_prl.io.image import Described, Image, listed

_FEWEST_APPENDED = {"shaped": 3, "ome": 6}  # fewer are more likely separate images


@contextmanager
def _quietly() -> Iterator[None]:
    """What tifffile logs is either harmless, or found and put in a user's words here."""
    thread = threading.get_ident()

    def of_other_threads(record: logging.LogRecord) -> bool:
        return record.thread != thread

    tifffile.logger().addFilter(of_other_threads)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(of_other_threads)


def _beside(path: Path, name: Any) -> Path:
    return path.with_name(PureWindowsPath(str(name)).name)


def _named_files(path: Path, xml: str) -> list[Path]:
    """The files that the OME-XML of a set names."""
    images = listed(tifffile.xml2dict(xml)["OME"].get("Image"))
    blocks = (block for image in images for block in listed(image["Pixels"].get("TiffData")))
    links = (block["UUID"] for block in blocks if block and isinstance(block.get("UUID"), dict))
    return [_beside(path, name) for name in dict.fromkeys(link["FileName"] for link in links)]


def _open_set(path: Path, stack: ExitStack) -> tuple[Any, list[Path], list[str]]:
    """The file that describes the whole set, the paths that led to it, and any notices."""
    if path.suffix.lower() == ".ome":  # a companion file, which holds the OME-XML alone
        xml = path.read_text("utf-8")
        first = _named_files(path, xml)[0]
        return stack.enter_context(tifffile.TiffFile(first, omexml=xml)), [path], []
    file = stack.enter_context(tifffile.TiffFile(path))
    if file.is_scanimage and not file.is_bigtiff and file.filehandle.size < 2**31:
        # Or tifffile would guess where the pages lie, and miss the last.
        file = stack.enter_context(tifffile.TiffFile(path, is_scanimage=False))
    if not file.is_ome or "BinaryOnly" not in file.ome_metadata:
        return file, [path], []
    master = _beside(
        path, tifffile.xml2dict(file.ome_metadata)["OME"]["BinaryOnly"]["MetadataFile"]
    )
    if not master.is_file() or master == path:
        notice = f"it is one of a set whose first file, {master.name}, is absent; it is read alone"
        return file, [path], [notice]
    if master.suffix.lower() == ".ome":
        return _open_set(master, stack)
    return stack.enter_context(tifffile.TiffFile(master)), [master], []


def _optional(describe: Callable[[], Described], notices: list[str]) -> Described:
    """Damage to metadata, of which there is every kind, must not block readable pixels."""
    try:
        return describe()
    except Exception as error:
        notices.append(f"its calibration could not be read ({error or type(error).__name__})")
        return Described()


def _acquired(series: Any, notices: list[str]) -> Any:
    """An acquisition that was stopped early ends at the last step that was begun."""
    pages = list(series.pages)
    lengths = list(series.shape[: len(series.shape) - len(series.keyframe.shape)])
    last = max(number for number, page in enumerate(pages) if page is not None)
    lengths[0] = last // math.prod(lengths[1:]) + 1
    count = sum(page is not None for page in pages)
    notices.append(f"the acquisition stopped early: {count} of {len(pages)} planned planes exist")
    return tiff_pixels.of_pages(pages, lengths, series.axes)


def _with_imagej_values(pixels: Any, imagej: dict[str, Any]) -> Any:
    """Fiji stores signed 16-bit pixels as unsigned, with a straight line to their values."""
    offset, slope = imagej.get("c0", 0), imagej.get("c1", 1)
    if imagej.get("cf") != 0 or (offset, slope) == (0, 1):
        return pixels
    dtype = np.int16 if (offset, slope, pixels.dtype.itemsize) == (-32768, 1, 2) else np.float32
    return tiff_pixels.converted(
        pixels, dtype, lambda stored: offset + slope * stored.astype(float)
    )


def _element_of(series: Any, remaining: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """The next OME Image that fits. One with no pixels has no series."""
    sizes = dict(zip(series.axes, series.shape, strict=True))
    for image in remaining:
        pixels = image["Pixels"]
        fits = (pixels["SizeY"], pixels["SizeX"]) == (sizes["Y"], sizes["X"])
        if fits and "TiffData" in pixels:
            return image
    raise LookupError("no OME Image describes it")


def _series(file: Any, stack: ExitStack, notices: list[str]) -> Iterator[Image]:
    found = file.series[:1] if file.is_lsm else file.series
    xml = file.ome_metadata if found and found[0].kind in ("ome", "mmstack") else None
    elements = iter(listed(tifffile.xml2dict(xml)["OME"].get("Image")) if xml else ())
    records, imagej = ome_xml.provenance_in(xml or ""), {} if xml else file.imagej_metadata or {}
    names = ome_xml.channel_names_in(xml) if xml else {}
    for number, series in enumerate(found):
        if number and series.keyframe.is_reduced:
            continue
        own, element = list(notices), dict[str, Any]()

        def describe(series: Any = series, element: dict[str, Any] = element) -> Described:
            if not xml:
                return tiff_headers.describe(file, series.keyframe)
            element.update(_element_of(series, elements))
            described = ome_xml.describe(element, names.get(element.get("ID", ""), []))
            if "T" in series.axes and not described.stated["T"][0]:
                frames = series.shape[series.axes.index("T")]
                step = tiff_headers.bruker_time_step(Path(file.filehandle.path), frames)
                described.stated["T"] = step, "s"
            return described

        described, axes = _optional(describe, own), series.axes
        pages = list(series.pages) if series.dataoffset is None else [series.pages[0]]
        if None in pages:
            named = _named_files(Path(file.filehandle.path), xml) if xml else []
            if absent := [path.name for path in named if not path.exists()]:
                raise ValueError(f"{tiff_pixels.INCOMPLETE} ({absent[0]})")
            pixels = _acquired(series, own)
        else:
            pixels = _with_imagej_values(tiff_pixels.of_series(file, series, stack), imagej)
        if set(axes) <= set("QIYX") and (guess := Layout.of(series.shape).axes)[-1] != "X":
            axes = guess
        record = records.get(element.get("ID", "")) or tiff_headers.imagej_provenance(imagej)
        if record and pixels.dtype == np.float32:
            pixels = tiff_pixels.converted(pixels, np.float32, tiff_pixels.with_infinities)
        files = sorted({Path(page.parent.filehandle.path) for page in pages if page is not None})
        image = described.image(pixels, axes)
        yield replace(image, files=tuple(files), provenance=record, notices=tuple(own))


def _scanimage(file: Any) -> Image:
    sizes, described = scanimage.arrangement(file)
    sizes = {axis: length for axis, length in sizes.items() if length > 1}
    axes, notices = "".join(sizes) + "YX", tuple[str, ...]()
    if (lacking := math.prod(sizes.values()) - len(file.pages)) > 0:
        notices = (f"the acquisition stopped early, so its last {lacking} planes are NaN",)
    file.pages.useframes = True
    pixels = tiff_pixels.of_pages(list(file.pages), list(sizes.values()), axes)
    return replace(described.image(pixels, axes), notices=notices)


def _written_frame_by_frame(file: Any, images: list[Image]) -> bool:
    """Each call of tifffile's `write` begins a series, though a script meant one movie."""
    kinds = {(image.pixels.shape, image.pixels.dtype, image.axes) for image in images}
    unnamed = all(re.fullmatch(r"(Image\d+)?", series.name or "") for series in file.series)
    enough = len(images) >= _FEWEST_APPENDED.get(file.series[0].kind, math.inf)
    return enough and unnamed and len(kinds) == 1 and not set(images[0].axes) & set("TQ")


def read_tiff(path: Path, stack: ExitStack) -> list[Image]:
    """Every series but the thumbnails. Any member of an OME set gives the whole set."""
    with _quietly():
        file, masters, notices = _open_set(path, stack)
        tiff_pixels.require_whole(file)
        scanned = file.pages.first.is_scanimage
        images = [_scanimage(file)] if scanned else list(_series(file, stack, notices))
        planned = (file.imagej_metadata or {}).get("images", 1) if images and not file.is_ome else 1
        if planned > len(file.pages) and file.series[0].kind not in ("imagej", "mmstack"):
            raise ValueError(f"it is truncated: its header claims {planned} planes")
        if images and _written_frame_by_frame(file, images):
            movie = stacked([image.pixels for image in images])
            images = [replace(images[0], pixels=movie, axes="Q" + images[0].axes)]
    return [replace(one, files=tuple(dict.fromkeys([*masters, *one.files]))) for one in images]
