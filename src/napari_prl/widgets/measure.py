"""The Measure dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
import pandas as pd
from napari.layers import Labels, Points, Shapes
from qtpy.QtCore import QTimer
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QApplication, QCheckBox, QMenu, QPushButton

from napari_prl.files import atomic
from napari_prl.measure.profiles import DRAWS
from napari_prl.widgets import measuring, runs, space
from napari_prl.widgets.asking import Subject
from napari_prl.widgets.controls import (
    LayerChoice,
    ask_for_new_file,
    button,
    choice,
    form,
    level_box,
    level_of,
    row,
)
from napari_prl.widgets.measuring import Answer, Question
from napari_prl.widgets.panel import Panel
from napari_prl.widgets.plots import PALETTE, ProfilePlot
from napari_prl.widgets.shapes import Outline
from napari_prl.widgets.tables import Table

_REST_MS = 200
_MOVES = ("scale", "translate", "rotate", "shear", "affine", "units", "data")
_TABLES = ("Profiles", "Peaks", "Regions")


class MeasureWidget(Panel):
    """Credible bands on line profiles, and intervals for regions."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.answer: Answer | None = None
        self.marker: Any = None
        self._subject: Subject | None = None
        self._watched: list[Any] = []
        self._stale, self._draws = False, DRAWS

        self.image = LayerChoice(
            self, "The image to measure: a raw one, or any layer that Denoise made.", runs.is_image
        )
        self.shapes = LayerChoice(
            self,
            "Lines and paths give profiles, as wide as they are drawn. Other shapes and labels "
            "give regions.",
            lambda layer: isinstance(layer, Shapes | Labels),
        )
        self.draw_button = button("Draw line", "Drag on the image to draw a line.", self.draw_line)
        self.level = level_box()
        self.band = choice(
            "A pointwise band holds the truth at each point that often. A simultaneous one "
            "holds the whole curve.",
            ["pointwise", "simultaneous"],
        )
        self.colour = choice("Which colour of an RGB image to measure.", ["red", "green", "blue"])
        self.samples = QCheckBox("Samples", toolTip="Also draw a few plausible true curves.")
        self.plot = ProfilePlot()
        interval = ("lower", "upper")
        self.peaks = Table(
            "Each profile's highest peak: its height above the ends, position, and full width "
            "at half maximum.",
            {
                "#": ("shape",),
                "Peak": ("quantity",),
                "Interval": ("estimate", *interval),
                "": ("unit",),
            },
        )
        self.regions = Table(
            "Each region's area in pixels, and its mean and integrated intensity.",
            {
                "Region": ("label",),
                "Area": ("area",),
                "Mean": ("mean", *interval),
                "Integrated": ("integrated", "integrated_lower", "integrated_upper"),
            },
        )
        self.export_button = self._menu(
            "Export", "Save a table as CSV, or the plot as PNG or SVG.", self._ask_to_export
        )
        self.copy_button = self._menu(
            "Copy", "Copy a table or the plot to the clipboard.", self.copy
        )

        rows = {"Image": row(self.image, self.colour), "Shapes": row(self.shapes, self.draw_button)}
        self.column.addWidget(form({**rows, "Band": row(self.level, self.band)}))
        self.column.addWidget(self.plot, 1)
        last = row(self.samples, self.export_button, self.copy_button)
        for control in (self.peaks, self.regions, self.bar, self.status, last):
            self.column.addWidget(control)

        self._soon, self._rested = (
            QTimer(self, singleShot=True, interval=ms) for ms in (0, _REST_MS)
        )
        self._soon.timeout.connect(partial(self._measure, measuring.QUICK_DRAWS))
        self._rested.timeout.connect(partial(self._measure, DRAWS))
        for signal in (self.image.changed, self.shapes.changed):
            signal.connect(self._watch)
        for signal in (
            self.level.valueChanged,
            self.band.currentIndexChanged,
            self.colour.currentIndexChanged,
        ):
            signal.connect(self._changed)
        self.samples.toggled.connect(self._redraw)
        self.plot.hovered.connect(self._mark)
        self.listen(self.viewer.dims.events.point, self._changed)
        self.listen(self.viewer.events.theme, self._on_theme)
        self.listen(runs.events.published, self._on_published)
        self._on_theme()
        self._watch()
        self._on_published()

    def _menu(self, text: str, tip: str, action: Callable[[str], None]) -> QPushButton:
        control, menu = QPushButton(text, toolTip=tip), QMenu(self)
        for which in (*_TABLES, "Plot"):
            menu.addAction(which).triggered.connect(lambda *_, which=which: action(which))
        control.setMenu(menu)
        return control

    def _on_theme(self, *_: object) -> None:
        self.plot.use_theme(self.viewer.theme)
        self._redraw()

    def _on_published(self, *_: object) -> None:
        """Denoise has made or changed layers: take on its level."""
        if self.image.layer is not None and (run := runs.run_of(self.viewer, self.image.layer)):
            self.level.setValue(100 * run.level)
        self._changed()

    def _watch(self) -> None:
        image, shapes = self.image.layer, self.shapes.layer
        self.unlisten(self._watched)
        self._watched = [
            getattr(layer.events, name)
            for layer in (image, shapes)
            if layer is not None
            for name in _MOVES
        ]
        if shapes is not None:
            edits = ("edge_width", "edge_color") if isinstance(shapes, Shapes) else ("paint",)
            self._watched += [getattr(shapes.events, name) for name in ("set_data", *edits)]
        for emitter in self._watched:
            self.listen(emitter, self._changed)
        self.colour.setVisible(image is not None and image.rgb)
        self.draw_button.setEnabled(image is not None)
        if self._subject is None or self._subject.layer is not image:
            self._subject = None if image is None else Subject(self.viewer, image)
        self._changed()

    def _changed(self, event: Any = None) -> None:
        if getattr(event, "type", "") == "data" and event.source is self.image.layer:
            self._subject = Subject(self.viewer, event.source)
        self._stale = True
        self._soon.start()

    def _question(self) -> Question:
        if self._subject is None:
            raise ValueError("Open an image.")
        if self.shapes.layer is None:
            raise ValueError("Press Draw line, and drag on the image.")
        question, self._frame = self._subject.ask(
            self.shapes.layer,
            self.colour.currentIndex(),
            level_of(self.level),
            "simultaneous" if self.band.currentIndex() else "pointwise",
        )
        return question

    def _measure(self, draws: int) -> None:
        # Cancelling a quick answer for each move of the mouse would leave none to show.
        if self.busy and self._draws < DRAWS:
            return
        self._stale, self._draws = False, draws
        self._rested.stop()
        try:
            question = self._question()
        except (ValueError, TypeError) as error:
            self.cancel()
            self.fail(error)
            return
        if self.answer and self.answer.question == question and self.answer.draws >= draws:
            self.cancel()
            self._show(self.answer)
        else:
            self.start(measuring.answer(question, draws, self.answer), None, self._show)

    def fail(self, error: Exception) -> None:
        self._show(None)
        super().fail(error)

    def _show(self, answer: Answer | None) -> None:
        self.answer = answer
        self._redraw()
        final = answer is None or answer.draws == DRAWS
        if final:
            self.peaks.show_table(answer.peaks if answer else pd.DataFrame())
        self.regions.show_table(answer.regions if answer else pd.DataFrame())
        self.peaks.setEnabled(final)
        for control in (self.export_button, self.copy_button):
            control.setEnabled(final and answer is not None)
        if answer is not None:
            empty = not (answer.profiles or len(answer.regions) or answer.problems)
            self.status.setText(
                "Nothing is drawn on this plane." if empty else "\n".join(answer.problems[:4])
            )
        if self._stale:
            self._soon.start()
        elif not final:
            self._rested.start()

    def _redraw(self, *_: object) -> None:
        edges = getattr(self.shapes.layer, "edge_color", ())
        colours = {
            line: QColor.fromRgbF(*edges[line.number - 1][:3])
            if line.number <= len(edges)
            else QColor("grey")
            for line in (self.answer.profiles if self.answer else ())
        }
        self.plot.show_answer(self.answer, colours, self.samples.isChecked())
        self.plot.setVisible(bool(colours) or not (self.answer and len(self.answer.regions)))

    def draw_line(self) -> None:
        """Switch to drawing lines, on a new Shapes layer if none is chosen."""
        if not isinstance(shapes := self.shapes.layer, Shapes):
            image = self.image.layer
            # With the image's own pixel size, a line's width is in the image's pixels.
            sizes = np.linalg.norm(space.own_matrix(image)[-3:-1, -3:-1], axis=0)
            shapes = self.viewer.add_shapes(
                ndim=2,
                name="measurements",
                scale=sizes,
                units=image.units[-2:],
                face_color="transparent",
            )
            self.shapes.choose(shapes)
        shapes.selected_data = set()
        shapes.current_edge_color = PALETTE[shapes.nshapes % len(PALETTE)]
        self.viewer.layers.move(self.viewer.layers.index(shapes), len(self.viewer.layers))
        self.viewer.layers.selection.active = shapes
        shapes.mode = "add_line"

    def _mark(self, place: tuple[Outline, tuple[float, float]] | None) -> None:
        """Show on the image where the pointer is on the plot."""
        layers = self.viewer.layers
        if self.marker is not None and self.marker in layers:
            self.marker.visible = place is not None
        if place is None:
            return
        frame, units = self._frame, (layers.units or ("pixel", "pixel"))[-2:]
        position = space.apply(np.linalg.inv(frame.matrix), self.viewer.dims.point)
        position[list(frame.layout.yx)] = place[1]
        if self.marker is None or self.marker not in layers:
            selection = list(layers.selection)
            self.marker = Points(
                ndim=2, name="profile cursor", units=units, face_color="white", border_color="black"
            )
            layers.append(self.marker)
            layers.selection = selection
        self.marker.data = space.apply(frame.matrix, position)[None, -2:]
        self.marker.size = 12 / self.viewer.scene.camera.zoom

    def on_close(self) -> None:
        self._soon.stop()
        self._rested.stop()
        if self.marker is not None and self.marker in self.viewer.layers:
            self.viewer.layers.remove(self.marker)
        self.answer = self._subject = self.marker = None

    def _table(self, which: str) -> pd.DataFrame:
        if self.answer is None or (table := self.answer.table(which)).empty:
            raise ValueError(f"There are no {which.lower()} to give. Draw some first.")
        return table

    def export(self, path: Path, which: str = "Profiles") -> None:
        """Write the plot to a .png or .svg path, or a table as CSV to any other."""
        try:
            if path.suffix.lower() in (".png", ".svg"):
                self.plot.export(path)
            else:
                with atomic(path) as draft:
                    # The byte-order mark lets Excel read the µ.
                    self._table(which).to_csv(draft, index=False, encoding="utf-8-sig")
            self.status.setText(f"Saved {path}.")
        except (OSError, ValueError) as error:
            self.status.setText(str(error))

    def copy(self, which: str) -> None:
        """Put the plot, or a table that pastes into a spreadsheet, on the clipboard."""
        try:
            if which == "Plot":
                QApplication.clipboard().setImage(self.plot.picture())
            else:
                QApplication.clipboard().setText(self._table(which).to_csv(sep="\t", index=False))
            self.status.setText("Copied.")
        except ValueError as error:
            self.status.setText(str(error))

    def _ask_to_export(self, which: str) -> None:
        kinds = (
            {"PNG (*.png)": ".png", "SVG (*.svg)": ".svg"}
            if which == "Plot"
            else {"CSV (*.csv)": ".csv"}
        )
        if path := ask_for_new_file(self, f"Export {which.lower()}", which.lower(), kinds):
            self.export(path, which)
