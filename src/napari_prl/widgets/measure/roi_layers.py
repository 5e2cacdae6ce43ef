"""The layers of ROIs: making them, their colours and selection, and the plot's marker."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import rgb_to_hsv, to_hex, to_rgba
from napari.layers import Image, Labels, Points, Shapes
from napari.utils.events import Event
from napari.viewer import Viewer

from napari_prl.io import rois
from napari_prl.results.selection import read_label_image
from napari_prl.widgets.common import space
from napari_prl.widgets.common.values import PALETTE
from napari_prl.widgets.measure.channels import Channel
from napari_prl.widgets.measure.charts import ColourOf
from napari_prl.widgets.measure.shapes import NAME

_MOST_RECOLOURED = 48
_NUMBERED = "napari_prl_numbered"  # in the metadata of the layers that the dock made


def _on_pixels_of(image: Image) -> dict[str, object]:
    """Arguments for a flat layer whose coordinates are the image's pixels."""
    matrix, scale = space.own_matrix(image)[-3:, -3:], image.scale[-2:]
    placed = {"scale": scale, "affine": matrix @ np.diag([*(1 / scale), 1])}
    return placed | {"units": image.units[-2:], "axis_labels": image.axis_labels[-2:]}


def _look() -> dict[str, object]:
    text = {"string": {"constant": ""}, "size": 9, "color": "white", "anchor": "upper_left"}
    return {"face_color": "transparent", "text": text, "metadata": {_NUMBERED: True}}


def new_shapes(viewer: Viewer, image: Image) -> Shapes:
    return viewer.add_shapes(ndim=2, name="ROIs", **_look(), **_on_pixels_of(image))


def start_drawing(viewer: Viewer, shapes: Shapes, mode: str) -> None:
    shapes.selected_data = set()
    shapes.current_edge_color = PALETTE[shapes.nshapes % len(PALETTE)]
    viewer.layers.move(viewer.layers.index(shapes), len(viewer.layers))
    viewer.layers.selection.active = shapes
    shapes.mode = mode


def load(viewer: Viewer, image: Image, path: Path) -> Shapes | Labels:
    """Fiji's ROIs, or a label image."""
    if path.suffix.lower() not in rois.SUFFIXES:
        labels, shape = np.asarray(read_label_image(path)), image.data.shape[: image.ndim]
        if labels.dtype.kind == "f" and np.all(labels % 1 == 0):  # as Fiji saves many labels
            labels = labels.astype(np.int64)
        if labels.dtype.kind not in "iub" or labels.shape not in (shape, shape[-2:]):
            raise ValueError(
                f"{path} is {labels.shape} {labels.dtype}; expected whole numbers in the shape "
                f"of {image.name}, {shape}, or of one of its planes."
            )
        whole = space.placement(image, np.zeros(image.ndim, np.intp))
        return viewer.add_labels(
            labels, name=path.stem, **(whole if labels.ndim > 2 else _on_pixels_of(image))
        )
    if not (found := rois.read_rois(path)):
        raise ValueError(f"{path} holds no area and no line.")
    return viewer.add_shapes(
        # A ring that returns to its start before the next begins makes a hole, or an island.
        [one.rings[0] if len(one.rings) == 1 else _joined(one.rings) for one in found],
        shape_type=[one.kind for one in found],
        features={NAME: [one.name for one in found]},
        name=path.stem,
        edge_color=[PALETTE[number % len(PALETTE)] for number in range(len(found))],
        **_look(),
        **_on_pixels_of(image),
    )


def _joined(rings: Sequence[space.Matrix]) -> space.Matrix:
    return np.concatenate([np.vstack([ring, ring[:1], rings[0][:1]]) for ring in rings])


def give_distinct_colours(shapes: Shapes) -> None:
    """To shapes that are grey, white or black, or that share a colour while others are free."""
    if shapes.nshapes > _MOST_RECOLOURED:
        return
    colours, used = shapes.edge_color.copy(), set[str]()
    for index, (_, saturation, value) in enumerate(rgb_to_hsv(colours[:, :3])):
        free = [colour for colour in PALETTE if colour not in used]
        if min(saturation, value) < 0.3 or (to_hex(colours[index]) in used and free):
            colours[index] = to_rgba(free[0] if free else PALETTE[index % len(PALETTE)])
        used.add(to_hex(colours[index]))
    if not np.array_equal(colours, shapes.edge_color):
        shapes.edge_color = colours


def show_numbers(shapes: Shapes, background: int) -> None:
    """Write each ROI's number beside it, as deleting one changes those after it."""
    if _NUMBERED not in shapes.metadata or not shapes.nshapes:
        return
    few = shapes.nshapes <= _MOST_RECOLOURED
    texts = [f"{n} background" if n == background else str(n) for n in range(1, shapes.nshapes + 1)]
    wanted = {"array": texts, "default": ""} if few else {"constant": ""}
    if not np.array_equal(shapes.text.values, texts if few else ""):
        shapes.text.string = wanted


def colours_of(layer: Shapes | Labels | None) -> ColourOf:
    if isinstance(layer, Labels):
        colormap = layer.colormap
        return lambda label: to_hex(colormap.map(label))
    edges: Any = [] if layer is None else layer.edge_color.tolist()
    return lambda label: to_hex(edges[label - 1]) if label <= len(edges) else "grey"


def selection_of(layer: Shapes | Labels) -> frozenset[int]:
    if isinstance(layer, Labels):
        return frozenset([int(layer.selected_label)])
    return frozenset(int(index) + 1 for index in layer.selected_data)


def select(layer: Shapes | Labels, labels: Collection[int]) -> None:
    if isinstance(layer, Shapes):
        layer.selected_data = {label - 1 for label in labels if label <= layer.nshapes}
        layer.refresh()
    elif labels:
        layer.selected_label = min(labels)


def renumbered(number: int, event: Event) -> int:
    """A shape's number after a change to its layer's data, or 0 if it has gone."""
    if getattr(event, "action", "") != "removed":
        return number
    gone = [int(index) + 1 for index in event.data_indices]
    return 0 if number in gone or not gone else number - sum(other < number for other in gone)


def world_point(viewer: Viewer, channel: Channel, places: dict[int, float]) -> space.Matrix:
    """The sliders' point, moved to these `places` along the image's axes."""
    position = space.apply(np.linalg.inv(channel.matrix), viewer.dims.point)
    position[list(places)] = list(places.values())
    return space.apply(channel.matrix, position)


class Marker:
    """Shows on the image where the pointer is on a profile."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self.layer: Points | None = None

    def hide(self) -> None:
        if self.layer is not None and self.layer in self._viewer.layers:
            self.layer.visible = False

    def show(self, channel: Channel, y: float, x: float) -> None:
        layers = self._viewer.layers
        point = world_point(
            self._viewer, channel, dict(zip(channel.layout.yx, (y, x), strict=True))
        )
        if self.layer is None or self.layer not in layers:
            selection, units = list(layers.selection), (layers.units or ("pixel", "pixel"))[-2:]
            look = {"face_color": "white", "border_color": "black"}
            layers.append(layer := Points(ndim=2, name="profile cursor", units=units, **look))
            self.layer, layers.selection = layer, selection
        self.layer.data, self.layer.visible = point[None, -2:], True
        self.layer.size = 12 / self._viewer.scene.camera.zoom

    def remove(self) -> None:
        if self.layer is not None and self.layer in self._viewer.layers:
            self._viewer.layers.remove(self.layer)
        self.layer = None
