"""Where a layer's pixels lie in the viewer."""

import itertools
from typing import Any

import numpy as np
from napari.layers import Layer
from napari.viewer import Viewer
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout, Plane

Matrix = NDArray[np.floating[Any]]


def own_matrix(layer: Layer) -> Matrix:
    """The homogeneous matrix from data coordinates to the layer's own physical units."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, :-1] = np.transpose(
        [layer.data_to_world(step) - origin for step in np.eye(layer.ndim)]
    )
    matrix[:-1, -1] = origin
    return matrix


def world_matrix(viewer: Viewer, layer: Layer) -> Matrix:
    """As `own_matrix`, in the viewer's units, to which napari converts if all layers allow it."""
    if (shared := viewer.layers.units) is None or len(shared) < layer.ndim:
        return own_matrix(layer)
    pairs = zip(layer.units, shared[-layer.ndim :], strict=True)
    factors = [1 if own == common else (1 * own).to(common).magnitude for own, common in pairs]
    return np.diag([*factors, 1]) @ own_matrix(layer)


def apply(matrix: Matrix, points: Any) -> Matrix:
    """Transform (..., D) points. If they have more coordinates, the last D count, as in napari."""
    return np.asarray(points)[..., 1 - len(matrix) :] @ matrix[:-1, :-1].T + matrix[:-1, -1]


def to_data(viewer: Viewer, layer: Layer, points: Any) -> Matrix:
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
    return list(itertools.product(*choices))


def viewed_planes(viewer: Viewer, layer: Layer, layout: Layout) -> list[Plane]:
    """The planes that the sliders select; none if the layer has left the viewer."""
    if layer not in viewer.layers or viewer.dims.ndim < layer.ndim:
        return []
    return planes_at(layout, to_data(viewer, layer, viewer.dims.point))


def _displayed(viewer: Viewer, layer: Layer) -> set[int]:
    """The layer's own axes that are on the canvas."""
    shown = (axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed)
    return {axis for axis in shown if axis >= 0}


def spanned_planes(viewer: Viewer, layer: Layer, layout: Layout) -> set[Plane]:
    """Those that the view cuts through: many, if it is rolled or in 3-D."""
    planes = set(viewed_planes(viewer, layer, layout))
    for axis in set(layout.others) & _displayed(viewer, layer):
        planes = {layout.moved(one, axis, n) for one in planes for n in range(layout.shape[axis])}
    return planes


def shows_planes(viewer: Viewer, layer: Layer, layout: Layout) -> bool:
    """Whether the view is of Y and X, and neither rolled nor in 3-D."""
    return _displayed(viewer, layer) == set(layout.yx)


def placement(source: Layer, corner: NDArray[np.intp], stacked: bool = False) -> dict[str, Any]:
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
