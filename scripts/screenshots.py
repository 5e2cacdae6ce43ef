"""Make the pictures in docs/images. It needs a display.

python -m scripts.screenshots [--theme light] [--folder FOLDER]
"""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import napari
import numpy as np
import typer

from benchmarks.viewer import wait_for
from napari_prl.simulate.calcium import CENTRES
from napari_prl.widgets.contributions.demo import open_demo
from napari_prl.widgets.contributions.sample_data import cell_truth

Shots = Iterator[str]  # a scene yields a name whenever it is ready for a picture


def demo(viewer: napari.Viewer) -> Shots:
    denoise, measure = open_demo(viewer)
    wait_for(lambda: measure.settled and not denoise.busy)
    yield "demo"


def calcium(viewer: napari.Viewer) -> Shots:
    viewer.layers.selection = viewer.open_sample("napari-prl", "calcium")[2:]
    _, denoise = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
    denoise.denoise()
    wait_for(lambda: not denoise.busy)
    yield "channels"
    _, measure = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
    measure.draw("Ellipse")
    shapes, corners = measure.form.value.rois, np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    shapes.add_ellipses([10 * corners + centre for centre in CENTRES[:3]])
    shapes.add_rectangles([(8, 30) * corners + (148, 80)])
    shapes.mode = "select"
    measure.form.show_values(all_channels=False, background=4, quantity="dF/F")
    measure.form["image"].value = viewer.layers["GCaMP mean"]
    wait_for(lambda: measure.settled)
    yield "traces"
    measure.sharing.export(Path(tempfile.gettempdir(), "figure.png"))
    shapes.add_lines([np.array([(36, 15), (42, 140)])], edge_width=3)
    measure.form.show_values(all_channels=True)
    measure.form["plot"].value = "Kymograph"
    wait_for(lambda: measure.settled)
    yield "kymograph"


def finetune(viewer: napari.Viewer) -> Shots:
    """A detector with a ripple that the shipped model has never seen."""
    rng, truth = np.random.default_rng(0), 20 * cell_truth()
    ripple = 3 * np.sin(np.tensordot([0.3, 0.9], np.indices(truth.shape), 1))
    clean = viewer.add_image(rng.poisson(30 * truth), name="long exposure")
    viewer.add_image(rng.poisson(truth) + ripple, name="short exposure")
    _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Fine-tune")
    dock.form.show_values(clean=clean, seconds=24)
    dock.train()
    wait_for(lambda: not dock.busy)
    yield "finetune"


def screenshots(theme: str = "dark", folder: Path = Path("docs/images")) -> None:
    with tempfile.TemporaryDirectory() as models:
        os.environ["NAPARI_PRL_MODELS"] = models
        for scene in (demo, calcium, finetune):
            viewer = napari.Viewer(title="napari-prl")
            viewer.theme = theme
            viewer.window.resize(1366, 740)
            for name in scene(viewer):
                settled = time.monotonic() + 1
                wait_for(lambda settled=settled: time.monotonic() > settled)
                viewer.screenshot(str(folder / f"{name}.png"), canvas_only=False, flash=False)
            viewer.close()


if __name__ == "__main__":
    typer.run(screenshots)
