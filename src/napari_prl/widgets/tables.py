"""A read-only view of a pandas table."""

from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QHeaderView, QTableView

from napari_prl.widgets.readout import with_interval


class _Model(QAbstractTableModel):
    """Each column shows one of the table's, or three as "value [lower, upper]"."""

    def __init__(self, columns: dict[str, tuple[str, ...]]) -> None:
        super().__init__()
        self.table, self._columns = pd.DataFrame(), list(columns.items())

    def rowCount(self, parent: Any = None) -> int:
        return len(self.table)

    def columnCount(self, parent: Any = None) -> int:
        return len(self._columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        values = [self.table[name].iloc[index.row()] for name in self._columns[index.column()][1]]
        return with_interval(*map(float, values)) if len(values) == 3 else str(values[0])

    def headerData(
        self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        shown = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self._columns[section][0] if shown else None


class Table(QTableView):
    """Hidden while it is empty."""

    def __init__(self, tip: str, columns: dict[str, tuple[str, ...]]) -> None:
        super().__init__(toolTip=tip, visible=False)
        self._model = _Model(columns)
        self.setModel(self._model)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setResizeContentsPrecision(20)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.horizontalHeader().setMinimumSectionSize(20)

    def show_table(self, table: pd.DataFrame) -> None:
        if table.empty and self._model.table.empty:
            return
        self._model.beginResetModel()
        self._model.table = table
        self._model.endResetModel()
        line = self.verticalHeader().defaultSectionSize()
        self.setMinimumHeight((min(len(table), 3) + 1) * line + 6)
        self.setMaximumHeight((min(len(table), 12) + 2) * line + 4)
        self.setVisible(not table.empty)
