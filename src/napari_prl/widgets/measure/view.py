"""The Measure dock's controls, laid out."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QLabel, QMenu, QPushButton, QSizePolicy, QWidget

from napari_prl.widgets.common.controls import Form, row
from napari_prl.widgets.measure.settings import Settings


def menu_button(
    text: str, tip: str, items: Sequence[str], action: Callable[[str], None]
) -> QPushButton:
    control = QPushButton(text, toolTip=tip)
    control.setMenu(menu := QMenu(control))
    for item in items:
        menu.addAction(item).triggered.connect(lambda *_, item=item: action(item))
    return control


def as_image(picture: NDArray[np.uint8]) -> QImage:
    height, width, _ = picture.shape
    return QImage(picture.tobytes(), width, height, QImage.Format.Format_RGBA8888).copy()


class Picture(QLabel):
    """Takes the room that it is given, and fits a picture into that."""

    def __init__(self, tip: str) -> None:
        super().__init__(toolTip=tip, visible=False, alignment=Qt.AlignmentFlag.AlignCenter)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(240)
        self._whole = QPixmap()

    def show_picture(self, picture: NDArray[np.uint8] | None) -> None:
        self._whole = QPixmap() if picture is None else QPixmap.fromImage(as_image(picture))
        self.setVisible(picture is not None)
        self.resizeEvent(None)

    def resizeEvent(self, _: object) -> None:
        fitting = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        self.setPixmap(
            self._whole if self._whole.isNull() else self._whole.scaled(self.size(), *fitting)
        )


class Rows:
    """The rows of settings. Those that do not apply to the plot are hidden."""

    def __init__(
        self, form: Form[Settings], drawing: Sequence[QWidget], background: QWidget
    ) -> None:
        def native(name: str) -> QWidget:
            return form[name].native

        native("background").setSpecialValueText("none")
        for name in ("background", "first_rest", "last_rest"):
            native(name).setMinimumWidth(70)
        self._traces = row("Show", native("quantity"), background, native("background"))
        self._baseline = row("Baseline, frames", native("first_rest"), "to", native("last_rest"))
        self._pair = row("Ratio", native("pair"))
        self._profiles = row("Band", native("band"), native("samples"))
        self.all = [
            row("Image", native("image"), native("all_channels")),
            row("ROIs", native("rois"), *drawing),
            row("Plot", native("plot"), "Level, %", native("percent")),
            *(self._traces, self._baseline, self._pair, self._profiles),
        ]

    def fit(self, settings: Settings) -> None:
        self._traces.setVisible(traces := settings.plot == "Traces")
        self._baseline.setVisible(traces and settings.quantity == "dF/F")
        self._pair.setVisible(traces and settings.quantity == "ratio")
        self._profiles.setVisible(settings.plot == "Profiles")
