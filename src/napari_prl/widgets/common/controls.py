"""Controls for a typed value of settings, and small layouts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, Container, create_widget
from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QLabel, QPushButton, QWidget


class Form[S]:
    """A magicgui control for each field of a dataclass, made from the field's annotation."""

    def __init__(self, defaults: S) -> None:
        self._kind, self._containers = type(defaults), list[Container]()
        self._controls: dict[str, Any] = {}
        for field in fields(defaults):  # type: ignore[arg-type]
            control = create_widget(annotation=field.type, name=field.name)
            if (value := getattr(defaults, field.name)) is not None:
                control.value = value
            if isinstance(control, ComboBox):  # a long name must not widen the dock
                policy = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
                control.native.setSizeAdjustPolicy(policy)
                control.native.setMinimumContentsLength(6)
            if hasattr(control.native, "setKeyboardTracking"):
                control.native.setKeyboardTracking(False)
            self._controls[field.name] = control

    def __getitem__(self, name: str) -> Any:
        return self._controls[name]

    @property
    def value(self) -> S:
        return self._kind(**{name: control.value for name, control in self._controls.items()})

    def show_values(self, **values: object) -> None:
        """Set controls without announcing a change."""
        for name, value in values.items():
            with self[name].changed.blocked():
                self[name].value = value

    def on_change(self, callback: Callable[[], object], *names: str) -> None:
        for name in names or self._controls:
            self[name].changed.connect(callback, max_args=0)

    def offer(
        self, name: str, choices: Sequence[tuple[str, object]], instead: object = None
    ) -> None:
        """New (text, value) choices. The value stays if it can, and else becomes `instead`."""
        control, before = self[name], self[name].value
        values = [value for _, value in choices]
        with control.changed.blocked():
            control.choices = []
            control.choices = list(choices)
            for wanted in (instead, before):
                if wanted is not None and wanted in values:
                    control.value = wanted
        if control.value != before:
            control.changed.emit(control.value)

    def rows(self, *names: str) -> QWidget:
        """These controls, each on a row with its label."""
        self._containers.append(Container(widgets=[self[name] for name in names]))
        self._containers[-1].margins = (0, 0, 0, 0)
        return self._containers[-1].native


def named(layers: Iterable[Layer]) -> list[tuple[str, object]]:
    return [(layer.name, layer) for layer in layers]


def plain_label(text: str = "", tip: str = "") -> QLabel:
    """A label that shows a name like <b>x</b> as it is."""
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText, toolTip=tip)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)
    return label


def button(text: str, tip: str, action: Callable[[], object]) -> QPushButton:
    control = QPushButton(text, toolTip=tip)
    control.clicked.connect(lambda *_: action())
    return control


def row(*controls: QWidget | str) -> QWidget:
    """Side by side. Text becomes a label, and choices take the spare room."""
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for control in controls:
        if isinstance(control, str):
            layout.addWidget(QLabel(control))
        else:
            layout.addWidget(control, 2 if isinstance(control, QComboBox) else 1)
    return holder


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
