"""The Denoise dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from napari.utils.events import Event
from qtpy.QtWidgets import QApplication, QCheckBox, QFileDialog, QVBoxLayout, QWidget
from superqt import QCollapsible

from napari_prl.errors import USERS_ERRORS
from napari_prl.inference.device import available_devices, choose_device
from napari_prl.user_models import model_names
from napari_prl.widgets.common import runs, space
from napari_prl.widgets.common.controls import Form, ask_for_new_file, button, plain_label, row
from napari_prl.widgets.common.layer_images import layer_image
from napari_prl.widgets.common.panel import Panel
from napari_prl.widgets.common.runs import Run
from napari_prl.widgets.common.values import Work
from napari_prl.widgets.denoise import calibration, looks, outputs, work
from napari_prl.widgets.denoise.planning import plan_run
from napari_prl.widgets.denoise.readout import readout
from napari_prl.widgets.denoise.settings import Calibration, Settings

FLIP_KEY = "N"
_FILE_TYPES = {
    "OME-TIFF (*.ome.tif)": ".ome.tif",
    "ImageJ hyperstack of the mean (*.tif)": ".tif",
    "OME-Zarr (*.ome.zarr)": ".ome.zarr",
}


class DenoiseWidget(Panel):
    """One click from the selected image layers to their means, variances and bounds."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.form, self.calibration = Form(Settings()), Form(Calibration())
        self.sources: list[Image] = []  # those last selected, or whose outputs were
        self._working_on: list[Run] = []
        self._build()
        layers = self.viewer.layers
        for event in (layers.selection.events.changed, layers.events.renamed):
            self.listen(event, self._follow)
        self.listen(layers.events.removed, self._on_removed)
        self.listen(self.viewer.dims.events.point, self._on_slider)
        self.listen(self.viewer.cursor.events.position, self._on_cursor)
        self.form.on_change(self._on_level, "percent")
        self.form.on_change(self._describe, "context_name", "device")
        for name in vars(self.calibration.value):
            self.calibration[name].native.editingFinished.connect(partial(self._correct, name))
        self.viewer.bind_key(FLIP_KEY, looks.flip, overwrite=True)
        self.form.offer("device", [(name, name) for name in ("auto", *available_devices())])
        self.on_news()
        self._follow()

    def _build(self) -> None:
        self.image_name = plain_label(tip="Select one or several image layers in the layer list.")
        self.context_used, self.findings = plain_label(), plain_label()
        self.readout = plain_label(tip="The pixel under the cursor, as mean [lower, upper].")
        self.device_in_use = plain_label(tip="Where the network runs. Change it under More.")
        self.denoise_button = button("Denoise", "Denoise the selected layers.", self.denoise)
        self.cancel_button = button("Cancel", "Stop after the present tile.", self._cancel_clicked)
        self.flip_button = button(
            f"Raw / denoised ({FLIP_KEY})",
            f"Flip between the two at the same contrast. So does {FLIP_KEY} on the canvas.",
            partial(looks.flip, self.viewer),
        )
        self.save_button = button("Save results…", "Write the maps to a file.", self._ask_to_save)
        self.folder_button = button(
            "Denoise a folder…",
            "Write the maps of every image in a folder. It resumes if stopped.",
            self._ask_for_folders,
        )
        self.methods_button = button(
            "Copy methods text", "Copy a sentence for a paper.", self._copy_methods
        )
        self.uncertainty: dict[Run, QCheckBox] = {}
        self._boxes = QVBoxLayout(boxes := QWidget())
        self._boxes.setContentsMargins(0, 0, 0, 0)
        more = QCollapsible("More")
        more.toggleButton().setToolTip("Further layers, the device, saving and folders.")
        more.addWidget(
            self.form.rows("width", "sd", "noise", "samples", "device", "tile", "format")
        )
        for control in (self.save_button, self.folder_button, self.methods_button):
            more.addWidget(control)
        for control in (
            row("Image", self.image_name),
            row(
                self.calibration.rows("axes", "pixel_size"),
                self.calibration.rows("time_step", "z_step"),
            ),
            self.form.rows("model", "percent", "whole_stack", "context_name"),
            self.context_used,
            row(self.denoise_button, self.cancel_button, self.device_in_use),
            *(self.bar, self.status, self.findings, self.flip_button, boxes),
            row("At the cursor", self.readout),
            more,
        ):
            self.column.addWidget(control)
        self.column.addStretch()

    @property
    def runs(self) -> list[Run]:
        """The latest runs of the selected images."""
        chosen = [*self.sources, *self.viewer.layers.selection]
        found = (runs.run_of(self.viewer, layer) for layer in chosen)
        return list(dict.fromkeys(filter(None, found)))

    def on_news(self) -> None:
        self.form.offer("model", [(name, name) for name in model_names()])

    def on_close(self) -> None:
        self.viewer.bind_key(FLIP_KEY, None, overwrite=True)
        self.sources = []
        self._list_results([])

    def _follow(self, *_: object) -> None:
        layers, before = self.viewer.layers, self.sources
        images = [layer for layer in layers if runs.is_image(layer)]
        for chosen in ([one for one in images if one in layers.selection], before, images[-1:]):
            found = (runs.source_of(self.viewer, layer) for layer in chosen if layer in layers)
            if sources := list(dict.fromkeys(one for one in found if one is not None)):
                break
        self.sources = sources
        if sources != before and self.runs and not self.busy:
            self.form.show_values(percent=100 * self.runs[0].level)
        self._describe()
        self.on_busy(self.busy)

    def _describe(self) -> None:
        """Say what a click would do."""
        settings, names = self.form.value, ", ".join(layer.name for layer in self.sources)
        self.image_name.setText(names or "Open or select an image.")
        self.device_in_use.setText(str(choose_device(settings.device)).upper())
        shown, words = Calibration(), ""
        try:
            if self.sources:
                shown = calibration.calibration_of(image := layer_image(self.sources[0]))
                words = calibration.context_in_words(image, settings.context)
        except USERS_ERRORS as error:
            words = str(error)
        self.calibration.show_values(**vars(shown))
        self.context_used.setText(words)

    def _correct(self, name: str) -> None:
        control = self.calibration[name]
        if not control.native.isModified():
            return
        control.native.setModified(False)
        try:
            for source in self.sources:
                calibration.correct(source, name, control.value)
            self.status.setText("")
        except USERS_ERRORS as error:
            self.fail(error)
        self._describe()
        self.tell_other_docks()

    def _list_results(self, made: list[Run]) -> None:
        for run in [run for run in self.uncertainty if run not in made]:
            self.uncertainty.pop(run).deleteLater()
        for run in made:
            if run not in self.uncertainty:
                text = f"Uncertainty of {run.name[:30]}".replace("&", "&&")
                box = QCheckBox(text, toolTip="Layers for its variance and its two bounds.")
                box.clicked.connect(self._on_uncertainty)
                self._boxes.addWidget(box)
                self.uncertainty[run] = box
            self.uncertainty[run].setChecked(
                "variance" in runs.outputs_of(self.viewer, run.source_layer)
            )
        self.findings.setText("\n".join(f"{r.name}: {text}" for r in made for text in r.findings))
        self.flip_button.setEnabled(bool(made))

    def _on_uncertainty(self, shown: bool) -> None:
        for run in [run for run, box in self.uncertainty.items() if box is self.sender()]:
            outputs.show_uncertainty(self.viewer, run, shown)
        self.on_busy(self.busy)

    def on_busy(self, busy: bool) -> None:
        self.denoise_button.setEnabled(bool(self.sources) and not busy)
        self.cancel_button.setEnabled(busy)
        self.folder_button.setEnabled(not busy)
        self.save_button.setEnabled(bool(self.runs) and not busy)
        self.methods_button.setEnabled(bool(self.runs))
        if not busy:
            self._working_on = []
        self.form["percent"].enabled = not busy
        self._list_results(runs.runs_in(self.viewer))

    def _on_removed(self, event: Event) -> None:
        if any(run.source_layer == str(event.value.unique_id) for run in self._working_on):
            self.cancel()
            self.status.setText("Stopped, because the image was removed.")
        if (run := runs.maker_of(event.value)) and event.value.visible:
            source, left = (
                runs.source_for(self.viewer, run),
                runs.outputs_of(self.viewer, run.source_layer),
            )
            if source is not None and "mean" not in left:
                source.visible = True
        self._follow()

    def _cancel_clicked(self) -> None:
        begun = [run for run in self._working_on if run.arrays]
        self.cancel()
        gaps = any(not (run.planes or run.on_demand or run.complete) for run in begun)
        self.status.setText("Cancelled." + " Planes not reached are NaN." * gaps)
        for run in begun:
            outputs.refresh(self.viewer, run.source_layer)
            self.form.show_values(percent=100 * run.level)

    def _on_slider(self, *_: object) -> None:
        for run in {*self._working_on, *runs.runs_in(self.viewer)}:
            if (source := runs.source_for(self.viewer, run)) and source.ndim + run.rgb == len(
                run.result.layout.shape
            ):
                run.viewed = space.viewed_planes(self.viewer, source, run.result.layout)
                if run.viewed and isinstance(run.link, looks.Link):
                    run.link.follow_channel(self.viewer, run, run.viewed[0])

    def _on_cursor(self, *_: object) -> None:
        found = {run.name: readout(self.viewer, run) for run in self.runs}
        lines = (f"{name}: " * (len(found) > 1) + n for name, some in found.items() for n in some)
        self.readout.setText("\n".join(lines))

    def denoise(self) -> None:
        """Denoise the selected images with the present settings."""
        settings = self.form.value
        try:
            engine = settings.engine()
            self._compute([plan_run(self.viewer, one, engine, settings) for one in self.sources])
        except USERS_ERRORS as error:
            self.fail(error)

    def _on_level(self) -> None:
        if stale := [run for run in self.runs if run.level != self.form.value.level]:
            self._compute(stale)

    def _compute(self, chosen: list[Run]) -> None:
        self._begin(work.denoise(chosen, self.form.value.level), partial(self._on_done, chosen))
        self._working_on = chosen
        self.on_busy(True)

    def _on_step(self, step: work.Ready | work.Checked | Run) -> None:
        if isinstance(step, Run):
            outputs.refresh(self.viewer, step.source_layer)
        elif isinstance(step, work.Checked):
            step.run.findings = step.check.sentences()
            outputs.mark_findings(self.viewer, step.run, step.check)
        else:
            run, first = step.run, not step.run.arrays
            run.level, run.arrays, run.complete = step.level, run.arrays | step.arrays, False
            outputs.serve_viewer(self.viewer, run, self._mailbox.post)
            if not first:
                outputs.update_level(self.viewer, run)
            elif source := runs.source_for(self.viewer, run):
                outputs.publish(self.viewer, run, source, uncertainty=len(self._working_on) == 1)
            self._on_slider()
            self.tell_other_docks()
        self.on_busy(self.busy)

    def _on_done(self, chosen: list[Run], _: None) -> None:
        for run in chosen:
            run.complete = True
            if not run.planes:  # a rolled or 3-D view spans the planes that came later
                outputs.refresh(self.viewer, run.source_layer)
        later = " Other planes follow as you browse." * any(run.on_demand for run in chosen)
        self.status.setText(f"Done in {self.seconds:.1f} s.{later}")
        if unchecked := [run for run in chosen if not run.findings]:
            self.start(work.check(unchecked), self._on_step)

    def _begin(self, task: Work, on_done: Callable[[Any], object]) -> None:
        self.start(task, self._on_step, on_done, taking_turns=True)
        self.status.setText("")
        self.show_progress(0)

    def save(self, path: Path, overwrite: bool = False) -> None:
        """Write the selected images' maps, as `Result.save` does."""
        for run in self.runs:
            if source := runs.source_for(self.viewer, run):
                calibration.update(run, source)
        self._begin(work.save(self.runs, path, overwrite), self.status.setText)

    def denoise_folder(self, folder: Path, output: Path) -> None:
        """Do what `napari-prl denoise` does, with the present settings."""
        self._begin(work.denoise_folder(folder, output, self.form.value), self.status.setText)

    def _copy_methods(self) -> None:
        for run in self.runs[:1]:
            QApplication.clipboard().setText(run.result.methods(run.level))
            self.status.setText("Copied.")

    def _ask_to_save(self) -> None:
        if path := ask_for_new_file(self, "Save results", "denoised", _FILE_TYPES):
            self.save(path, overwrite=True)

    def _ask_for_folders(self) -> None:
        ask = partial(QFileDialog.getExistingDirectory, self)
        if (folder := ask("Folder to denoise")) and (
            output := ask("Folder for the results", folder)
        ):
            self.denoise_folder(Path(folder), Path(output))
