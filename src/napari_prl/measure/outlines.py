"""The pixels whose centres lie inside an outline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.measure import points_in_poly

from napari_prl.measure.regions import Region
from napari_prl.model.tiles import Box


def region_inside(
    label: Any, kind: str, rings: Sequence[NDArray[Any]], bounds: Box
) -> Region | None:
    """None if it holds no pixel of `bounds`. Rings are (y, x) points; one inside another is a hole.

    An "ellipse" is given by the corners of its bounding parallelogram.
    """
    points = np.concatenate(rings)
    (top, left), (bottom, right) = np.ceil(points.min(0)), np.floor(points.max(0)) + 1
    if not (box := Box(int(top), int(left), int(bottom), int(right)) & bounds).area:
        return None
    pixels = np.indices(box.shape).reshape(2, -1).T + box[:2]
    if kind == "ellipse":
        to_circle = np.linalg.pinv((points[[1, 3]] - points[0]) / 2)
        inside = np.square((pixels - points.mean(0)) @ to_circle).sum(1) <= 1
    else:
        inside = np.logical_xor.reduce([points_in_poly(pixels, ring) for ring in rings])
    return Region(label, box, inside.reshape(box.shape)) if inside.any() else None
