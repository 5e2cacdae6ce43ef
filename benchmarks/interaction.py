"""How fast the docks answer. It needs a display, and about 3 GB."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import napari
import numpy as np
import pandas as pd
from qtpy.QtCore import QTimer

from benchmarks.common import counts, seconds, show
from benchmarks.viewer import wait_for
from napari_prl import run
from napari_prl.widgets.measure.dock import MeasureWidget

Times = Iterator[tuple[str, float]]
_SQUARE = np.array([(0.0, 0), (0, 20), (20, 20), (20, 0)])


@contextmanager
def _viewer() -> Iterator[napari.Viewer]:
    viewer = napari.Viewer()
    # Without a GPU, napari's own canvas would take most of the time.
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    yield viewer
    viewer.close()


def _until(action: Callable[[], object], condition: Callable[[], object]) -> tuple[float, float]:
    """The seconds until `condition`, and the GUI thread's longest pause after `action`."""
    began, timer = time.perf_counter(), QTimer(interval=5)
    action()
    ticks = [time.perf_counter()]
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    wait_for(condition)
    ticks.append(time.perf_counter())
    return ticks[-1] - began, max(np.diff(ticks))


def _dragging(name: str, shapes: napari.layers.Shapes, dock: MeasureWidget) -> Times:
    """From each move of the first shape until the plot is painted."""
    times, painted = [], [None]
    dock.plot.scene().sigPrepareForPaint.connect(lambda: painted.append(dock.answer))
    for _ in range(20):
        before = dock.answer.outlines[1]
        shapes._data_view.shift(0, np.array([1.3, 2.1]))  # what napari's mouse handler calls
        times.append(
            _until(shapes.refresh, lambda b=before: painted[-1] and painted[-1].outlines[1] != b)
        )
        del painted[:-1]
    yield f"{name}: a move, median", np.median(times, 0)[0]
    yield f"{name}: a move, slowest of 20", np.max(times, 0)[0]
    yield f"{name}: GUI thread held", np.max(times, 0)[1]


def line() -> Times:
    with _viewer() as viewer:
        viewer.add_image(counts((2048, 2048)))
        shapes = viewer.add_shapes(
            [np.array([(900, 800), (1200, 1200)])], shape_type="line", edge_width=5
        )
        _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
        wait_for(lambda: dock.settled)
        yield from _dragging("a line of 500 x 5 on 2,048 x 2,048", shapes, dock)


def movie() -> Times:
    pixels = counts((2, 500, 512, 512))

    def headless() -> None:
        list(
            run(pixels[0, 200:300], axes="TYX").posterior.maps(
                ["mean", "variance", "lower", "upper"], 0.95, [(50,)]
            )
        )

    with _viewer() as viewer:
        layers = viewer.add_image(pixels, channel_axis=0, axis_labels=("t", "y", "x"))
        _, denoise = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
        yield "run on one plane with its context", seconds(headless)
        blank = np.broadcast_to(np.float32(0), pixels.shape[1:])
        yield (
            "napari adding one layer",
            seconds(lambda: viewer.add_image(blank, contrast_limits=(0, 1)), 3),
        )
        del viewer.layers[2:]
        viewer.layers.selection = layers
        took, _ = _until(denoise.denoise, lambda: len(viewer.layers) > 2)
        yield "the first denoised plane", took
        yield "denoising: GUI thread held", _until(lambda: None, lambda: not denoise.busy)[1]
        stores, steps = [one.arrays["mean"].store for one in denoise.runs], []
        for frame in range(250, 262):

            def ready(frame: int = frame) -> bool:
                return all(store.kept((frame,)) for store in stores)

            steps.append(_until(lambda frame=frame: viewer.dims.set_point(0, frame), ready)[0])
            wait_for(lambda frame=frame: ready(frame + 1))  # as a person looks
        yield "a step to the next frame, median", np.median(steps)

        shapes = viewer.add_shapes([_SQUARE + 30 * n for n in range(4)], shape_type="ellipse")
        _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
        yield "the first traces", _until(lambda: None, lambda: dock.settled)[0]
        yield from _dragging("a trace", shapes, dock)
        places = np.random.default_rng(0).uniform(0, 490, (1000, 2))
        for kind, points in (("rectangle", _SQUARE / 2), ("line", _SQUARE[::2])):
            many = viewer.add_shapes([points + place for place in places], shape_type=kind)
            took, held = _until(
                lambda many=many: setattr(dock.form["rois"], "value", many), lambda: dock.settled
            )
            yield f"1,000 {kind}s", took
            yield f"1,000 {kind}s: GUI thread held", held


def interaction() -> None:
    show("Milliseconds", 1000 * pd.Series(dict([*line(), *movie()])), 0)


if __name__ == "__main__":
    interaction()
