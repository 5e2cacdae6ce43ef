"""From a Shapes or Labels layer to paths and regions in an image's pixels.

The GUI thread only takes a snapshot of the layer. The rest can run in any thread.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from napari.layers import Labels, Shapes
from napari.viewer import Viewer
from scipy import ndimage

from napari_prl.inference.axes import Plane, loaded
from napari_prl.io.rois import Roi
from napari_prl.measure.regions import Regions
from napari_prl.measure.traces import RegionsIn
from napari_prl.widgets.common import space
from napari_prl.widgets.common.layer_images import checksum
from napari_prl.widgets.common.space import Matrix
from napari_prl.widgets.measure.channels import Channel

NAME = "name"  # the feature that holds a shape's name
_ACROSS_PLANES = (
    "It runs across planes, as in a rolled view, and errors between planes are not modelled. "
    "Draw it in the Y-X view."
)


class Outline(NamedTuple):
    """One shape, with (y, x) `points` in the image's pixels. `width` is a line's."""

    kind: str
    points: tuple[tuple[float, float], ...]
    width: int

    @property
    def is_path(self) -> bool:
        return self.kind in ("line", "path")

    def roi(self, name: str) -> Roi:
        return Roi(
            name, "ellipse" if self.kind == "ellipse" else "polygon", [np.array(self.points)]
        )


@dataclass(frozen=True, eq=False)
class Drawn:
    """A Shapes layer's contents. Its shapes are numbered from 1."""

    data: list[Matrix]
    kinds: list[str]
    widths: list[float]
    names: list[str]
    matrix: Matrix
    point: Matrix

    @classmethod
    def of(cls, viewer: Viewer, layer: Shapes) -> Self:
        data, names, seen = [points.copy() for points in layer.data], [], set[str]()
        given = layer.features[NAME].tolist() if NAME in layer.features else []
        for number, name in enumerate((given + [""] * len(data))[: len(data)], 1):
            # napari gives a new shape the name of the last.
            names.append(
                name if isinstance(name, str) and name and name not in seen else str(number)
            )
            seen.add(name)
        matrix, point = space.world_matrix(viewer, layer), np.array(viewer.dims.point, float)
        return cls(data, list(layer.shape_type), list(layer.edge_width), names, matrix, point)

    def outlines(self, channel: Channel) -> Iterator[tuple[int, Outline | str]]:
        """Each shape of the viewed plane, or why it cannot be measured.

        A shape belongs to every channel, and an area to every frame, wherever it was drawn.
        """
        layout, to_image, ndim = channel.layout, np.linalg.inv(channel.matrix), len(self.matrix) - 1
        yx, others = list(layout.yx), [a for a in layout.others if a < len(to_image) - 1]
        here = space.apply(to_image, self.point).round()
        for index, (points, kind) in enumerate(zip(self.data, self.kinds, strict=True)):
            # Axes that the layer lacks follow the sliders. Two more points measure its stroke.
            world = np.tile(self.point, (len(points) + 2, 1))
            world[:, -ndim:] = space.apply(
                self.matrix, np.vstack([points, points[0] + np.eye(ndim)[-2:]])
            )
            placed = space.apply(to_image, world)
            corners, steps = placed[:-2], (placed[-2:] - placed[0])[:, yx]
            if np.ptp(corners[:, others].round(), 0).any():
                yield index + 1, _ACROSS_PLANES
                continue
            lasting = channel.along if kind not in ("line", "path") else None
            bound = [
                axis
                for axis in others
                if layout.axes[axis] != "C" and (axis != lasting or layout.axes[axis] == "Z")
            ]
            if (corners[0, bound].round() != here[bound]).any():
                continue
            # A stroke keeps its area relative to the pixels, whatever the two layers' scales.
            own, length = (
                np.linalg.norm(np.diff(p, axis=0), axis=1).sum() for p in (points, corners[:, yx])
            )
            width = self.widths[index] * abs(np.linalg.det(steps)) * own / length if length else 1
            path = tuple((y, x) for y, x in corners[:, yx].round(6).tolist())
            yield index + 1, Outline(kind, path, max(1, round(width)))


@dataclass(frozen=True, eq=False)
class Painted:
    """A Labels layer. `key` changes whenever its labels or its place do."""

    name: str
    data: Any
    matrix: Matrix
    point: Matrix
    key: object

    @classmethod
    def of(cls, viewer: Viewer, layer: Labels, edits: int) -> Self:
        data, matrix = (
            layer.data[0] if layer.multiscale else layer.data,
            space.world_matrix(viewer, layer),
        )
        key = layer.unique_id, edits, checksum(data), matrix.tobytes()
        return cls(layer.name, data, matrix, np.array(viewer.dims.point, float), key)

    def _place(self, channel: Channel, plane: Plane) -> tuple[tuple[Any, ...], Matrix, Matrix]:
        """The index of the labels' plane there, and the image's steps and origin in it."""
        probes = np.zeros((3, len(channel.layout.shape)))
        probes[:, channel.layout.others], probes[:, channel.layout.yx] = (
            plane,
            [(0, 0), (1, 0), (0, 1)],
        )
        world, ndim = np.tile(self.point, (3, 1)), len(channel.matrix) - 1
        world[:, -ndim:] = space.apply(channel.matrix, probes[:, :ndim])
        origin, *others = space.apply(np.linalg.inv(self.matrix), world)
        moving = abs(steps := np.transpose(others - origin)).sum(1) > 1e-9
        if moving.sum() != 2:
            raise ValueError("The labels do not lie in the image's Y-X plane.")
        index = tuple(slice(None) if m else round(o) for m, o in zip(moving, origin, strict=True))
        return index, steps[moving], origin[moving]

    def index(self, channel: Channel) -> tuple[Any, ...]:
        return self._place(channel, channel.planes()[0])[0]

    def is_aligned(self, channel: Channel) -> bool:
        """Whether its pixels are the image's own."""
        _, steps, origin = self._place(channel, channel.plane)
        same = self.data.shape[-2:] == channel.layout.plane_shape
        return same and np.allclose([*steps, origin], np.eye(3, 2), atol=1e-6)

    def regions_in(self, channel: Channel) -> RegionsIn:
        shape, aligned = channel.layout.plane_shape, self.is_aligned(channel)
        _, steps, origin = self._place(channel, channel.plane)

        @lru_cache(1)
        def regions(index: tuple[Any, ...]) -> Regions:
            pairs = zip(index, self.data.shape, strict=True)
            if not all(isinstance(i, slice) or 0 <= i < length for i, length in pairs):
                return Regions([])
            flat = np.array(loaded(self.data[index]))
            if not aligned:
                flat = ndimage.affine_transform(
                    flat, steps, origin, shape, order=0, mode="grid-constant"
                )
            return Regions.of_labels(flat, shape)

        return lambda plane: regions(self._place(channel, plane)[0])
