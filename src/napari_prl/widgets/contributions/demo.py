"""What `napari-prl demo` shows."""

import numpy as np
from napari.viewer import Viewer

from napari_prl.widgets.common.values import PALETTE
from napari_prl.widgets.denoise.dock import DenoiseWidget
from napari_prl.widgets.measure.dock import MeasureWidget

LINE = np.array([(404.0, 153.0), (430.0, 173.0)])  # across one filament of the sample, in pixels


def open_demo(viewer: Viewer) -> tuple[DenoiseWidget, MeasureWidget]:
    """Denoise the sample and draw a line on it."""
    noisy = viewer.open_sample("napari-prl", "cell")[-1]
    _, denoise = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
    denoise.denoise()
    placed = {"scale": noisy.scale, "units": noisy.units}
    look = {"edge_width": 3, "edge_color": PALETTE[0], "face_color": "transparent"}
    viewer.add_shapes([LINE], shape_type="line", name="ROIs", **look, **placed).mode = "select"
    _, measure = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
    return denoise, measure
