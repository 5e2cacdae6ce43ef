"""Fiji's ROIs: one .roi file, or the ROI Manager's .zip."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import roifile
from numpy.typing import NDArray
from roifile import ROI_TYPE

SUFFIXES = (".roi", ".zip")
_KINDS = {ROI_TYPE.OVAL: "ellipse", ROI_TYPE.LINE: "line"}
_KINDS |= dict.fromkeys((ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE), "path")


class Roi(NamedTuple):
    """`rings` of (y, x) points in pixels, whose centres lie at whole numbers.

    `kind` is "polygon" (inside an odd number of rings), "ellipse" (by the corners of its
    bounding box), "line" or "path".
    """

    name: str
    kind: str
    rings: list[NDArray[np.float64]]


def _roi(roi: Any) -> Roi:
    kind, rings = _KINDS.get(roi.roitype, "polygon"), roi.coordinates(multi=True)
    if kind == "ellipse":
        left, top, right, bottom = roi.left, roi.top, roi.right, roi.bottom
        if roi.subpixelrect:
            left, top, right, bottom = roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd
        rings = [[(left, top), (left, bottom), (right, bottom), (right, top)]]
    # An area's coordinates are the corners of pixels in Fiji, and a line's are their centres.
    shift = 0 if kind in ("line", "path") else 0.5
    return Roi(roi.name, kind, [np.array(ring, float)[:, ::-1] - shift for ring in rings])


def read_rois(path: Path) -> list[Roi]:
    """In the ROI Manager's order, without points."""
    try:
        found = roifile.roiread(path)
    except FileNotFoundError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as Fiji ROIs: {error}. Save them from the ROI Manager again."
        ) from error
    rois = found if isinstance(found, list) else [found]
    return [_roi(roi) for roi in rois if roi.roitype != ROI_TYPE.POINT]
