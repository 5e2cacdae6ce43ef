"""Times one contender on some files, in a process of its own, for `benchmarks.speed`.

Imports wait inside the functions, as peers have another environment.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from benchmarks.peers import Denoiser, bm3d, careamics, careamics_3d

_ENOUGH_SECONDS, _MOST_CALLS = 6, 15


def run() -> Denoiser:
    import napari_prl

    return lambda image: napari_prl.run(image, device="cpu", context=None).maps()


def run_with_context() -> Denoiser:
    import napari_prl

    return lambda stack: napari_prl.run(stack, axes="TYX", device="cpu").maps()


def paper() -> Denoiser:
    """Untrained, as its speed does not depend on its weights."""
    import napari_prl
    from napari_prl.model.paper import PaperArchitecture, PaperPRL

    model = napari_prl.Model(PaperPRL(PaperArchitecture(scale=20, shift=0.5)).eval(), "paper")
    return lambda image: napari_prl.run(image, model, device="cpu")


def widget(again: bool = False) -> Denoiser:
    """The seconds from the click until four new layers are in the viewer and complete."""
    import napari

    from benchmarks.viewer import wait_for

    viewer = napari.Viewer(show=False)
    _, dock = viewer.window.add_plugin_dock_widget("napari-prl", "Denoise")
    dock.form.show_values(device="cpu", context_name="none")

    def click(image: Any) -> float:
        if not again or not viewer.layers or viewer.layers[0].data.shape != image.shape:
            viewer.layers.clear()
            viewer.add_image(image)
            if again:
                click(image)
        began = time.perf_counter()
        dock.denoise_button.click()
        wait_for(lambda: not dock.busy)
        assert dock.runs[0].complete, dock.status.text()
        return time.perf_counter() - began

    return click


def widget_again() -> Denoiser:
    """A second run, which has its layers already."""
    return widget(again=True)


def _median_seconds(work: Callable[[Any], object], image: Any) -> float:
    times = list[float]()
    while sum(times) < _ENOUGH_SECONDS and len(times) < _MOST_CALLS:
        began = time.perf_counter()
        outcome = work(image)
        times.append(outcome if isinstance(outcome, float) else time.perf_counter() - began)
    return float(np.median(times))


def main(name: str, patience: str, report: str, *files: str) -> None:
    """Leaves out a file that would take over `patience` seconds at the pace of the last one."""
    ours = (run, run_with_context, widget, widget_again, paper)
    contenders = {f.__name__: f for f in (*ours, careamics, careamics_3d, bm3d)}
    denoise, seconds, pace = contenders[name](), {}, 0.0
    denoise(tifffile.imread(files[0])[..., :64, :64][:64])
    for file in files:
        image = tifffile.imread(file)
        if pace * image.size <= float(patience):
            seconds[Path(file).stem] = _median_seconds(denoise, image)
            pace = seconds[Path(file).stem] / image.size
    Path(report).write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
