"""What `napari-prl demo` shows."""

from typing import Any

import numpy as np

from napari_prl.widgets import runs
from napari_prl.widgets.plots import PALETTE

LINE = np.array([(404.0, 153.0), (430.0, 173.0)])  # across one filament of the sample, in pixels


def open_demo(viewer: Any) -> tuple[Any, Any]:
    """Denoise the sample and draw a line on it. Returns the Denoise and the Measure widget."""
    noisy = viewer.open_sample("napari-prl", "cell")[-1]
    _, denoise = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
    _, measure = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")

    def draw(*_: object) -> None:
        runs.events.published.disconnect(draw)
        viewer.add_shapes(
            [LINE],
            shape_type="line",
            name="measurements",
            edge_width=3,
            edge_color=PALETTE[0],
            scale=noisy.scale,
            units=noisy.units,
        ).mode = "select"

    runs.events.published.connect(draw)
    denoise.denoise()
    return denoise, measure
