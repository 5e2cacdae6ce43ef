"""From a Shapes or Labels layer to paths and regions in an image's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import points_in_poly

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.tiles import Box
from napari_prl.measure.regions import Region, regions_of
from napari_prl.widgets import space
from napari_prl.widgets.space import Matrix


@dataclass(frozen=True)
class Outline:
    """One shape, with (y, x) `points` in the image's pixels. `number` counts from 1."""

    number: int
    kind: str
    plane: Plane
    points: tuple[tuple[float, float], ...]
    width: int

    @property
    def is_path(self) -> bool:
        return self.kind in ("line", "path")

    def region(self, bounds: Box) -> Region:
        """The pixels whose centres lie inside."""
        points = np.array(self.points)
        (top, left), (bottom, right) = np.ceil(points.min(0)), np.floor(points.max(0)) + 1
        box = Box(int(top), int(left), int(bottom), int(right)) & bounds
        if not box.area:
            raise ValueError("It is outside the image, or holds no pixel.")
        pixels = np.indices(box.shape).reshape(2, -1).T + box[:2]
        if self.kind == "ellipse":  # given by the corners of its bounding parallelogram
            to_circle = np.linalg.pinv((points[[1, 3]] - points[0]) / 2)
            inside = np.square((pixels - points.mean(0)) @ to_circle).sum(1) <= 1
        else:
            inside = points_in_poly(pixels, points)
        if not inside.any():
            raise ValueError("It is outside the image, or holds no pixel.")
        return Region(self.number, box, inside.reshape(box.shape))


@dataclass(frozen=True)
class Frame:
    """An image's place in the viewer. `matrix` takes its data coordinates to the world's."""

    viewer: Any
    layout: Layout
    matrix: Matrix
    colour: int

    def _to_image(self, layer: Any, points: Matrix) -> Matrix:
        """A layer's data coordinates in the image's. Axes that it lacks follow the sliders."""
        world = np.tile(np.array(self.viewer.dims.point, float), (len(points), 1))
        world[:, -layer.ndim :] = space.apply(space.world_matrix(self.viewer, layer), points)
        return space.apply(np.linalg.inv(self.matrix), world)

    def _plane(self, points: Matrix) -> Plane:
        planes = [space.planes_at(self.layout, point) for point in points]
        if any(other != planes[0] for other in planes):
            raise ValueError(
                "It runs across planes, as in a rolled view, and errors between planes are not "
                "modelled. Draw it in the Y-X view."
            )
        if not planes[0]:
            raise ValueError("It lies outside the stack.")
        return planes[0][min(self.colour, len(planes[0]) - 1)]

    def on_show(self, shapes: Any) -> list[int]:
        """The indices of the shapes on the present slice."""
        dims, matrix = self.viewer.dims, space.world_matrix(self.viewer, shapes)
        hidden = [
            axis - dims.ndim for axis in dims.not_displayed if axis >= dims.ndim - shapes.ndim
        ]
        here = space.apply(np.linalg.inv(matrix), dims.point)[hidden]
        return [
            index
            for index, points in enumerate(shapes.data)
            if (
                (points[:, hidden].min(0) - 0.5 <= here) & (here <= points[:, hidden].max(0) + 0.5)
            ).all()
        ]

    def outline(self, shapes: Any, index: int, points: Matrix, kind: str, edge: float) -> Outline:
        yx = list(self.layout.yx)
        placed = self._to_image(shapes, np.vstack([points, points[0] + np.eye(shapes.ndim)[-2:]]))
        corners, steps = placed[:-2], (placed[-2:] - placed[0])[:, yx]
        # A stroke keeps its area relative to the pixels, whatever the two layers' scales.
        lengths = [
            np.linalg.norm(np.diff(p, axis=0), axis=1).sum() for p in (points, corners[:, yx])
        ]
        width = edge * abs(np.linalg.det(steps)) * lengths[0] / lengths[1] if lengths[1] else 1
        path = tuple((y, x) for y, x in corners[:, yx].tolist())
        return Outline(index + 1, kind, self._plane(corners), path, max(1, round(width)))

    def labelled(self, labels: Any) -> tuple[Plane, Iterator[Region]]:
        """The viewed plane, and the regions of a Labels layer on it, read only when iterated."""
        here, yx = (
            space.apply(np.linalg.inv(self.matrix), self.viewer.dims.point),
            list(self.layout.yx),
        )
        plane, probes = self._plane(here[None]), np.tile(here, (3, 1))
        probes[:, yx] = [(0, 0), (1, 0), (0, 1)]
        world = np.tile(np.array(self.viewer.dims.point, float), (3, 1))
        world[:, -len(here) :] = space.apply(self.matrix, probes)
        origin, *others = space.to_data(self.viewer, labels, world)
        steps, data = (
            np.transpose(others - origin),
            labels.data[0] if labels.multiscale else labels.data,
        )
        moving = abs(steps).sum(1) > 1e-9
        index = [slice(None) if m else round(o) for m, o in zip(moving, origin, strict=True)]
        inside = all(
            m or 0 <= round(o) < n for m, o, n in zip(moving, origin, data.shape, strict=True)
        )
        if moving.sum() != 2 or not inside:
            raise ValueError("The labels do not lie in this plane of the image.")

        def regions() -> Iterator[Region]:
            flat, shape = np.asarray(data[tuple(index)]), self.layout.plane_shape
            if flat.shape != shape or not np.allclose(
                [*steps[moving], origin[moving]], np.eye(3, 2), atol=1e-6
            ):
                flat = ndimage.affine_transform(
                    flat, steps[moving], origin[moving], shape, order=0, mode="grid-constant"
                )
            yield from regions_of(flat, shape)

        return plane, regions()
