"""The Denoise dock."""

import itertools
import time
from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtWidgets import QApplication, QCheckBox, QFileDialog, QSpinBox

from napari_prl.inference.axes import Plane
from napari_prl.inference.device import available_devices, choose_device
from napari_prl.inference.engine import Engine
from napari_prl.inference.patch import MAPS
from napari_prl.results.batch import Batch
from napari_prl.results.export import methods_text
from napari_prl.user_models import model_names
from napari_prl.widgets import denoising, outputs, runs, space
from napari_prl.widgets.controls import (
    ask_for_new_file,
    button,
    choice,
    folded,
    form,
    level_box,
    level_of,
    plain_label,
    refill,
    row,
)
from napari_prl.widgets.on_demand import OnDemand
from napari_prl.widgets.panel import USERS_ERRORS, Panel, Work
from napari_prl.widgets.planning import plan_run
from napari_prl.widgets.readout import readout
from napari_prl.widgets.runs import Run

_EXTRAS = {
    "width": ("Interval width", "Also add the upper bound minus the lower."),
    "sd": ("Standard deviation", "Also add the square root of the variance."),
    "noise": ("Removed noise", "Also add the image minus the mean. It should show no structure."),
}
_CONTEXTS = {"auto": "auto", "none": None, "time": "T", "depth": "Z", "axis 0": 0, "axis 1": 1}
_BY_LEVEL = ("lower", "upper", "width")
_FILE_TYPES = {"OME-TIFF (*.ome.tif)": ".ome.tif", "OME-Zarr (*.ome.zarr)": ".ome.zarr"}


class DenoiseWidget(Panel):
    """One click from the active image layer to its mean, variance and bounds."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__(viewer)
        self.layer: Any = None  # the image layer last active: a source, or one of its outputs
        self._working_on: tuple[Run, Any] | None = None
        self._viewed: list[Plane] = []

        self.image_name, self.readout, self.device_in_use = (plain_label() for _ in range(3))
        self.image_name.setToolTip("The image to denoise. Select another in the layer list.")
        self.readout.setToolTip("The pixel under the cursor, as mean [lower, upper].")
        self.device_in_use.setToolTip("Where the network runs. Change it under More.")
        self.device_in_use.setFixedWidth(40)
        self.model = choice(
            "The default model needs no training. Your fine-tuned ones are here too."
        )
        self.level = level_box()
        self.scope = choice(
            "Denoise the plane on show, or all of them. A lazy stack is computed as you browse it.",
            ["Current plane", "Whole stack"],
        )
        self.context = choice(
            "Neighbouring planes along this axis help to denoise each plane. auto takes time, "
            "else depth. none keeps planes independent.",
            list(_CONTEXTS),
        )
        self.denoise_button = button(
            "Denoise", "Add the mean, the variance and the two bounds.", self.denoise
        )
        self.cancel_button = button("Cancel", "Stop after the present tile.", self._cancel_clicked)
        self.extras = {name: QCheckBox(text, toolTip=tip) for name, (text, tip) in _EXTRAS.items()}
        self.samples = QSpinBox(
            toolTip="Also add this many plausible true images, with a slider of their own.",
            maximum=100,
            specialValueText="none",
        )
        self.device = choice("auto takes a GPU if there is one.", ["auto", *available_devices()])
        self.tile = choice(
            "A smaller tile needs less memory and gives the same result.",
            ["auto", "256", "512", "2048"],
        )
        self.format = choice("The file format for Denoise a folder.", ["OME-TIFF", "OME-Zarr"])
        self.save_button = button(
            "Save results…", "Write the maps as OME-TIFF or OME-Zarr.", self._ask_to_save
        )
        self.folder_button = button(
            "Denoise a folder…",
            "Write the maps of every image in a folder. It resumes if stopped.",
            self._ask_for_folders,
        )

        self.methods_button = button(
            "Copy methods text",
            "Copy a sentence for a paper, naming the model.",
            self._copy_methods,
        )

        settings = form(
            {
                "Samples": self.samples,
                "Device": self.device,
                "Tile": self.tile,
                "Format": self.format,
            }
        )
        actions = (self.save_button, self.folder_button, self.methods_button)
        tip = "Further layers, the device, saving and folders."
        self.more = folded("More", tip, *self.extras.values(), settings, *actions)
        front = {
            "Image": self.image_name,
            "Model": self.model,
            "Level": self.level,
            "Planes": self.scope,
            "Context": self.context,
        }
        for control in (
            form(front),
            row(self.denoise_button, self.cancel_button, self.device_in_use),
            self.bar,
            self.status,
            form({"Pixel": self.readout}),
            self.more,
        ):
            self.column.addWidget(control)
        self.column.addStretch()

        layers = self.viewer.layers
        for event in (layers.selection.events.active, layers.events.renamed):
            self.listen(event, self._follow)
        self.listen(layers.events.removed, self._on_removed)
        self.listen(self.viewer.dims.events.point, self._on_slider)
        self.listen(self.viewer.cursor.events.position, self._on_cursor)
        self.listen(runs.events.models, self._list_models)
        self.level.valueChanged.connect(self._on_level)
        self.device.currentIndexChanged.connect(self._show_device)
        self._list_models()
        self._show_device()
        self._follow()

    @property
    def run(self) -> Run | None:
        """The latest run of the followed image."""
        return None if self.layer is None else runs.run_of(self.viewer, self.layer)

    def _list_models(self, *_: object) -> None:
        refill(self.model, model_names())

    def _show_device(self, *_: object) -> None:
        self.device_in_use.setText(str(choose_device(self.device.currentText())).upper())

    def _follow(self, *_: object) -> None:
        layers, before = self.viewer.layers, self.run
        if runs.is_image(layers.selection.active):
            self.layer = layers.selection.active
        elif self.layer is None or self.layer not in layers:
            self.layer = next(filter(runs.is_image, reversed(layers)), None)
        source = None if self.layer is None else runs.source_of(self.viewer, self.layer)
        self.image_name.setText("Open or select an image." if source is None else source.name)
        if (run := self.run) and run is not before and not self.busy:
            self.level.setValue(100 * run.level)
        self.on_busy(self.busy)

    def on_busy(self, busy: bool) -> None:
        source = None if self.layer is None else runs.source_of(self.viewer, self.layer)
        self.denoise_button.setEnabled(source is not None and not busy)
        self.cancel_button.setEnabled(busy)
        self.folder_button.setEnabled(not busy)
        self.save_button.setEnabled(self.run is not None and not busy)
        self.methods_button.setEnabled(self.run is not None)
        self.scope.setEnabled(source is not None and source.ndim > 2)
        if not busy:
            self._working_on = None
            self.level.setEnabled(True)

    def _on_removed(self, event: Any) -> None:
        if self._working_on and event.value is self._working_on[1]:
            self.cancel()
            self.status.setText("Stopped, because the image was removed.")
        self._follow()

    def _cancel_clicked(self) -> None:
        partial_stack = (
            self._working_on and self._working_on[0] is self.run and not self._working_on[0].planes
        )
        self.cancel()
        self.status.setText("Cancelled." + " Planes not reached are NaN." * bool(partial_stack))
        if run := self.run:
            _refresh(self.viewer, run.source_id)
            self.level.setValue(100 * run.level)

    def _on_slider(self, *_: object) -> None:
        if self._working_on and not self._working_on[0].planes:
            run, anchor = self._working_on
            self._viewed[:] = space.viewed_planes(self.viewer, anchor, run.result.layout)

    def _on_cursor(self, *_: object) -> None:
        self.readout.setText(readout(self.viewer, run) if (run := self.run) else "")

    def _engine(self) -> Engine:
        tile = self.tile.currentText()
        return Engine(
            self.model.currentText(),
            self.device.currentText(),
            None if tile == "auto" else int(tile),
        )

    def _maps(self) -> tuple[str, ...]:
        return (*MAPS, *(name for name, box in self.extras.items() if box.isChecked()))

    def denoise(self) -> None:
        """Denoise the followed image with the present settings."""
        source = runs.source_of(self.viewer, self.layer)
        try:
            run = plan_run(
                self.viewer,
                source,
                self._engine(),
                level=level_of(self.level),
                context=_CONTEXTS[self.context.currentText()],
                maps=self._maps(),
                samples=self.samples.value(),
                whole_stack=self.scope.currentIndex() == 1,
            )
            self._compute(run, source, whole=True)
        except USERS_ERRORS as error:
            self.fail(error)

    def _on_level(self, *_: object) -> None:
        run, anchor = self._working_on or (self.run, None)
        if run is None or (run.level == level_of(self.level) and not self.busy):
            return
        layers = runs.outputs_of(self.viewer, run.source_id)
        published = bool(layers) and runs.run_of(self.viewer, next(iter(layers.values()))) is run
        anchor = anchor or min(layers.values(), key=lambda layer: layer.ndim)
        self._compute(run, anchor, whole=not run.complete, published=published)

    def _compute(self, run: Run, anchor: Any, whole: bool, published: bool = False) -> None:
        """Compute all of a run's maps, or only those that depend on the level."""
        level, began = level_of(self.level), time.perf_counter()
        names = [name for name in run.maps if whole or run.on_demand or name in _BY_LEVEL]
        samples = run.samples * (whole or run.on_demand)
        self._viewed = list(
            run.planes or space.viewed_planes(self.viewer, anchor, run.result.layout)
        )

        def on_step(step: Any) -> None:
            if not isinstance(step, denoising.Ready):
                _refresh(self.viewer, run.source_id)
                return
            run.level = level
            if run.on_demand:
                lazy: OnDemand = step.arrays["mean"]
                lazy.store.on_ready = partial(_refresh, self.viewer, run.source_id)
            if published:
                outputs.update_layers(self.viewer, run, step.arrays)
            else:
                outputs.add_layers(self.viewer, run, step.arrays, step.first)

        def on_done(_: None) -> None:
            run.complete = True
            if not run.planes:  # a rolled or 3-D view spans the planes that came later
                _refresh(self.viewer, run.source_id)
            later = " Other planes follow as you browse." * run.on_demand
            used = (
                "" if run.result.context is None else f", with context along {run.result.context}"
            )
            self.status.setText(f"Done in {time.perf_counter() - began:.1f} s{used}.{later}")

        work = denoising.first_planes if run.on_demand else denoising.fill
        self.start(work(run, names, samples, level, self._viewed), on_step, on_done)
        self._working_on = run, anchor
        self.status.setText("")
        self.show_progress(0)

    def _write(self, work: Work) -> None:
        self.start(work, None, self.status.setText)
        self.level.setEnabled(False)
        self.status.setText("")
        self.show_progress(0)

    def save(self, path: Path, overwrite: bool = False) -> None:
        """Write the followed image's maps, as `Result.save` does."""
        run = self.run
        assert run is not None

        def work() -> Work:
            steps = run.result.saving(
                path, run.maps, run.level, overwrite, parallel=False, planes=run.planes
            )
            for done in itertools.accumulate(steps):
                yield done / run.result.layout.holding(run.planes).size
            return f"Saved {path}."

        self._write(work())

    def denoise_folder(self, folder: Path, output: Path) -> None:
        """Do what `napari-prl denoise` does, with the present settings."""
        options: dict[str, Any] = {"level": level_of(self.level), "maps": self._maps()}
        options["context"] = _CONTEXTS[self.context.currentText()]
        options["format"] = "zarr" if self.format.currentIndex() else "tiff"

        def work(engine: Engine) -> Work:
            batch, done = Batch([folder], output, engine, **options), 0
            for pixels in batch.run():
                done += pixels
                yield done / batch.pixels
            return str(batch.summary)

        try:
            self._write(work(self._engine()))
        except (ValueError, OSError) as error:
            self.fail(error)

    def _copy_methods(self) -> None:
        if run := self.run:
            QApplication.clipboard().setText(methods_text(run.result.posterior, run.level))
            self.status.setText("Copied.")

    def _ask_to_save(self) -> None:
        if path := ask_for_new_file(self, "Save results", "denoised", _FILE_TYPES):
            self.save(path, overwrite=True)

    def _ask_for_folders(self) -> None:
        folder = QFileDialog.getExistingDirectory(self, "Folder to denoise")
        if folder and (
            output := QFileDialog.getExistingDirectory(self, "Folder for the results", folder)
        ):
            self.denoise_folder(Path(folder), Path(output))


def _refresh(viewer: Any, source_id: str) -> None:
    for layer in runs.outputs_of(viewer, source_id).values():
        layer.refresh()
