"""Live curves and a preview for the Fine-tune dock."""

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_prl.learn.finetuning import Preview
from napari_prl.learn.loop import Step
from napari_prl.widgets.common.plots import ThemedPlot
from napari_prl.widgets.common.values import PALETTE

_SIDE = 84


class TrainingView(QWidget):
    """Hidden until training starts."""

    def __init__(self) -> None:
        super().__init__(visible=False)
        self._plots = [
            ThemedPlot("The training loss against seconds. Lower is better."),
            ThemedPlot("The gain over the noisy input on held-out data, against seconds."),
        ]
        self.loss = self._plots[0].plot(pen=PALETTE[0])
        self.held_out = self._plots[1].plot(
            pen=PALETTE[1], symbol="o", symbolSize=5, symbolPen=None, symbolBrush=PALETTE[1]
        )
        self.pictures = [
            QLabel(toolTip="A held-out crop.", alignment=Qt.AlignmentFlag.AlignCenter)
            for _ in range(3)
        ]
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, (plot, title) in enumerate(
            zip(self._plots, ("Loss", "Held-out gain, dB"), strict=True)
        ):
            plot.setMinimumSize(110, 70)
            plot.setMaximumHeight(130)
            grid.addWidget(
                QLabel(title, alignment=Qt.AlignmentFlag.AlignCenter), 0, 3 * index, 1, 3
            )
            grid.addWidget(plot, 1, 3 * index, 1, 3)
        for index, (picture, title) in enumerate(
            zip(self.pictures, ("Noisy", "Before", "After"), strict=True)
        ):
            grid.addWidget(picture, 2, 2 * index, 1, 2)
            grid.addWidget(
                QLabel(title, alignment=Qt.AlignmentFlag.AlignCenter), 3, 2 * index, 1, 2
            )
        self._steps: list[Step] = []
        # Drawing at every step would take time from the training.
        self._due = QTimer(self, singleShot=True, interval=500)
        self._due.timeout.connect(self._draw)

    def use_theme(self, name: str) -> None:
        for plot in self._plots:
            plot.use_theme(name)

    def reset(self) -> None:
        self._steps = []
        for picture in self.pictures:
            picture.clear()
        self._draw()
        self.show()

    def add_step(self, step: Step) -> None:
        self._steps.append(step)
        if step.scores:
            self._draw()
        elif not self._due.isActive():
            self._due.start()

    def _draw(self) -> None:
        losses = np.reshape(
            [(s.seconds, s.loss) for s in self._steps if np.isfinite(s.loss)], (-1, 2)
        )
        group = max(1, len(losses) // 60)
        self.loss.setData(losses[: len(losses) // group * group].reshape(-1, group, 2).mean(1))
        self.held_out.setData(
            np.reshape([(s.seconds, s.scores["gain_db"]) for s in self._steps if s.scores], (-1, 2))
        )

    def show_preview(self, preview: Preview) -> None:
        low, high = np.nanquantile(preview.after, [0.002, 0.998])
        for picture, plane in zip(
            self.pictures, (preview.noisy, preview.before, preview.after), strict=True
        ):
            grey = np.ascontiguousarray(
                np.interp(np.nan_to_num(plane, nan=low), (low, high), (0, 255)), np.uint8
            )
            image = QImage(
                grey.tobytes(),
                grey.shape[1],
                grey.shape[0],
                grey.shape[1],
                QImage.Format.Format_Grayscale8,
            )
            picture.setPixmap(QPixmap.fromImage(image.copy()).scaled(_SIDE, _SIDE))
