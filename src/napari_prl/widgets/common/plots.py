"""Plots in napari's theme."""

import pyqtgraph as pg
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize
from qtpy.QtGui import QColor


class ThemedPlot(pg.PlotWidget):
    def __init__(self, tip: str) -> None:
        super().__init__(enableMenu=False)
        self.setToolTip(tip)
        self.setMinimumSize(160, 150)
        self.paper, self.ink = QColor("black"), QColor("white")
        for side in ("left", "bottom"):
            self.getAxis(side).enableAutoSIPrefix(False)

    def sizeHint(self) -> QSize:
        """A dock scrolls before it shrinks anything below this."""
        return self.minimumSize()

    def use_theme(self, name: str) -> None:
        theme = get_theme(name)
        self.paper, self.ink = (QColor(part.as_hex("long")) for part in (theme.canvas, theme.text))
        self.setBackground(self.paper)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(self.ink)
            self.getAxis(side).setTextPen(self.ink)
