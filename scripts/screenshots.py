"""Make the pictures in docs/images. It needs a display.

python -m scripts.screenshots [--theme light] [--folder FOLDER]
"""

import os
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import typer

from benchmarks.viewer import wait_for
from napari_prl.widgets.demo import open_demo
from napari_prl.widgets.sample_data import cell_truth


def _viewer(theme: str) -> napari.Viewer:
    viewer = napari.Viewer(title="napari-prl")
    viewer.theme = theme
    viewer.window.resize(1366, 740)
    return viewer


def _shoot(viewer: napari.Viewer, path: Path) -> None:
    settled = time.monotonic() + 1
    wait_for(lambda: time.monotonic() > settled)
    viewer.screenshot(str(path), canvas_only=False, flash=False)
    viewer.close()


def demo(viewer: napari.Viewer) -> None:
    _, measure = open_demo(viewer)
    wait_for(lambda: measure.answer and measure.answer.profiles and measure.peaks.isVisible())


def regions(viewer: napari.Viewer) -> None:
    noisy = viewer.open_sample("napari-prl", "cell")[-1]
    _, denoise = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
    denoise.denoise()
    wait_for(lambda: not denoise.busy)
    viewer.window.remove_dock_widget(denoise)
    corners = np.array([(-9, -9), (-9, 9), (9, 9), (9, -9)])
    spots = [corners + centre for centre in ((95, 64), (343, 200), (325, 392))]
    viewer.add_shapes(
        [*spots, np.array([(330, 55), (365, 70)])],
        shape_type=["ellipse", "ellipse", "rectangle", "line"],
        name="measurements",
        edge_color="#2f9be0",
        edge_width=2,
        face_color="transparent",
        scale=noisy.scale,
        units=noisy.units,
    )
    _, measure = viewer.window.add_plugin_dock_widget("napari-prl", "Measure")
    measure.samples.setChecked(True)
    wait_for(lambda: measure.export_button.isEnabled())


def finetune(viewer: napari.Viewer) -> None:
    """A detector with a ripple that the shipped model has never seen."""
    rng, truth = np.random.default_rng(0), 20 * cell_truth()
    ripple = 3 * np.sin(np.tensordot([0.3, 0.9], np.indices(truth.shape), 1))
    clean = viewer.add_image(rng.poisson(30 * truth), name="long exposure")
    noisy = viewer.add_image(rng.poisson(truth) + ripple, name="short exposure")
    _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Fine-tune")
    dock.noisy.choose(noisy)
    dock.clean.choose(clean)
    dock.seconds.setValue(12)
    dock.train()
    wait_for(lambda: not dock.busy)


def screenshots(theme: str = "dark", folder: Path = Path("docs/images")) -> None:
    with tempfile.TemporaryDirectory() as models:
        os.environ["NAPARI_PRL_MODELS"] = models
        for scene in (demo, regions, finetune):
            scene(viewer := _viewer(theme))
            _shoot(viewer, folder / f"{scene.__name__}.png")


if __name__ == "__main__":
    typer.run(screenshots)
