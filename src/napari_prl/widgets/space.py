"""Where a layer's pixels lie in the viewer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout, Plane
from napari_prl.io.image import Image, calibration
from napari_prl.io.read import read_images
from napari_prl.io.sources import as_images, axes_from_names

Matrix = NDArray[np.floating[Any]]


def layer_image(layer: Any) -> Image:
    """An image layer's full-resolution pixels, unread, with its axes and calibration."""
    pixels = layer.data[0] if layer.multiscale else layer.data
    axes = axes_from_names(layer.axis_labels)
    if layer.rgb:
        pixels = pixels[..., :3] if pixels.shape[-1] == 4 else pixels  # alpha is no intensity
        axes = axes and axes + "S"
    (image,) = as_images(pixels, axes)
    sizes = np.linalg.norm(own_matrix(layer)[:-1, :-1], axis=0)
    letters = image.axes[: layer.ndim]
    if letters.count("Q") == 1 and (place := letters.index("Q")) >= 0:
        # An unnamed axis shows what it is by its unit.
        meant = [
            a for a in "TZ" if a not in letters and calibration(a, {a: (1, layer.units[place])})
        ]
        letters = letters.replace("Q", meant[0]) if meant else letters
    steps = calibration(
        letters, dict(zip(letters, zip(sizes, layer.units, strict=True), strict=True))
    )
    steps.pop("Q", None)
    image = Image(image.pixels, letters + image.axes[layer.ndim :], layer.name, steps)
    path = layer.source.path
    return _with_header(image, Path(path)) if path and Path(path).exists() else image


def _with_header(image: Image, path: Path) -> Image:
    """Add what the layer's file knows and the layer does not: napari's own reader drops it."""
    image = replace(image, files=(path,))
    try:
        alike = [found for found in read_images(path) if found.pixels.shape == image.pixels.shape]
    except (OSError, ValueError, ImportError):  # another plugin's format
        return image
    headers = {(found.axes, tuple(found.steps.items()), found.channel_names) for found in alike}
    if len(headers) != 1:
        return image
    ((axes, steps, names),) = headers
    if any(ours not in (theirs, "Q") for ours, theirs in zip(image.axes, axes, strict=True)):
        return image
    return replace(image, axes=axes, steps=image.steps or dict(steps), channel_names=names)


def own_matrix(layer: Any) -> Matrix:
    """The homogeneous matrix from data coordinates to the layer's own physical units."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, :-1] = np.transpose(
        [layer.data_to_world(step) - origin for step in np.eye(layer.ndim)]
    )
    matrix[:-1, -1] = origin
    return matrix


def world_matrix(viewer: Any, layer: Any) -> Matrix:
    """As `own_matrix`, in the viewer's units, to which napari converts if all layers allow it."""
    if (shared := viewer.layers.units) is None or len(shared) < layer.ndim:
        return own_matrix(layer)
    pairs = zip(layer.units, shared[-layer.ndim :], strict=True)
    factors = [1 if own == common else (1 * own).to(common).magnitude for own, common in pairs]
    return np.diag([*factors, 1]) @ own_matrix(layer)


def apply(matrix: Matrix, points: Any) -> Matrix:
    """Transform (..., D) points. If they have more coordinates, the last D count, as in napari."""
    return np.asarray(points)[..., 1 - len(matrix) :] @ matrix[:-1, :-1].T + matrix[:-1, -1]


def to_data(viewer: Any, layer: Any, points: Any) -> Matrix:
    return apply(np.linalg.inv(world_matrix(viewer, layer)), points)


def planes_at(layout: Layout, position: Matrix) -> list[Plane]:
    """The plane at a position in data coordinates; all three of a colour image; none outside."""
    choices = [
        [round(position[axis])]
        if axis < len(position) and layout.axes[axis] != "S"
        else range(layout.shape[axis])
        for axis in layout.others
    ]
    if not all(0 <= c[0] < n for c, n in zip(choices, layout.stack_shape, strict=True)):
        return []
    return [
        tuple(c[i] for c, i in zip(choices, index, strict=True))
        for index in np.ndindex(*map(len, choices))
    ]


def viewed_planes(viewer: Any, layer: Any, layout: Layout) -> list[Plane]:
    """The planes that the sliders select."""
    return planes_at(layout, to_data(viewer, layer, viewer.dims.point))


def shows_planes(viewer: Any, layer: Any, layout: Layout) -> bool:
    """Whether the view is of Y and X, and neither rolled nor in 3-D."""
    shown = {axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed}
    return {axis for axis in shown if axis >= 0} == set(layout.yx)


def placement(source: Any, corner: NDArray[np.intp], stacked: bool = False) -> dict[str, Any]:
    """Arguments that put a layer exactly on the part of `source` that starts at `corner`.

    With `stacked`, the layer has one more axis in front.
    """
    affine = source.affine.affine_matrix
    physical = np.linalg.inv(affine) @ own_matrix(source)
    translate = source.translate + physical[:-1, :-1] @ corner[: source.ndim]
    shear = np.asarray(source.shear)
    if shear.ndim == 1:  # the entries above the diagonal
        shear = np.eye(source.ndim)
        shear[np.triu_indices(source.ndim, 1)] = source.shear

    def widened(matrix: Matrix) -> Matrix:
        whole = np.eye(len(matrix) + stacked)
        whole[stacked:, stacked:] = matrix
        return whole

    return {
        "scale": [1] * stacked + list(source.scale),
        "translate": [0] * stacked + list(translate),
        "rotate": widened(source.rotate),
        "shear": widened(shear),
        "affine": widened(affine),
        "units": ["pixel"] * stacked + list(source.units),
        "axis_labels": ["sample"] * stacked + list(source.axis_labels),
    }
