"""The live plot of a chart."""

import html

import numpy as np
import pyqtgraph as pg
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from qtpy.QtCore import QEvent, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPainterPath
from qtpy.QtWidgets import QGraphicsPathItem
from superqt.utils import signals_blocked

from napari_prl.measure.variance import Values
from napari_prl.widgets.common.plots import ThemedPlot
from napari_prl.widgets.measure.charts import Chart, Curve

_STYLES = (
    Qt.PenStyle.SolidLine,
    Qt.PenStyle.DashLine,
    Qt.PenStyle.DotLine,
    Qt.PenStyle.DashDotLine,
)
_STYLE_NAMES = ("solid", "dashed", "dotted", "dash-dotted")
_PIECE = 32  # points
_NEAR = 8  # screen pixels


class _Band(QGraphicsPathItem):
    """Painted in short pieces, as Qt is slow to fill one long, jagged outline."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[QPainterPath] = []

    def set_bounds(self, x: Values, lower: Values, upper: Values) -> None:
        known, whole, self._pieces = np.flatnonzero(np.isfinite(lower + upper)), QPainterPath(), []
        for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
            for some in (run[start : start + _PIECE + 1] for start in range(0, len(run), _PIECE)):
                outline = np.r_[x[some], x[some][::-1]], np.r_[lower[some], upper[some][::-1]]
                self._pieces.append(pg.arrayToQPath(*outline, finiteCheck=False))
                whole.addPath(self._pieces[-1])
        self.setPath(whole)

    def paint(self, painter: QPainter, *_: object) -> None:
        for piece in self._pieces:
            painter.fillPath(piece, self.brush())


class _Items:
    """One curve's raw dots, band, sampled curves and line."""

    def __init__(self) -> None:
        self.dots, self.band = pg.ScatterPlotItem(), _Band()
        self.samples, self.line = pg.PlotCurveItem(), pg.PlotCurveItem()
        self.all = [self.dots, self.band, self.samples, self.line]
        self.band.setPen(pg.mkPen(None))

    def draw(self, chart: Chart, curve: Curve, selected: bool) -> None:
        def tinted(alpha: int) -> QColor:
            return QColor(*QColor(curve.colour).getRgb()[:3], alpha)

        x, known = curve.x, np.isfinite(curve.y)
        style = _STYLES[curve.style % len(_STYLES)]
        pen = pg.mkPen(curve.colour, width=2.5 if selected else 1, style=style)
        self.line.setData(x, curve.y, pen=pen, connect="finite")
        dots = ([], []) if curve.dots is None else (x[known], curve.dots[known])
        self.dots.setData(*dots, size=3, pen=None, brush=tinted(130))
        samples = np.empty((0, len(x))) if curve.samples is None else curve.samples.T
        parted = np.pad(samples, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        across = np.tile(np.r_[x, np.nan], len(samples))
        self.samples.setData(across, parted, pen=pg.mkPen(tinted(150)), connect="finite")
        self.band.set_bounds(x, *chart.band(curve))
        self.band.setBrush(tinted(110 if selected else 65))


class ChartPlot(ThemedPlot):
    """`hovered` gives the nearest curve and the index of its point, or None."""

    hovered = Signal(object)
    frame_clicked = Signal(int)
    curve_clicked = Signal(int)
    baseline_dragged = Signal(int, int)

    def __init__(self) -> None:
        super().__init__("Line: the value. Shade: its interval. Dots: a profile's raw pixels.")
        self.chart, self.drawn = Chart(), list[_Items]()
        self.time_cursor = pg.InfiniteLine()
        self.baseline = pg.LinearRegionItem(brush=(128, 128, 128, 60), pen=(128, 128, 128))
        self.baseline.setZValue(-10)
        self.baseline.sigRegionChangeFinished.connect(self._on_baseline)
        for item in (self.time_cursor, self.baseline):
            self.addItem(item, ignoreBounds=True)
        self.scene().sigMouseMoved.connect(self._on_move)
        self.scene().sigMouseClicked.connect(self._on_click)

    def show_chart(self, chart: Chart, selected: frozenset[int]) -> None:
        self.chart = chart
        while len(self.drawn) > len(chart.curves):
            for item in self.drawn.pop().all:
                self.removeItem(item)
        while len(self.drawn) < len(chart.curves):
            self.drawn.append(_Items())
            for item in self.drawn[-1].all:
                self.addItem(item)
        for items, curve in zip(self.drawn, chart.curves, strict=True):
            items.draw(chart, curve, curve.label in selected)
        self.time_cursor.setVisible(chart.step is not None)
        self.time_cursor.setPen(self.ink)
        self.baseline.setVisible(chart.baseline is not None)
        if chart.baseline and chart.step and not self.baseline.moving:
            with signals_blocked(self.baseline):
                self.baseline.setRegion(np.multiply(chart.baseline, chart.step))
        length = max((curve.x[-1] for curve in chart.curves), default=1)
        self.setRange(xRange=(0, length), yRange=chart.y_range, padding=0.04)
        styles = zip(chart.channels, _STYLE_NAMES, strict=False) if chart.channels[1:] else ()
        legend = ", ".join(f"{style}: {html.escape(name)}" for name, style in styles)
        self.setTitle(legend or None, color=self.ink, size="8pt")
        self.setLabel("bottom", chart.x_label)
        self.setLabel("left", chart.y_label.replace(", ", "<br>"))

    def show_frame(self, index: int) -> None:
        self.time_cursor.setPos(index * (self.chart.step or 0))

    def _frame(self, x: float) -> int:
        return int(np.clip(round(x / (self.chart.step or 1)), 0, len(self.chart.curves[0].x) - 1))

    def _on_baseline(self) -> None:
        if self.chart.curves:
            self.baseline_dragged.emit(*map(self._frame, self.baseline.getRegion()))

    def _nearest(self, position: QPointF) -> tuple[float, Curve, int] | None:
        """The distance on the screen to the nearest curve, that curve, and its point."""
        view, found = self.plotItem.vb, []
        point, (across, down) = view.mapSceneToView(position), view.viewPixelSize()
        for curve in self.chart.curves:
            index = int(abs(curve.x - point.x()).argmin())
            gap = np.hypot(
                (curve.x[index] - point.x()) / across, (curve.y[index] - point.y()) / down
            )
            found.append((float(np.nan_to_num(gap, nan=np.inf)), curve, index))
        return min(found, key=lambda item: item[0], default=None)

    def _on_move(self, position: QPointF) -> None:
        self.hovered.emit((nearest := self._nearest(position)) and nearest[1:])

    def _on_click(self, event: MouseClickEvent) -> None:
        if (nearest := self._nearest(event.scenePos())) is None:
            return
        if self.chart.step is not None:
            self.frame_clicked.emit(nearest[2])
        if nearest[0] < _NEAR:
            self.curve_clicked.emit(nearest[1].label)

    def leaveEvent(self, event: QEvent) -> None:
        self.hovered.emit(None)
        super().leaveEvent(event)
