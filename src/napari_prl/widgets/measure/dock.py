"""The Measure dock."""

from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import napari
from napari.layers import Image, Labels, Layer, Shapes
from napari.utils.events import Event
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog
from superqt.utils import QSignalDebouncer

from napari_prl.errors import USERS_ERRORS
from napari_prl.measure.profiles import DRAWS, QUICK_DRAWS
from napari_prl.widgets.common import runs
from napari_prl.widgets.common.controls import Form, button, named
from napari_prl.widgets.common.layer_images import KEY
from napari_prl.widgets.common.panel import Emitter, Panel
from napari_prl.widgets.measure import roi_layers, view, work
from napari_prl.widgets.measure.answer import Answer, Question, pairs_of
from napari_prl.widgets.measure.changes import Changes
from napari_prl.widgets.measure.channels import Channels
from napari_prl.widgets.measure.charts import Chart, Curve, chart_of
from napari_prl.widgets.measure.plot import ChartPlot
from napari_prl.widgets.measure.settings import Settings
from napari_prl.widgets.measure.shapes import Drawn, Painted
from napari_prl.widgets.measure.sharing import Sharing
from napari_prl.widgets.measure.tables import Table

_REST_MS, _LOOKING_MS = 200, 1000
_PATIENCE = 0.3  # seconds; a quick answer is not cancelled, and a slower one shows its progress
_TOOLS = {"Line": "add_line", "Ellipse": "add_ellipse", "Rectangle": "add_rectangle"}
_TOOLS |= {"Polygon": "add_polygon", "Freehand": "add_polygon_lasso"}


def _holds_rois(layer: Layer) -> bool:
    return isinstance(layer, Shapes | Labels) and KEY not in layer.metadata


def _is_beside(layer: Image, other: Image) -> bool:
    """Whether both are channels of one composite."""
    return layer.data.shape == other.data.shape and other.blending == "additive"


class MeasureWidget(Panel):
    """Traces, profiles and kymographs, each with its interval."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.answer: Answer | None = None
        self.form, self.marker = Form(Settings()), roi_layers.Marker(self.viewer)
        self._channels, self._kept = Channels(self.viewer), dict[Any, Any]()
        self._watched: list[Emitter] = []
        self._known = WeakSet(runs.runs_in(self.viewer))
        self._stale, self._draws, self._counts = False, DRAWS, (0, 0)
        self._changes = Changes(self.viewer)
        self._build()

        self._soon, self._rested = QSignalDebouncer(parent=self), QSignalDebouncer(parent=self)
        for debouncer, ms, draws in ((self._soon, 0, QUICK_DRAWS), (self._rested, _REST_MS, DRAWS)):
            debouncer.setTimeout(ms)
            debouncer.triggered.connect(partial(self._measure, draws))
        QTimer(self, interval=_LOOKING_MS, timeout=self.look_for_edits).start()
        self.form.on_change(self._changed)
        self.form.on_change(self._on_other_rois, "rois")
        self.form.on_change(self._watch, "image")
        self.plot.hovered.connect(self._mark)
        self.plot.frame_clicked.connect(self._go_to)
        self.plot.baseline_dragged.connect(self._on_baseline)
        self.plot.curve_clicked.connect(lambda label: self._select({label}))
        self.table.chosen.connect(self._select)
        for name in ("inserted", "removed", "renamed", "reordered"):
            self.listen(getattr(self.viewer.layers.events, name), self._list_layers)
        self.listen(self.viewer.dims.events.point, self._changed)
        self.listen(self.viewer.events.theme, self._on_theme)
        self._on_theme()
        self._list_layers()
        self.on_news()

    def _build(self) -> None:
        self.draw_button = view.menu_button(
            "Draw", "Then drag on the image.", list(_TOOLS), self.draw
        )
        self.load_button = button("Load…", "Open Fiji's ROIs, or a label image.", self._ask_to_load)
        self.background_button = button(
            "Background", "Subtract the selected ROI from the others.", self._mark_background
        )
        self._rows = view.Rows(
            self.form, (self.draw_button, self.load_button), self.background_button
        )
        self.plot, self.table = ChartPlot(), Table()
        self.kymograph = view.Picture("The selected line through time, and its interval's width.")
        self.sharing = Sharing(self._final, self.status.setText)
        for control in self._rows.all:
            self.column.addWidget(control)
        for control, stretch in ((self.plot, 3), (self.kymograph, 3), (self.table, 1)):
            self.column.addWidget(control, stretch)
        for control in (self.sharing.buttons, self.bar, self.status):
            self.column.addWidget(control)
        self.column.addStretch()

    @property
    def settled(self) -> bool:
        """Whether what is shown is final, and answers the viewer as it is."""
        return not (self.busy or self._stale or (self.answer and self.answer.draws < DRAWS))

    def _list_layers(self, *_: object) -> None:
        layers, active = self.viewer.layers[::-1], self.viewer.layers.selection.active
        images = list(filter(runs.is_image, layers))
        shown = [one for one in (active, *images) if runs.is_image(one) and one.visible]
        mixed = [one for one in images if shown and one.visible and _is_beside(one, shown[0])]
        self.form.offer("image", named(images), next(iter(mixed[::-1] or shown), None))
        self.form.offer("rois", named(filter(_holds_rois, layers)), active)
        self._channels.forget_removed()
        self._watch()

    def _on_other_rois(self) -> None:
        self._counts = 0, 0
        self.form.show_values(background=0)
        self._watch()

    def _watch(self) -> None:
        self.unlisten(self._watched)
        self._watched = self._changes.emitters(self.form.value.rois)
        for emitter in self._watched:
            self.listen(emitter, self._changed)
        for control in (self.draw_button, self.load_button):
            control.setEnabled(self.form.value.image is not None)
        self._changed()

    def on_news(self) -> None:
        """Denoise may have made or changed layers: turn to a new result, and take on its level."""
        new = [run for run in runs.runs_in(self.viewer) if run not in self._known]
        self._known.update(new)
        image, chosen = self.form.value.image, self.viewer.layers.selection
        if new and image is not None and image not in chosen and self._source() not in chosen:
            means = runs.outputs_of(self.viewer, new[0].source_layer)
            self.form["image"].value = means.get("mean", image)
        if (image := self.form.value.image) and (run := runs.run_of(self.viewer, image)):
            self.form.show_values(percent=100 * run.level)
        self._changed()

    def _on_theme(self, *_: object) -> None:
        self.plot.use_theme(self.viewer.theme)
        self._redraw()

    def _changed(self, event: object = None, *_: object) -> None:
        settings = self.form.value
        if isinstance(event, Event) and event.source is settings.rois:
            self._changes.note_event(event)
            if event.type == "data" and isinstance(settings.rois, Shapes):
                self.form.show_values(background=roi_layers.renumbered(settings.background, event))
        self._stale = True
        self._rows.fit(settings)
        self._soon.throttle()

    def look_for_edits(self) -> None:
        """Measure again if a layer has changed with no event."""
        if (
            self.answer is not None
            and self.settled
            and not self._changes.still_holds(self.answer.question, self._channels)
        ):
            self._changed()

    def _question(self) -> Question:
        settings = self.form.value
        self._changes.note_question()
        if settings.image is None:
            raise ValueError("Open an image.")
        channels = self._channels.of(settings.image, settings.all_channels)
        self.form.offer("pair", [(name, name) for name in pairs_of(channels)])
        self.plot.show_frame(channels[0].index)
        if (layer := settings.rois) is None:
            raise ValueError("Choose a tool under Draw, and drag on the image. Or load ROIs.")
        rois: Drawn | Painted
        if isinstance(layer, Shapes):
            roi_layers.give_distinct_colours(layer)
            roi_layers.show_numbers(layer, settings.background)
            rois = Drawn.of(self.viewer, layer)
            lines = sum(kind in ("line", "path") for kind in rois.kinds)
            self._follow_drawing(len(rois.kinds) - lines, lines)
        else:
            rois = Painted.of(self.viewer, layer, self._changes.edits)
            self._follow_drawing(1, 0)
        return Question(self.form.value, channels, rois, roi_layers.selection_of(layer))

    def _follow_drawing(self, areas: int, lines: int) -> None:
        """The plot turns to the kind of ROI that was added last."""
        if areas > self._counts[0]:
            self.form.show_values(plot="Traces")
        elif lines > self._counts[1] and self.form.value.plot == "Traces":
            self.form.show_values(plot="Profiles")
        self._counts = areas, lines
        self._rows.fit(self.form.value)

    def _measure(self, draws: int) -> None:
        # Cancelling a quick answer for each move of the mouse would leave none to show.
        if self.closed or (self.busy and self._draws < DRAWS and self.seconds < _PATIENCE):
            return
        self._draws = draws
        self._rested.cancel()
        try:
            question = self._question()
        except USERS_ERRORS as error:
            self._stale = False
            self.cancel()
            self.fail(error)
            return
        self._stale = False
        self._soon.cancel()
        self.start(work.answer(question, draws, self._kept), None, self._show)

    def show_progress(self, share: float) -> None:
        if self.seconds > _PATIENCE:
            super().show_progress(share)
            if self._stale:
                self._soon.throttle()

    def on_busy(self, busy: bool) -> None:
        self.sharing.buttons.setEnabled(self.answer is not None and self.settled)

    def fail(self, error: Exception) -> None:
        self._show(None)
        super().fail(error)

    def _show(self, answer: Answer | None) -> None:
        self.answer, self._kept = answer, dict(answer.kept) if answer else {}
        self._redraw()
        self.on_busy(False)
        if answer is not None:
            empty = not (answer.profiles or len(answer.regions) or answer.problems)
            self.status.setText(
                "Nothing is drawn on this plane." if empty else "\n".join(answer.problems[:3])
            )
        if self._stale:
            self._soon.throttle()
        elif not self.settled:
            self._rested.throttle()

    def _redraw(self) -> None:
        answer = self.answer
        colour_of = roi_layers.colours_of(answer.question.settings.rois if answer else None)
        chart, picture = chart_of(answer, colour_of), answer.picture if answer else None
        self.plot.show_chart(chart, answer.question.selected if answer else frozenset())
        self.plot.show_frame(answer.question.channels[0].index if answer else 0)
        self.plot.setVisible(
            picture is None and (bool(chart.curves) or not (answer and len(answer.regions)))
        )
        self.kymograph.show_picture(picture)
        # A peak needs all the draws, so while a line is dragged its last table is greyed.
        final = answer is None or answer.draws == DRAWS or answer.question.settings.plot == "Traces"
        self.table.setEnabled(final)
        if final:
            self.table.show_answer(answer if picture is None else None, colour_of)

    def draw(self, tool: str = "Line") -> None:
        """Switch to drawing, on a new Shapes layer if none is chosen."""
        settings = self.form.value
        if not isinstance(shapes := settings.rois, Shapes):
            self.form["rois"].value = shapes = roi_layers.new_shapes(self.viewer, self._source())
        roi_layers.start_drawing(self.viewer, shapes, _TOOLS[tool])

    def _source(self) -> Layer:
        image = self.form.value.image
        return runs.source_of(self.viewer, image) or image

    def load(self, path: Path) -> None:
        """Add Fiji's ROIs or a label image as a layer, and measure it."""
        try:
            self.form["rois"].value = roi_layers.load(self.viewer, self._source(), path)
        except USERS_ERRORS as error:
            self.status.setText(str(error))

    def _mark_background(self) -> None:
        settings = self.form.value
        if settings.rois is None or len(chosen := roi_layers.selection_of(settings.rois)) != 1:
            self.status.setText("First select one ROI: click its row in the table.")
            return
        self.form["background"].value = min(chosen)
        if settings.quantity == "raw":
            self.form["quantity"].value = "net"

    def _select(self, labels: set[int]) -> None:
        if (layer := self.form.value.rois) is not None:
            roi_layers.select(layer, labels)

    def _on_baseline(self, first: int, last: int) -> None:
        self.form.show_values(first_rest=first, last_rest=last)
        self._changed()

    def _go_to(self, frame: int) -> None:
        if (
            self.answer
            and not self._stale
            and (channel := self.answer.question.channels[0]).along is not None
        ):
            point = roi_layers.world_point(self.viewer, channel, {channel.along: frame})
            self.viewer.dims.point = (*self.viewer.dims.point[: -len(point)], *point)

    def _mark(self, place: tuple[Curve, int] | None) -> None:
        if place is None or place[0].dots is None or self.answer is None or self._stale:
            self.marker.hide()
            return
        (curve, index), channel = place, self.answer.question.channels[place[0].style]
        self.marker.show(channel, *self.answer.profiles[curve.label, channel][0].centres[index])

    def on_close(self) -> None:
        self.marker.remove()
        for name in ("image", "rois"):
            self.form[name].changed.disconnect()
            self.form.offer(name, [])
        self._channels, self._stale = Channels(self.viewer), False
        self._show(None)

    def _final(self) -> tuple[Answer, Chart]:
        self.look_for_edits()
        if self.answer is None or not self.settled:
            raise ValueError("There is nothing final to give yet.")
        return self.answer, self.plot.chart

    def _ask_to_load(self) -> None:
        kinds = "Fiji's ROIs, or labels (*.zip *.roi *.tif *.tiff *.png)"
        if name := QFileDialog.getOpenFileName(self, "Load ROIs", "", kinds)[0]:
            self.load(Path(name))
