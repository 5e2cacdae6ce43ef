"""Seeded random actions on a real viewer. None may raise, leak, or leave a stale number."""

import gc
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import napari
import numpy as np
import typer
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from benchmarks.viewer import wait_for
from napari_prl.widgets.common import runs
from napari_prl.widgets.common.panel import Panel

_SIDE = 32
_DOCKS = ("Denoise", "Measure", "Fine-tune")


class User:
    """Each public method is something that a user does."""

    def __init__(self, viewer: napari.Viewer, rng: np.random.Generator) -> None:
        self._viewer, self._rng = viewer, rng
        self._docks: dict[str, Panel] = {}
        self.opened: list[Panel] = []
        self.verified = 0

    def _pick[T](self, items: list[T]) -> list[T]:
        return [items[self._rng.integers(len(items))]] if items else []

    def _layer(self, fits: Callable[[Layer], bool] = lambda _: True) -> list[Layer]:
        return self._pick(list(filter(fits, self._viewer.layers)))

    def _dock(self, name: str) -> Panel:
        if name not in self._docks:
            _, self._docks[name] = self._viewer.window.add_plugin_dock_widget("napari-prl", name)
            self.opened.append(self._docks[name])
        return self._docks[name]

    def add_image(self) -> None:
        if len(self._viewer.layers) < 8:
            shape = (*[7] * self._rng.integers(2), _SIDE, _SIDE)
            pixels = self._rng.poisson(self._rng.uniform(2, 50), shape)
            blending = str(self._rng.choice(["additive", "translucent"]))
            self._viewer.add_image(pixels, blending=blending)

    def add_labels(self) -> None:
        if not self._layer(lambda layer: isinstance(layer, Labels)):
            self._viewer.add_labels(self._rng.integers(4, size=(4, 4)).repeat(8, 0).repeat(8, 1))

    def draw(self) -> None:
        if self._viewer.dims.displayed != tuple(range(self._viewer.dims.ndim))[-2:]:
            return
        for shapes in self._layer(lambda layer: layer.name == "drawn") or [
            self._viewer.add_shapes(name="drawn", ndim=2)
        ]:
            corners = self._rng.uniform(-4, _SIDE + 4, (2, 2))
            shapes.add(corners, shape_type=str(self._rng.choice(["line", "rectangle", "ellipse"])))

    def delete_shape(self) -> None:
        for shapes in self._layer(lambda layer: isinstance(layer, Shapes) and layer.nshapes > 0):
            shapes.selected_data = {int(self._rng.integers(shapes.nshapes))}
            shapes.remove_selected()

    def delete(self) -> None:
        for layer in self._layer():
            self._viewer.layers.remove(layer)

    def rename(self) -> None:
        for layer in self._layer(lambda layer: layer.name != "drawn"):
            layer.name = f"<b>{self._rng.integers(100)}</b>"

    def edit(self) -> None:
        for layer in self._layer(lambda layer: runs.is_raw(layer) or isinstance(layer, Labels)):
            if self._rng.random() < 0.5:
                layer.data = np.roll(layer.data, 3, -1)
            else:
                layer.data[..., 4:9] += 1
                layer.refresh(force=True)

    def reorder(self) -> None:
        if count := len(self._viewer.layers):
            self._viewer.layers.move(*self._rng.integers(count, size=2).tolist())

    def select(self) -> None:
        self._viewer.layers.selection = {*self._layer(), *self._layer(runs.is_image)}

    def hide_or_show(self) -> None:
        for layer in self._layer():
            layer.visible = not layer.visible

    def slide(self) -> None:
        for axis in self._pick(list(self._viewer.dims.not_displayed)):
            self._viewer.dims.set_current_step(axis, int(self._rng.integers(7)))

    def roll(self) -> None:
        """napari itself fails on flat Shapes and Labels in a rolled view, so it rolls back."""
        dims = self._viewer.dims
        if all(
            layer.ndim == dims.ndim or isinstance(layer, Image) for layer in self._viewer.layers
        ):
            dims.roll()
            self.run()
            QApplication.processEvents()
            dims.order = tuple(range(dims.ndim))

    def run(self) -> None:
        dock = self._dock("Denoise")
        dock.form.show_values(whole_stack=self._rng.random() < 0.7)
        dock.denoise_button.click()

    def cancel(self) -> None:
        self._dock("Denoise").cancel_button.click()

    def look_at_results(self) -> None:
        dock = self._dock("Denoise")
        for control in self._pick([dock.flip_button, *dock.uncertainty.values()]):
            control.click()
        self._viewer.cursor.position = tuple(self._rng.uniform(0, 7, self._viewer.dims.ndim))

    def set_level(self) -> None:
        if (control := self._dock(str(self._rng.choice(_DOCKS[:2]))).form["percent"]).enabled:
            control.value = float(self._rng.choice([68, 95]))

    def choose(self) -> None:
        form = self._dock("Measure").form
        form["background"].value = int(self._rng.choice([0, 0, 1, 2]))
        for name in self._pick(["image", "rois", "plot", "quantity"]):
            for value in self._pick(list(form[name].choices)):
                form[name].value = value

    def open_or_close_a_dock(self) -> None:
        if (name := str(self._rng.choice(_DOCKS))) in self._docks:
            self._viewer.window.remove_dock_widget(self._docks.pop(name))
        else:
            self._dock(name)

    def wait(self) -> None:
        """Then every number on show must follow from the layers as they are."""
        measure, denoise = self._dock("Measure"), self._dock("Denoise")
        wait_for(lambda: measure.settled, 120)
        measure.look_for_edits()  # as its timer would within a second
        wait_for(lambda: measure.settled and not denoise.busy, 120)
        if (answer := measure.answer) is None:
            return
        if runs.source_of(self._viewer, measure.form.value.image) is None:
            return  # a result that has outlived its source, whose name another layer may have now
        sources = {layer.name: layer for layer in self._viewer.layers if runs.is_raw(layer)}
        rois = measure.form.value.rois
        assert answer.question.settings == measure.form.value
        if isinstance(rois, Shapes):
            for number, outline in answer.outlines.items():
                np.testing.assert_allclose(outline.points, rois.data[number - 1][:, -2:], atol=1e-4)
        for channel in answer.question.channels:
            if (source := sources.get(channel.name)) is None:
                continue
            np.testing.assert_array_equal(channel.result.image.pixels, source.data)
            assert channel.plane == self._viewer.dims.current_step[-source.ndim : -2]
            if isinstance(rois, Labels) and "observed" in (table := answer.regions_on_show()):
                for row in table[table["channel"] == channel.name].itertuples():
                    wanted = source.data[channel.plane][rois.data == row.label].mean()
                    assert np.isclose(row.observed, wanted), (row, wanted)
            self.verified += 1


@contextmanager
def _failing_on_any_error() -> Iterator[None]:
    """Qt's slots, and the docks' own threads, report errors instead of raising them."""
    errors, handler, hooks = (
        [],
        logging.Handler(logging.ERROR),
        (sys.excepthook, threading.excepthook),
    )
    handler.emit = lambda record: errors.append(record.exc_info[1])
    logging.getLogger("napari_prl").addHandler(handler)
    sys.excepthook = lambda _, error, __: errors.append(error)
    threading.excepthook = lambda caught: errors.append(caught.exc_value)
    try:
        yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        logging.getLogger("napari_prl").removeHandler(handler)
    if errors:
        raise errors[0]


def session(viewer: napari.Viewer, rng: np.random.Generator, actions: int) -> int:
    """Ends by closing the window in mid-work. Returns how many channels' numbers were verified."""
    user, made = User(viewer, rng), weakref.WeakSet()
    choices = [name for name in vars(User) if not name.startswith("_")]
    with _failing_on_any_error():
        for name in rng.choice([*choices, "add_image", "draw", "wait"], actions):
            getattr(user, name)()
            QApplication.processEvents()
            made.update(run.result for run in runs.runs_in(viewer))
        user.run()
        viewer.close()
        for dock in user.opened:
            dock._thread.shutdown()
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    verified = user.verified
    del user, dock
    gc.collect()
    assert not made, f"{len(made)} results outlived their layers"
    return verified


def actions(count: int = 5000, seed: int = 0) -> None:
    """In sessions of 250, each with a window of its own. It needs a display."""
    rng, verified = np.random.default_rng(seed), 0
    for done in range(250, count + 1, 250):
        verified += session(napari.Viewer(show=False), rng, 250)
        print(f"{done} actions; {verified} channels' numbers verified.", flush=True)


if __name__ == "__main__":
    typer.run(actions)
