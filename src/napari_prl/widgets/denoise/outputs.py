"""Putting a run's maps, and the places that the check marks, into the viewer as layers."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from napari.layers import Image, Layer, Shapes
from napari.utils.notifications import show_error
from napari.viewer import Viewer

from napari_prl.inference.axes import Plane, relative
from napari_prl.results import provenance
from napari_prl.results.check import Check
from napari_prl.widgets.common import runs, space
from napari_prl.widgets.common.layer_images import KEY
from napari_prl.widgets.common.runs import Record, Run
from napari_prl.widgets.common.values import COLORMAPS, fitted_contrast
from napari_prl.widgets.denoise import looks
from napari_prl.widgets.denoise.on_demand import OnDemand

UNCERTAINTY = ("variance", "lower", "upper")
_BOTTOM_TO_TOP = ("samples", "lower", "upper", "mean", "noise", "width", "sd", "variance")
_TITLES = {
    "lower": "lower {level}",
    "upper": "upper {level}",
    "width": "interval width {level}",
    "sd": "SD",
    "noise": "removed noise",
}
_MOST_MARKS = 100


def _title(name: str, run: Run, level: float) -> str:
    return f"{run.name} {_TITLES.get(name, name).format(level=f'{100 * level:g}%')}"


def _register(layer: Layer, name: str, run: Run) -> None:
    own = {"level": run.level, "map": name, "source": run.name, "source_layer": run.source_layer}
    entries = provenance.of_settings(run.result.posterior, run.level) | own
    layer.metadata[KEY] = Record(entries, run, layer)


def _look(name: str, run: Run, like: Image) -> dict[str, Any]:
    if name not in COLORMAPS:
        return looks.look_of(like)
    plane = next((p for p in run.viewed if not run.planes or p in run.planes), run.corner)
    values = run.result.layout.read(run.arrays[name], relative(plane, run.corner))
    return {"colormap": COLORMAPS[name], "contrast_limits": fitted_contrast(values, name)}


def refresh(viewer: Viewer, source_layer: str) -> None:
    for layer in runs.outputs_of(viewer, source_layer).values():
        layer.refresh()


def serve_viewer(viewer: Viewer, run: Run, post: Callable[..., object]) -> None:
    """Have a run that is computed on demand keep the viewer live. `post` is to the GUI thread."""
    if not isinstance(lazy := run.arrays["mean"], OnDemand):
        return
    window, layout, source_layer = weakref.ref(viewer), run.result.layout, run.source_layer
    store = weakref.proxy(lazy.store)

    def is_drawing(planes: list[Plane]) -> bool:
        if (viewer := window()) is None or threading.current_thread() != threading.main_thread():
            return False
        layers = runs.outputs_of(viewer, source_layer).values()
        layer = next((one for one in layers if one.data.ndim == len(layout.shape)), None)
        if store.paused or layer is None:
            return True
        spanned = space.spanned_planes(viewer, layer, layout)
        return not spanned or set(planes) == spanned

    def arrived() -> None:
        if viewer := window():
            refresh(viewer, source_layer)

    lazy.store.is_drawing = is_drawing
    lazy.store.on_ready = lambda: post(arrived)
    lazy.store.on_error = lambda text: post(show_error, text)


@contextmanager
def _undisturbed(viewer: Viewer, run: Run) -> Iterator[None]:
    """Changing layers moves the sliders and the selection, and has napari read other planes."""
    point, selection = viewer.dims.point, list(viewer.layers.selection)
    store = getattr(run.arrays.get("mean"), "store", None)
    if store is not None:
        store.paused = True
    try:
        yield
        kept = min(len(point), viewer.dims.ndim)
        viewer.dims.point = (*viewer.dims.point[:-kept], *point[-kept:])
        if selection := [layer for layer in selection if layer in viewer.layers]:
            viewer.layers.selection = selection
    finally:
        if store is not None:
            store.paused = False
            store.want(run.viewed, awaited=not all(map(store.kept, run.viewed)))


def _add(viewer: Viewer, run: Run, name: str, like: Image, old: Layer | None = None) -> None:
    """Above the source's other layers, and so below any ROIs. `old` is reused if it fits."""
    settings = {
        "name": _title(name, run, run.level),
        "visible": name == "mean",
        **run.placements[name == "samples"],
        **_look(name, run, like),
    }
    data = run.arrays[name]
    if old is not None and (old.data.shape, old.rgb) == (data.shape, run.rgb):
        layer = old  # napari takes a third of a second to remove a layer and add another
        layer.data = data
        looks.set_contrast(layer, settings.pop("contrast_limits"))
        for key, value in settings.items():
            if not np.array_equal(getattr(layer, key), value):
                setattr(layer, key, value)
        _register(layer, name, run)
    else:
        if old is not None:
            viewer.layers.remove(old)
        _register(layer := Image(data, rgb=run.rgb, multiscale=False, **settings), name, run)
        family = [like, *runs.outputs_of(viewer, run.source_layer).values()]
        if name in COLORMAPS:  # over every channel, or it would be added to them
            family = [one for one in viewer.layers if runs.is_image(one)]
            layer.colorbar.visible = True
        viewer.layers.insert(1 + max(map(viewer.layers.index, family)), layer)
    if name not in COLORMAPS and isinstance(run.link, looks.Link):
        run.link.add(layer)


def publish(viewer: Viewer, run: Run, source: Image, uncertainty: bool) -> None:
    """Replace the source's earlier outputs. Without `uncertainty`, those layers wait."""
    earlier = runs.outputs_of(viewer, run.source_layer)
    for before in filter(None, map(runs.maker_of, earlier.values())):
        before.link = None
    run.link, uncertainty = looks.Link(source), uncertainty or "variance" in earlier
    with _undisturbed(viewer, run):
        for name in sorted(run.arrays, key=_BOTTOM_TO_TOP.index):
            if uncertainty or name not in UNCERTAINTY:
                _add(viewer, run, name, source, earlier.pop(name, None))
        for layer in earlier.values():
            viewer.layers.remove(layer)
    looks.show(viewer, run, denoised=True)


def show_uncertainty(viewer: Viewer, run: Run, shown: bool) -> None:
    """Add the bounds and show the variance, or take all three away."""
    layers = runs.outputs_of(viewer, run.source_layer)
    like = layers.get("mean") or runs.source_for(viewer, run)
    with _undisturbed(viewer, run):
        for name in reversed(UNCERTAINTY):
            if shown and name not in layers and like is not None:
                _add(viewer, run, name, like)
            elif not shown and name in layers:
                viewer.layers.remove(layers[name])
        if variance := runs.outputs_of(viewer, run.source_layer).get("variance"):
            variance.visible = True


def update_level(viewer: Viewer, run: Run) -> None:
    """Give the existing layers the run's new arrays. A user's own name stays."""
    with _undisturbed(viewer, run):
        for name, layer in runs.outputs_of(viewer, run.source_layer).items():
            if layer.name.startswith(_title(name, run, layer.metadata[KEY]["level"])):
                layer.name = _title(name, run, run.level)
            _register(layer, name, run)
            if name in run.arrays and layer.data is not run.arrays[name]:
                layer.data = run.arrays[name]


def mark_findings(viewer: Viewer, run: Run, check: Check) -> None:
    """A layer of boxes, if the check names any places."""
    layout, boxes = run.result.layout, []
    places = [place for finding in check.details for place in finding.places]
    for plane, box in places[:_MOST_MARKS]:
        corners = np.empty((4, len(layout.shape)))
        corners[:, layout.others] = relative(plane, run.corner)
        corners[:, layout.yx[0]] = np.subtract([box.top, box.top, box.bottom, box.bottom], 0.5)
        corners[:, layout.yx[1]] = np.subtract([box.left, box.right, box.right, box.left], 0.5)
        boxes.append(corners[:, : len(layout.shape) - run.rgb])
    layers = runs.outputs_of(viewer, run.source_layer)
    if boxes and layers and "check" not in layers:
        look = {"edge_color": "red", "face_color": "transparent", "name": f"{run.name} check"}
        _register(layer := Shapes(boxes, **look, **run.placements[False]), "check", run)
        with _undisturbed(viewer, run):
            viewer.layers.append(layer)
