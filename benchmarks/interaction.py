"""How fast the Measure widget follows the hand, on a 2,048 x 2,048 image. Needs a display."""

import time

import napari
import numpy as np
import pandas as pd

from benchmarks.common import counts, seconds, show
from benchmarks.viewer import wait_for
from napari_prl import run


def dragging(image: np.ndarray) -> list[float]:
    """Seconds from each move of a line, 500 px long and 5 wide, until its band is painted."""
    viewer = napari.Viewer()
    viewer.add_image(image)
    line = np.array([(900.0, 800.0), (1200.0, 1200.0)])
    shapes = viewer.add_shapes([line], shape_type="line", edge_width=5)
    _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
    wait_for(lambda: dock.answer and dock.export_button.isEnabled())
    # Without a GPU, napari's own canvas would take most of the time.
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    times, painted = [], []
    dock.plot.scene().sigPrepareForPaint.connect(lambda: painted.append(dock.answer.question))
    for _ in range(40):
        before, began = dock.answer.question, time.perf_counter()
        shapes._data_view.shift(0, np.array([1.3, 2.1]))  # what napari's mouse handler calls
        shapes.refresh()
        wait_for(lambda before=before: painted and painted[-1] != before)
        times.append(time.perf_counter() - began)
    viewer.close()
    return times


def interaction() -> None:
    image = counts((2048, 2048))
    times = {"a move of the line, median": np.median(moves := dragging(image))}
    times["a move of the line, slowest of 40"] = max(moves)
    labels = np.zeros((46, 44, 46, 44), int)
    labels[:, :21, :, :21] = np.arange(1, 46**2 + 1).reshape(46, 1, 46, 1)
    labels = np.pad(labels.reshape(2024, 2024), (0, 24))
    labels[labels > 2000] = 0
    result = run(image)
    began = time.perf_counter()
    result.regions(labels)
    times["2,000 regions of 21 x 21, first call"] = time.perf_counter() - began
    times["another credible level"] = seconds(lambda: result.interval(0.68), 2)
    show("Milliseconds", 1000 * pd.Series(times), 0)


if __name__ == "__main__":
    interaction()
