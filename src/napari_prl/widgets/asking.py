"""From the viewer's layers to a question for the Measure dock's background work."""

from typing import Any

import numpy as np
from napari.layers import Labels, Shapes

from napari_prl.inference.engine import Engine
from napari_prl.measure.profiles import Band
from napari_prl.results.result import Result
from napari_prl.widgets import outputs, runs, space
from napari_prl.widgets.measuring import Question
from napari_prl.widgets.shapes import Frame
from napari_prl.widgets.space import Matrix


class Subject:
    """An image layer to measure: a raw one, or one that Denoise made."""

    def __init__(self, viewer: Any, layer: Any) -> None:
        self.viewer, self.layer = viewer, layer
        self._unseen: Result | None = None  # for an image that Denoise has not been run on

    def _source(self) -> tuple[str, Result, Matrix]:
        """The source's name and result, and the matrix from its coordinates to the layer's."""
        layer, run = self.layer, runs.run_of(self.viewer, self.layer)
        shift = np.eye(layer.ndim + 1)
        if run is None and runs.KEY in layer.metadata:
            raise ValueError(
                "This layer is a result without its posterior. Choose the noisy image instead."
            )
        if run is None:
            self._unseen = self._unseen or Result(space.layer_image(layer), Engine(), 0.95)
            return layer.name, self._unseen, shift
        if runs.is_output(layer):
            stacked = layer.metadata[runs.KEY]["map"] == "samples"
            for axis, start in zip(run.result.layout.others, outputs.corner_of(run), strict=True):
                if axis + stacked < layer.ndim:
                    shift[axis + stacked, -1] = -start
            shift = shift[:, stacked:]
        return run.name, run.result, shift

    def _physical(self, shift: Matrix, result: Result) -> tuple[Matrix, str]:
        """What takes a (y, x) step in pixels to a physical one, and that one's unit."""
        size, yx, steps = shift.shape[1], list(result.layout.yx), result.image.steps
        down, across = (self.layer.units[axis + self.layer.ndim + 1 - size] for axis in yx)
        if str(across) == "pixel" and {"Y", "X"} <= steps.keys():  # known from the layer's file
            return np.diag([steps["Y"], steps["X"]]), "µm"
        scale = (space.own_matrix(self.layer) @ shift)[-size:][np.ix_(yx, yx)]
        if down.is_compatible_with(across):
            scale[0] *= (1 * down).to(across).magnitude
        return scale, "px" if str(across) == "pixel" else f"{across:~P}".replace("μ", "µ")

    def ask(self, shapes: Any, colour: int, level: float, band: Band) -> tuple[Question, Frame]:
        """The question that a Shapes or Labels layer puts, and where the image lies."""
        name, result, shift = self._source()
        matrix = (space.world_matrix(self.viewer, self.layer) @ shift)[-shift.shape[1] :]
        frame = Frame(self.viewer, result.layout, matrix, colour)
        scale, unit = self._physical(shift, result)
        outlines, problems = [], []
        if isinstance(shapes, Shapes):
            drawn = list(zip(shapes.data, shapes.shape_type, shapes.edge_width, strict=True))
            for index in frame.on_show(shapes):
                try:
                    outlines.append(frame.outline(shapes, index, *drawn[index]))
                except ValueError as error:
                    problems.append(f"Shape {index + 1}: {error}")
        question = Question(
            result.posterior,
            name,
            tuple(outlines),
            tuple(map(tuple, scale.tolist())),
            unit,
            level,
            band,
            tuple(problems),
            frame.labelled(shapes) if isinstance(shapes, Labels) else None,
        )
        return question, frame
