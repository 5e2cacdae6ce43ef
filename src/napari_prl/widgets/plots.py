"""Plots in napari's theme."""

from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from napari.utils.theme import get_theme
from qtpy.QtCore import QRect, QRectF, QSize, Signal
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtSvg import QSvgGenerator

from napari_prl.files import atomic
from napari_prl.widgets.measuring import Answer
from napari_prl.widgets.shapes import Outline

# Mid-tones, which show on the dark theme and on the light.
PALETTE = ("#e08a00", "#2f9be0", "#12a57a", "#d0609e", "#e0532f", "#8f7be8")
_SAMPLED_CURVES = 4
_FIGURE = QSize(480, 320)  # of an exported plot, however cramped the dock is


class ThemedPlot(pg.PlotWidget):
    def __init__(self, tip: str) -> None:
        super().__init__(enableMenu=False)
        self.setToolTip(tip)
        self.setMinimumSize(160, 130)
        self.paper = QColor("black")
        for side in ("left", "bottom"):
            self.getAxis(side).enableAutoSIPrefix(False)

    def use_theme(self, name: str) -> None:
        theme = get_theme(name)
        self.paper, ink = QColor(theme.canvas.as_hex("long")), QColor(theme.text.as_hex("long"))
        self.setBackground(self.paper)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(ink)
            self.getAxis(side).setTextPen(ink)

    def picture(self) -> QImage:
        """The plot at three times the screen's resolution."""
        image = QImage(_FIGURE * 3, QImage.Format.Format_RGB32)
        self._paint(image, image.width(), image.height())
        return image

    def _paint(self, device: Any, width: int, height: int) -> None:
        painter, target = QPainter(device), QRectF(0, 0, width, height)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(target, self.paper)
        on_screen = self.plotItem.geometry()
        self._lay_out(QRectF(0, 0, _FIGURE.width(), _FIGURE.height()))
        room = self.plotItem.sceneBoundingRect().adjusted(-12, -8, 12, 8)
        self.scene().render(painter, target, room)
        painter.end()
        self._lay_out(on_screen)

    def _lay_out(self, area: QRectF) -> None:
        self.plotItem.setGeometry(area)
        self.plotItem.layout.activate()
        self.scene().prepareForPaint()

    def export(self, path: Path) -> None:
        """Write a .png or an .svg."""
        with atomic(path) as draft:
            if path.suffix.lower() == ".svg":
                drawing = QSvgGenerator()
                drawing.setFileName(str(draft))
                drawing.setViewBox(QRect(0, 0, _FIGURE.width(), _FIGURE.height()))
                drawing.setSize(_FIGURE)
                drawing.setResolution(self.logicalDpiX())
                self._paint(drawing, _FIGURE.width(), _FIGURE.height())
                del drawing  # closes the file
            elif not self.picture().save(str(draft), "PNG"):
                raise OSError(f"{path} could not be written. Choose another folder.")


class _Trace:
    """One profile's items: raw dots, sampled curves, the band and the mean."""

    def __init__(self) -> None:
        self.raw, self.mean, self.band = (
            pg.ScatterPlotItem(),
            pg.PlotCurveItem(),
            pg.QtWidgets.QGraphicsPathItem(),
        )
        self.samples = [pg.PlotCurveItem() for _ in range(_SAMPLED_CURVES)]
        self.items = [self.raw, self.band, *self.samples, self.mean]

    def draw(self, table: Any, curves: Any, colour: QColor, top: float) -> None:
        def tinted(alpha: int) -> QColor:
            return QColor(colour.red(), colour.green(), colour.blue(), alpha)

        x, known = table["distance"].to_numpy(), table["mean"].notna().to_numpy()
        self.raw.setData(
            x[known], table["observed"].to_numpy()[known], size=3, pen=None, brush=tinted(130)
        )
        self.mean.setData(
            x, table["mean"].to_numpy(), pen=pg.mkPen(colour, width=2), connect="finite"
        )
        for index, item in enumerate(self.samples):
            item.setVisible(curves is not None)
            if curves is not None:
                item.setData(x, curves[:, index], pen=pg.mkPen(tinted(150)), connect="finite")
        # A band with no upper bound runs off the top of the plot.
        lower, upper = table["lower"].to_numpy(), np.minimum(table["upper"].to_numpy(), top)
        path = pg.QtGui.QPainterPath()
        for run in np.split(
            np.flatnonzero(known), np.flatnonzero(np.diff(np.flatnonzero(known)) > 1) + 1
        ):
            path.addPath(
                pg.arrayToQPath(np.r_[x[run], x[run][::-1]], np.r_[lower[run], upper[run][::-1]])
            )
        self.band.setPath(path)
        self.band.setBrush(tinted(80))
        self.band.setPen(pg.mkPen(None))


class ProfilePlot(ThemedPlot):
    """`hovered` gives the outline and the (y, x) pixel under the pointer, or None."""

    hovered = Signal(object)

    def __init__(self) -> None:
        super().__init__("Dots: the raw data. Line: the mean. Shaded: the credible band.")
        self.traces: list[_Trace] = []
        self._answer: Answer | None = None
        self.scene().sigMouseMoved.connect(self._on_move)

    def legible(self, wanted: dict[Outline, QColor]) -> dict[Outline, QColor]:
        """Each shape's own colour if it is distinct and shows on the paper, or else a free one."""
        colours: dict[Outline, QColor] = {}
        for outline, colour in wanted.items():
            shows = (
                abs(colour.lightnessF() - self.paper.lightnessF()) > 0.25
                and colour.saturationF() > 0.2
            )
            free = [QColor(c) for c in PALETTE if QColor(c) not in colours.values()]
            spare = free[0] if free else QColor.fromHsvF(0.618 * len(colours) % 1, 0.8, 0.85)
            colours[outline] = colour if shows and colour not in colours.values() else spare
        return colours

    def show_answer(
        self, answer: Answer | None, colours: dict[Outline, QColor], samples: bool
    ) -> None:
        self._answer, profiles = answer, answer.profiles if answer else {}
        while len(self.traces) > len(profiles):
            for item in self.traces.pop().items:
                self.removeItem(item)
        while len(self.traces) < len(profiles):
            self.traces.append(_Trace())
            for item in self.traces[-1].items:
                self.addItem(item)
        if answer is None or not profiles:
            return
        values = np.concatenate(
            [t[["observed", "lower", "upper"]].to_numpy().ravel() for _, t in profiles.values()]
        )
        values = np.r_[values[np.isfinite(values)]] if np.isfinite(values).any() else np.zeros(1)
        low, high = float(values.min()), float(values.max())
        colours = self.legible(colours)
        for trace, (outline, (profile, table)) in zip(self.traces, profiles.items(), strict=True):
            curves = profile.curves(_SAMPLED_CURVES) if samples else None
            trace.draw(table, curves, colours[outline], 2 * high - low + 1)
        length = max(table["distance"].iloc[-1] for _, table in profiles.values())
        self.setRange(xRange=(0, length), yRange=(low, high), padding=0.04)
        question = answer.question
        self.setLabel("bottom", f"Distance ({question.unit})")
        self.setLabel("left", f"Intensity<br>{100 * question.level:g}% {question.band}")

    def _on_move(self, position: Any) -> None:
        point, nearest = self.plotItem.vb.mapSceneToView(position), []
        for outline, (_, table) in (self._answer.profiles if self._answer else {}).items():
            near = table.iloc[int((table["distance"] - point.x()).abs().argmin())]
            gap = (
                np.array([near["distance"] - point.x(), near["mean"] - point.y()])
                / self.plotItem.vb.viewPixelSize()
            )
            nearest.append(
                (
                    float(np.nan_to_num(np.hypot(*gap), nan=np.inf)),
                    (outline, (near["y"], near["x"])),
                )
            )
        self.hovered.emit(min(nearest, key=lambda item: item[0])[1] if nearest else None)

    def leaveEvent(self, event: Any) -> None:
        self.hovered.emit(None)
        super().leaveEvent(event)
