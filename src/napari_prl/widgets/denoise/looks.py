"""Keeping the raw image and its denoised layers looking alike."""

import weakref
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.events import Event
from napari.viewer import Viewer

from napari_prl.inference.axes import Plane
from napari_prl.inference.plan import channel_axis
from napari_prl.widgets.common import runs
from napari_prl.widgets.common.runs import Run
from napari_prl.widgets.common.values import COLORMAPS, fitted_contrast

_LINKED = ("contrast_limits", "gamma", "colormap")


def look_of(layer: Image) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in (*_LINKED, "blending", "opacity")}


def set_contrast(layer: Image, limits: tuple[float, float]) -> None:
    low, high = layer.contrast_limits_range
    layer.contrast_limits_range = min(low, limits[0]), max(high, limits[1])
    layer.contrast_limits = limits


class Link:
    """What is changed on one layer of intensities is changed on all. It keeps none of them alive.

    Where channels lie along a slider, each has its own contrast.
    """

    def __init__(self, source: Image) -> None:
        self._layers, self._busy = weakref.WeakSet[Image](), False
        self._channel: int | None = None
        self._contrasts = dict[tuple[str, int], tuple[float, float]]()
        self.add(source)

    def add(self, layer: Image) -> None:
        self._layers.add(layer)
        for name in _LINKED:
            getattr(layer.events, name).connect(self._copy)  # napari holds it weakly

    def _copy(self, event: Event) -> None:
        if self._busy or event.type not in _LINKED:
            return
        self._busy, value = True, getattr(event.source, event.type)
        try:
            for layer in [layer for layer in self._layers if layer is not event.source]:
                if event.type == "contrast_limits":
                    set_contrast(layer, value)
                else:
                    setattr(layer, event.type, value)
        finally:
            self._busy = False

    def follow_channel(self, viewer: Viewer, run: Run, plane: Plane) -> None:
        layout = run.result.layout
        if run.rgb or run.planes or (axis := channel_axis(layout)) is None:
            return
        if (channel := plane[layout.others.index(axis)]) == self._channel:
            return
        for name, layer in runs.outputs_of(viewer, run.source_layer).items():
            if name != "mean" and name not in COLORMAPS:
                continue
            if self._channel is not None:
                self._contrasts[name, self._channel] = tuple(layer.contrast_limits)
            if (limits := self._contrasts.get((name, channel))) is None:
                values = layout.read(
                    run.result.image.pixels if name == "mean" else layer.data, plane
                )
                limits = fitted_contrast(values, name) if np.isfinite(values).any() else None
            if limits is not None:
                set_contrast(layer, limits)
        self._channel = channel


def show(viewer: Viewer, run: Run, denoised: bool) -> None:
    """Either the mean or the raw image. A lone plane leaves the rest of a raw stack in view."""
    source, outputs = runs.source_for(viewer, run), runs.outputs_of(viewer, run.source_layer)
    if source is not None and "mean" in outputs:
        partial = run.result.layout.holding(run.planes) != run.result.layout
        outputs["mean"].visible = denoised
        source.visible = not denoised or (partial and source.blending == "translucent")


def flip(viewer: Viewer) -> None:
    """Between raw and denoised, for each channel that is on show."""
    means = {
        run: runs.outputs_of(viewer, run.source_layer).get("mean") for run in runs.runs_in(viewer)
    }
    denoised = [run for run, mean in means.items() if mean is not None and mean.visible]
    raw = [run for run in means if (one := runs.source_for(viewer, run)) and one.visible]
    for run in denoised or raw:
        show(viewer, run, denoised=not denoised)
