"""The Fine-tune dock."""

import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QFileDialog, QLineEdit, QPlainTextEdit, QSpinBox

from napari_prl.inference.engine import Engine
from napari_prl.learn.finetuning import FineTuning, Preview
from napari_prl.learn.loop import Step
from napari_prl.learn.pairs import Pairs, find_pairs
from napari_prl.model.file import Model, read_model
from napari_prl.model.library import load_model
from napari_prl.model.report import PairFit
from napari_prl.progress import time_left
from napari_prl.user_models import SUFFIX, model_folder, model_names, model_path, new_model_path
from napari_prl.widgets import runs, space
from napari_prl.widgets.controls import (
    LayerChoice,
    ask_for_new_file,
    button,
    choice,
    form,
    refill,
    row,
)
from napari_prl.widgets.panel import USERS_ERRORS, Panel, Work
from napari_prl.widgets.training_view import TrainingView


class FineTuneWidget(Panel):
    """From pairs of images to a model of one's own."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.pairs: Pairs | None = None
        self._stop = threading.Event()
        self._saved: str | None = None  # the model that Continue goes on from

        def raw(layer: Any) -> bool:
            return runs.is_image(layer) and not runs.is_output(layer)

        self.kind = choice(
            "Where the pairs are. Files in two folders are matched by name.", ["Layers", "Folders"]
        )
        self.noisy = LayerChoice(self, "The noisy image or stack, as you will acquire it.", raw)
        self.clean = LayerChoice(
            self,
            "A longer exposure or an average of the same field. Gain, offset and drift are "
            "corrected.",
            raw,
            "none: repeated frames",
        )
        self.noisy_folder = QLineEdit(toolTip="The folder of noisy images.")
        self.clean_folder = QLineEdit(
            toolTip="The folder of clean images. Leave it empty for repeated frames.",
            placeholderText="none: repeated frames",
        )
        self._inputs = [
            form({"Noisy": self.noisy, "Clean": self.clean}),
            form(
                {
                    "Noisy": self._browsable(self.noisy_folder),
                    "Clean": self._browsable(self.clean_folder),
                }
            ),
        ]
        self.name = QLineEdit(
            "my microscope", toolTip="The name under which Denoise will list the model."
        )
        self.seconds = QSpinBox(toolTip="How long to train. Two minutes usually do.", suffix=" s")
        self.seconds.setRange(2, 86_400)
        self.seconds.setValue(120)
        self.model = choice("The model to start from, and the one that Export writes.")
        self.start_button = button("Start", "Train a new model on these pairs.", self.train)
        self.stop_button = button("Stop", "Stop now, and keep the best so far.", self._stop_clicked)
        self.continue_button = button(
            "Continue", "Train the model just saved for as long again.", lambda: self.train(True)
        )
        self.export_button = button(
            "Export…", "Write the model chosen under From as one file.", self._ask_to_export
        )
        self.import_button = button(
            "Import…", "Add a model file to your models.", self._ask_to_import
        )
        self.text = QPlainTextEdit(
            readOnly=True, toolTip="The pairs, how they were matched, and the held-out scores."
        )
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.text.setMinimumHeight(50)
        self.view = TrainingView()

        for control in (
            form({"Pairs": self.kind}),
            *self._inputs,
            form({"From": self.model, "Name": self.name, "Time": self.seconds}),
            row(self.start_button, self.stop_button, self.continue_button),
            self.bar,
            self.status,
            self.view,
            self.text,
            row(self.export_button, self.import_button),
        ):
            self.column.addWidget(control)

        for signal in (
            self.kind.currentIndexChanged,
            self.noisy.changed,
            self.clean.changed,
            self.noisy_folder.editingFinished,
            self.clean_folder.editingFinished,
        ):
            signal.connect(self.match)
        self.listen(runs.events.models, self._list_models)
        self.listen(self.viewer.events.theme, self._on_theme)
        self._list_models()
        self._on_theme()
        self.match()
        if unfinished := sorted(model_folder().glob(".[!.]*.*.checkpoint")):
            self.name.setText(unfinished[0].name[1:].rsplit(".", 2)[0])
            self.status.setText(
                "This training was cut short. Choose the same pairs and press Start to carry on."
            )

    def _browsable(self, edit: QLineEdit) -> Any:
        def browse() -> None:
            if folder := QFileDialog.getExistingDirectory(self, "Choose a folder", edit.text()):
                edit.setText(folder)
                self.match()

        return row(edit, button("…", "Choose the folder.", browse))

    def _on_theme(self, *_: object) -> None:
        self.view.use_theme(self.viewer.theme)

    def _list_models(self, *_: object) -> None:
        refill(self.model, model_names())

    def on_busy(self, busy: bool) -> None:
        for control in (self.kind, *self._inputs, self.model, self.name, self.seconds):
            control.setEnabled(not busy)
        self.start_button.setEnabled(not busy)
        self.continue_button.setEnabled(not busy and self._saved is not None)
        self.stop_button.setEnabled(busy)

    def match(self, *_: object) -> None:
        """Show which images go together, before any training."""
        for index, inputs in enumerate(self._inputs):
            inputs.setVisible(index == self.kind.currentIndex())
        if self.busy:
            return
        self.pairs = None
        try:
            self.pairs = self._find_pairs()
            self.text.setPlainText(str(self.pairs))
        except USERS_ERRORS as error:
            self._problem = error
            self.text.setPlainText(str(error).replace(". ", ".\n"))
        self.on_busy(False)

    def _find_pairs(self) -> Pairs:
        if self.kind.currentIndex():
            noisy, clean = (
                edit.text().strip().strip('"') for edit in (self.noisy_folder, self.clean_folder)
            )
            if not noisy:
                raise ValueError("Choose the folder of noisy images.")
            return find_pairs(noisy, clean or None)
        if self.noisy.layer is None:
            raise ValueError("Open a noisy and a clean image.")
        clean = None if self.clean.layer is None else space.layer_image(self.clean.layer)
        return find_pairs(space.layer_image(self.noisy.layer), clean)

    def _stop_clicked(self) -> None:
        self._stop.set()
        self.status.setText("Stopping…")

    def train(self, again: bool = False) -> None:
        """Train a new model, or with `again` go on with the one just saved."""
        self.match()
        try:
            if self.pairs is None:
                raise self._problem
            name = self._saved if again and self._saved else self.name.text().strip()
            path = model_path(name) if again else new_model_path(name)
            tuning = FineTuning(self.pairs, Engine(name if again else self.model.currentText()))
        except USERS_ERRORS as error:
            self.fail(error)
            return
        self._stop = threading.Event()
        self.view.reset()
        self.text.setPlainText("\n".join(f"No partner: {path}" for path in self.pairs.unmatched))
        self.status.setText("Matching the pairs…")
        self.start(
            _work(tuning, path, self.seconds.value(), again, self._stop),
            self._on_step,
            self._on_done,
        )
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
        else:
            self.text.setPlainText("\n".join([report.table(), "", report.matching()]))
            saved = (
                f" Saved as {model.name}; choose it in Denoise."
                if report.improved
                else " Nothing was saved."
            )
            self.status.setText(report.message + saved)
            if report.improved:
                self._saved = model.name
                runs.events.models()
                self.model.setCurrentText(model.name)
        self.on_busy(False)

    def export_model(self, path: Path) -> None:
        """Write the model that is chosen under From."""
        try:
            self.status.setText(
                f"Saved {load_model(self.model.currentText()).save(path, overwrite=True)}."
            )
        except (ValueError, OSError) as error:
            self.fail(error)

    def import_model(self, path: Path) -> None:
        """Check a model file, and copy it to the user's models under the file's name."""
        try:
            replace(read_model(path), name=path.stem).save(new_model_path(path.stem))
        except FileExistsError:
            self.status.setText(
                f"There is a model named {path.stem!r} already. Rename the file first."
            )
        except (ValueError, OSError) as error:
            self.fail(error)
        else:
            runs.events.models()
            self.status.setText(f"Imported {path.stem}; choose it in Denoise.")

    def _ask_to_export(self) -> None:
        if path := ask_for_new_file(
            self, "Export model", self.model.currentText(), {f"Model (*{SUFFIX})": SUFFIX}
        ):
            self.export_model(path)

    def _ask_to_import(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Import model", "", f"Model (*{SUFFIX})")[0]:
            self.import_model(Path(name))


def _work(
    tuning: FineTuning, path: Path, seconds: float, replacing: bool, stop: threading.Event
) -> Work:
    began = time.perf_counter()
    try:
        for fit in tuning.prepare():
            yield fit
            if stop.is_set():
                return None
        checkpoint = tuning.checkpoint(path)
        for step in tuning.train(seconds, None, checkpoint, used=time.perf_counter() - began):
            yield step
            if step.scores:
                yield tuning.preview
            if stop.is_set():
                break
        model = tuning.finish(path.stem)
        if model.report and model.report.improved:
            model.save(path, overwrite=replacing)
        checkpoint.unlink(missing_ok=True)
        return model
    finally:
        tuning.release()
