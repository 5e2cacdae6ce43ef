"""Small controls and layouts for the docks."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Layer
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

if TYPE_CHECKING:
    from napari_prl.widgets.panel import Panel


def plain_label(text: str = "") -> QLabel:
    """A label that shows a name like <b>x</b> as it is."""
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)
    return label


def button(text: str, tip: str, action: Callable[[], object]) -> QPushButton:
    control = QPushButton(text, toolTip=tip)
    control.clicked.connect(lambda *_: action())
    return control


def choice(tip: str, items: list[str] | None = None) -> QComboBox:
    """A combo box that does not widen the dock to fit a long name."""
    control = QComboBox(toolTip=tip, minimumContentsLength=8)
    control.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    control.addItems(items or [])
    return control


def refill(box: QComboBox, items: list[str]) -> None:
    chosen = box.currentText()
    box.clear()
    box.addItems(items)
    box.setCurrentText(chosen)


def ask_for_new_file(parent: QWidget, title: str, name: str, kinds: dict[str, str]) -> Path | None:
    """A path that is free or that the user agreed to replace. `kinds` maps filters to suffixes."""
    dialog = QFileDialog(parent, title)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters(list(kinds))
    # The dialog adds the suffix itself, so that it asks about the file that will be written.
    dialog.filterSelected.connect(lambda kind: dialog.setDefaultSuffix(kinds[kind]))
    dialog.setDefaultSuffix(next(iter(kinds.values())))
    dialog.selectFile(name)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def level_box() -> QDoubleSpinBox:
    """The credible level, in per cent."""
    tip = "How often the true intensity should lie between the lower and the upper bound."
    control = QDoubleSpinBox(toolTip=tip, suffix=" %", decimals=1, keyboardTracking=False)
    control.setRange(1, 99.9)
    control.setValue(95)
    return control


def level_of(box: QDoubleSpinBox) -> float:
    return round(box.value() / 100, 4)


def form(rows: dict[str, QWidget]) -> QWidget:
    holder = QWidget()
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, control in rows.items():
        layout.addRow(label, control)
    return holder


def row(*controls: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for control in controls:
        layout.addWidget(control)
    return holder


def folded(title: str, tip: str, *controls: QWidget) -> QWidget:
    """A button that shows and hides the controls beneath it."""
    holder, inside = QWidget(), QWidget(visible=False)
    toggle = QPushButton(f"▶ {title}", toolTip=tip, checkable=True)
    toggle.toggled.connect(inside.setVisible)
    toggle.toggled.connect(lambda shown: toggle.setText(f"{'▼' if shown else '▶'} {title}"))
    for parent, children in ((holder, (toggle, inside)), (inside, controls)):
        layout = QVBoxLayout(parent)
        layout.setContentsMargins(0, 0, 0, 0)
        for child in children:
            layout.addWidget(child)
    return holder


class LayerChoice(QComboBox):
    """The viewer's layers of some kind. The choice stays put while layers come and go."""

    changed = Signal()

    def __init__(
        self, panel: "Panel", tip: str, fits: Callable[[Layer], bool], nothing: str = ""
    ) -> None:
        super().__init__(toolTip=tip, minimumContentsLength=8)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._layers, self._fits, self._nothing = panel.viewer.layers, fits, nothing
        self._listed: list[Layer | None] = []
        for event in ("inserted", "removed", "renamed"):
            panel.listen(getattr(self._layers.events, event), self._refill)
        self._refill()
        self.currentIndexChanged.connect(lambda _: self.changed.emit())

    @property
    def layer(self) -> Any:
        return self._listed[self.currentIndex()] if self._listed else None

    def choose(self, layer: Layer | None) -> None:
        self.setCurrentIndex(self._listed.index(layer))

    def _refill(self, *_: object) -> None:
        had, first = self.layer, not self._listed
        self._listed = [layer for layer in reversed(self._layers) if self._fits(layer)]
        wanted = self._layers.selection.active if first or had is not None else None
        self._listed += [None] * bool(self._nothing)
        self.blockSignals(True)
        self.clear()
        self.addItems([self._nothing if layer is None else layer.name for layer in self._listed])
        kept = [layer for layer in (wanted if first else had, wanted) if layer in self._listed]
        self.setCurrentIndex(self._listed.index(kept[0]) if kept else 0)
        self.blockSignals(False)
        if self.layer is not had:
            self.changed.emit()
