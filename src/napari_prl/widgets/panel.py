"""What the three docks share: a background task, a status line, and a clean end."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, QSize, Qt, Signal
from qtpy.QtWidgets import (
    QApplication,
    QProgressBar,
    QVBoxLayout,
    QWidget,
)

from napari_prl.progress import time_left
from napari_prl.widgets.controls import plain_label

Work = Generator[Any, None, Any]
USERS_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)


class Mailbox(QObject):
    """Runs functions on the GUI thread. It has no parent, so it outlives a closed dock."""

    _posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        self._posted.emit(partial(function, *arguments))

    def _deliver(self, function: Callable[[], object]) -> None:
        function()


@dataclass
class _Life:
    """What must be undone when a dock goes, even if Qt has destroyed it already."""

    cancelled: threading.Event | None = None  # the running task's
    connections: list[tuple[Any, Callable[..., object]]] = field(default_factory=list)

    def cancel(self) -> None:
        if self.cancelled is not None:
            self.cancelled.set()
        self.cancelled = None

    def end(self, *_: object) -> None:
        self.cancel()
        while self.connections:
            emitter, callback = self.connections.pop()
            emitter.disconnect(callback)


class Panel(QWidget):
    """A dock that runs one generator at a time off the GUI thread."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        # napari passes a proxy, whose layers are new objects at every access.
        self.viewer = getattr(viewer, "__wrapped__", viewer)
        self.status, self.bar = plain_label(), QProgressBar(visible=False, maximum=1000)
        self.column = QVBoxLayout(self)
        self._life, self._mailbox = _Life(), Mailbox()
        self._thread = ThreadPoolExecutor(1, "napari-prl")
        self.destroyed.connect(partial(_Life.end, self._life))
        QApplication.instance().aboutToQuit.connect(self.cancel)

    @property
    def busy(self) -> bool:
        return self._life.cancelled is not None

    def sizeHint(self) -> QSize:
        """Left to themselves, the plots would take the canvas's room."""
        return QSize(330, super().sizeHint().height())

    def listen(self, emitter: Any, callback: Callable[..., object]) -> None:
        """Connect to a napari event for as long as the dock is open."""
        emitter.connect(callback)
        self._life.connections.append((emitter, callback))

    def unlisten(self, emitters: list[Any]) -> None:
        for emitter, callback in [pair for pair in self._life.connections if pair[0] in emitters]:
            emitter.disconnect(callback)
            self._life.connections.remove((emitter, callback))

    def start(
        self,
        work: Work,
        on_step: Callable[[Any], object] | None = None,
        on_done: Callable[[Any], object] | None = None,
    ) -> None:
        """Replace the running task. A float that it yields is its progress, from 0 to 1."""
        self._life.cancel()
        self._life.cancelled = cancelled = threading.Event()

        def deliver(callback: Callable[[Any], object] | None, value: Any, last: bool) -> None:
            if cancelled.is_set():
                return
            if last:
                self.cancel()
            try:
                if isinstance(value, float):
                    self.show_progress(value)
                elif callback is not None:
                    callback(value)
            except Exception as error:
                self.cancel()
                self.fail(error)

        def drive() -> None:
            try:
                with closing(work):
                    while not cancelled.is_set():
                        self._mailbox.post(deliver, on_step, next(work), False)
            except StopIteration as stop:
                self._mailbox.post(deliver, on_done, stop.value, True)
            except Exception as error:
                self._mailbox.post(deliver, self.fail, error, True)

        self._began = time.perf_counter()
        self.on_busy(True)
        self._thread.submit(drive)

    def cancel(self) -> None:
        """Stop the running task at its next step, and hear no more of it."""
        self._life.cancel()
        self.bar.hide()
        self.on_busy(False)

    def show_progress(self, share: float) -> None:
        self.bar.setValue(round(1000 * share))
        self.bar.setFormat(f"%p%  {time_left(time.perf_counter() - self._began, share)}")
        self.bar.show()

    def on_busy(self, busy: bool) -> None:
        """Enable the controls that fit."""

    def on_close(self) -> None:
        """Take away what the dock has put in the viewer."""

    def fail(self, error: Exception) -> None:
        if not isinstance(error, USERS_ERRORS):
            logging.getLogger("napari_prl").error("A task failed", exc_info=error)
        self.status.setText(str(error) or type(error).__name__)

    def event(self, event: QEvent) -> bool:
        # napari closes a dock by taking the widget out of it.
        removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if removed or event.type() == QEvent.Type.Close:
            self.cancel()
            self._life.end()
            self.on_close()
        return super().event(event)
