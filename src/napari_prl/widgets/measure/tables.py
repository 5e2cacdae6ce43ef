"""A sortable view of a table of ROIs."""

from collections.abc import Mapping

import pandas as pd
from qtpy.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QSize,
    Qt,
    Signal,
)
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTableView

from napari_prl.widgets.common.values import with_interval
from napari_prl.widgets.measure.answer import Answer
from napari_prl.widgets.measure.charts import ColourOf, columns_of

Columns = Mapping[str, tuple[str, ...]]  # each shows one of the table's, or three as an interval
_DISPLAY = Qt.ItemDataRole.DisplayRole


def _listed(answer: Answer) -> tuple[pd.DataFrame, Columns]:
    """The rows and columns that go with the plot."""
    settings, several = answer.question.settings, len(answer.question.channels) > 1
    columns: dict[str, tuple[str, ...]] = {"ROI": ("label",)}
    if several and (settings.plot, settings.quantity) != ("Traces", "ratio"):
        columns["Channel"] = ("channel",)
    if settings.plot != "Traces":
        columns |= {
            "Peak": ("quantity",),
            "Interval": ("estimate", "lower", "upper"),
            "": ("unit",),
        }
        return answer.peaks.rename(columns={"shape": "label"}), columns
    table, (title, *interval) = answer.regions_on_show(), columns_of(settings.quantity)
    others = {
        "Area, µm²": ("area_um2",),
        "Area, px": ("area",),
        "Observed": ("observed",),
        "Integrated": ("integrated", "integrated_lower", "integrated_upper"),
        "Denoised": ("denoised", "denoised_lower", "denoised_upper"),
        "Name": ("name",),
    }
    return table, {**columns, title: tuple(interval)} | {
        k: v for k, v in others.items() if v[0] in table
    }


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.columns = pd.DataFrame(), list[tuple[str, tuple[str, ...]]]()
        self.colour_of: ColourOf = lambda _: "grey"

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def data(self, index: QModelIndex, role: int = _DISPLAY) -> str | QColor | None:
        if role == Qt.ItemDataRole.DecorationRole and not index.column():
            return QColor(self.colour_of(int(self.table["label"].iloc[index.row()])))
        if role != _DISPLAY:
            return None
        values = [self.table[name].iloc[index.row()] for name in self.columns[index.column()][1]]
        if len(values) == 3:
            return with_interval(*map(float, values))
        return f"{values[0]:.5g}" if isinstance(values[0], float) else str(values[0])

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY
    ) -> str | None:
        shown = role == _DISPLAY and orientation == Qt.Orientation.Horizontal
        return self.columns[section][0] if shown and section < len(self.columns) else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        if 0 <= column < len(self.columns) and len(self.table):
            rising = order == Qt.SortOrder.AscendingOrder
            self.table = self.table.sort_values(
                self.columns[column][1][0], ascending=rising, kind="stable"
            )
        self.endResetModel()


class Table(QTableView):
    """Hidden while it is empty. `chosen` gives the labels of the rows that the user selects."""

    chosen = Signal(object)

    def __init__(self) -> None:
        tip = (
            "Regions in the plane on show, or each profile's highest peak. Click a heading to sort."
        )
        super().__init__(toolTip=tip, visible=False)
        self._model = _Model()
        self.setModel(self._model)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setResizeContentsPrecision(4)
        self.horizontalHeader().setMinimumSectionSize(20)
        self.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self.setSortingEnabled(True)
        self.clicked.connect(self._on_click)

    @property
    def rows(self) -> pd.DataFrame:
        return self._model.table

    def sizeHint(self) -> QSize:
        return QSize(160, self.minimumHeight())

    def show_answer(self, answer: Answer | None, colour_of: ColourOf) -> None:
        table, columns = (pd.DataFrame(), {}) if answer is None else _listed(answer)
        model, header = self._model, self.horizontalHeader()
        model.table, model.colour_of = table, colour_of
        model.columns = list(columns.items()) if len(table) else []
        model.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())
        line = self.verticalHeader().defaultSectionSize()
        self.setMinimumHeight((min(len(table), 3) + 2) * line)
        self.setMaximumHeight((min(len(table), 12) + 2) * line + 4)
        self.setVisible(not table.empty)
        self.resizeColumnsToContents()
        if answer is not None and len(table):
            selection = QItemSelection()
            for row in (
                self.rows["label"].isin(answer.question.selected).to_numpy().nonzero()[0][:50]
            ):
                selection.select(model.index(int(row), 0), model.index(int(row), len(columns) - 1))
            self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.Select)

    def _on_click(self) -> None:
        rows = [index.row() for index in self.selectionModel().selectedRows()]
        self.chosen.emit(set(self.rows["label"].iloc[rows].tolist()))
