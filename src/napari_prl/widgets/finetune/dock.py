"""The Fine-tune dock."""

import threading
from pathlib import Path

import napari
from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QFileDialog, QPlainTextEdit

from napari_prl.errors import USERS_ERRORS
from napari_prl.learn.finetuning import Preview
from napari_prl.learn.loop import Step
from napari_prl.model.file import Model
from napari_prl.model.library import load_model
from napari_prl.model.report import PairFit
from napari_prl.progress import time_left
from napari_prl.user_models import SUFFIX, model_names
from napari_prl.widgets.common import runs
from napari_prl.widgets.common.controls import Form, ask_for_new_file, button, named, row
from napari_prl.widgets.common.panel import Panel
from napari_prl.widgets.finetune import work
from napari_prl.widgets.finetune.settings import REPEATED, Settings
from napari_prl.widgets.finetune.training_view import TrainingView

_FILE_TYPES = {f"Model (*{SUFFIX})": SUFFIX}


class FineTuneWidget(Panel):
    """From pairs of images to a model of one's own."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.form, self._stop = Form(Settings()), threading.Event()
        self._saved: str | None = None  # the model that Continue goes on from
        self._build()
        self.form.on_change(self.match, "from_folders", "noisy", "clean")
        for name in ("noisy_folder", "clean_folder"):  # not at each key, which would search a disk
            self.form[name].line_edit.native.editingFinished.connect(self.match)
            self.form[name].choose_btn.changed.connect(self.match, max_args=0)
            self.form[name].choose_btn.text = "…"
        for name in ("inserted", "removed", "renamed"):
            self.listen(getattr(self.viewer.layers.events, name), self._list_layers)
        self.listen(self.viewer.events.theme, self._on_theme)
        self.on_news()
        self._on_theme()
        self._list_layers()
        self.match()
        if unfinished := work.unfinished():
            self.form.show_values(model_name=unfinished)
            self.status.setText(
                "This training was cut short. Choose the same pairs and press Start to carry on."
            )

    def _build(self) -> None:
        self.start_button = button("Start", "Train a new model on these pairs.", self.train)
        self.stop_button = button("Stop", "Stop now, and keep the best so far.", self._stop_clicked)
        self.continue_button = button(
            "Continue",
            "Train the model just saved for as long again.",
            lambda: self.train(self._saved),
        )
        files = row(
            button(
                "Export…", "Write the model chosen under From as one file.", self._ask_to_export
            ),
            button("Import…", "Add a model file to your models.", self._ask_to_import),
        )
        self.text = QPlainTextEdit(readOnly=True, toolTip="The pairs, and the held-out scores.")
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.text.setFixedHeight(120)
        self.view = TrainingView()
        names = ("from_folders", "noisy", "clean", "noisy_folder", "clean_folder")
        self._settings = self.form.rows(*names, "model", "model_name", "seconds")
        buttons = row(self.start_button, self.stop_button, self.continue_button)
        for control in (
            self._settings,
            buttons,
            self.bar,
            self.status,
            self.text,
            self.view,
            files,
        ):
            self.column.addWidget(control)
        self.column.addStretch()

    def _on_theme(self, *_: object) -> None:
        self.view.use_theme(self.viewer.theme)

    def on_news(self) -> None:
        self.form.offer("model", [(name, name) for name in model_names()])

    def _list_layers(self, *_: object) -> None:
        layers = list(filter(runs.is_raw, self.viewer.layers[::-1]))
        self.form.offer("noisy", named(layers), self.viewer.layers.selection.active)
        self.form.offer("clean", [(REPEATED, REPEATED), *named(layers)])

    def on_close(self) -> None:
        for name in ("noisy", "clean"):
            self.form[name].changed.disconnect()
            self.form.offer(name, [])

    def on_busy(self, busy: bool) -> None:
        self._settings.setEnabled(not busy)
        self.start_button.setEnabled(not busy)
        self.continue_button.setEnabled(not busy and self._saved is not None)
        self.stop_button.setEnabled(busy)

    def match(self) -> None:
        """Show which images go together, before any training."""
        settings = self.form.value
        for name in ("noisy", "clean"):
            self.form[name].visible = not settings.from_folders
            self.form[f"{name}_folder"].visible = settings.from_folders
        if not self.busy:
            try:
                self.text.setPlainText(str(work.pairs_of(settings)))
            except USERS_ERRORS as error:
                self.text.setPlainText(str(error).replace(". ", ".\n"))
            self.on_busy(False)

    def _stop_clicked(self) -> None:
        self._stop.set()
        self.status.setText("Stopping…")

    def train(self, further: str | None = None) -> None:
        """Train a new model, or go on with the one named `further`."""
        try:
            pairs = work.pairs_of(settings := self.form.value)
        except USERS_ERRORS as error:
            self.fail(error)
            return
        self._stop = threading.Event()
        self.view.reset()
        self.text.setPlainText("\n".join(f"No partner: {path}" for path in pairs.unmatched))
        self.status.setText("Matching the pairs…")
        self.start(work.train(pairs, settings, further, self._stop), self._on_step, self._on_done)
        self.show_progress(0)

    def _on_step(self, item: PairFit | Step | Preview) -> None:
        if isinstance(item, PairFit):
            self.text.appendPlainText(str(item))
        elif isinstance(item, Preview):
            self.view.show_preview(item)
        else:
            self.view.add_step(item)
            self.show_progress(item.spent)
            self.bar.setFormat(time_left(item.seconds, item.spent))
            if not self._stop.is_set():
                self.status.setText("Training…" if item.spent < 1 else "Checking on held-out data…")

    def _on_done(self, model: Model | None) -> None:
        if model is None or (report := model.report) is None:
            self.status.setText("Stopped before training began.")
            return
        self.text.setPlainText("\n".join([report.table(), "", report.matching()]))
        saved = (
            f"Saved as {model.name}; choose it in Denoise."
            if report.improved
            else "Nothing was saved."
        )
        self.status.setText(f"{report.message} {saved}")
        if report.improved:
            self._saved = model.name
            self._announce_model(model.name)

    def _announce_model(self, name: str) -> None:
        self.on_news()
        self.form.show_values(model=name)
        self.tell_other_docks()
        self.on_busy(self.busy)

    def export_model(self, path: Path) -> None:
        """Write the model that is chosen under From."""
        try:
            self.status.setText(
                f"Saved {load_model(self.form.value.model).save(path, overwrite=True)}."
            )
        except USERS_ERRORS as error:
            self.fail(error)

    def import_model(self, path: Path) -> None:
        """Add a model file to the user's models."""
        try:
            work.import_model(path)
        except USERS_ERRORS as error:
            self.fail(error)
        else:
            self._announce_model(path.stem)
            self.status.setText(f"Imported {path.stem}; choose it in Denoise.")

    def _ask_to_export(self) -> None:
        if path := ask_for_new_file(self, "Export model", self.form.value.model, _FILE_TYPES):
            self.export_model(path)

    def _ask_to_import(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Import model", "", *_FILE_TYPES)[0]:
            self.import_model(Path(name))
