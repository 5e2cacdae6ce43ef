"""What the three docks share: a background task, a status line, and a clean end."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import napari
from napari.viewer import Viewer
from qtpy.QtCore import QEvent, QObject, QSize, Qt, Signal
from qtpy.QtWidgets import QApplication, QFrame, QProgressBar, QScrollArea, QVBoxLayout, QWidget

from napari_prl.errors import USERS_ERRORS
from napari_prl.progress import time_left
from napari_prl.widgets.common.controls import plain_label
from napari_prl.widgets.common.values import Work

_OLDEST_NAPARI = (0, 10)


class Emitter(Protocol):
    """napari's events, and psygnal's."""

    def connect(self, callback: Callable[..., object], /) -> object: ...
    def disconnect(self, callback: Callable[..., object], /) -> object: ...


class Mailbox(QObject):
    """Runs functions on the GUI thread. It belongs to the application, and outlives every dock."""

    _posted = Signal(object)

    @classmethod
    def shared(cls) -> "Mailbox":
        application = QApplication.instance()
        if (mailbox := application.findChild(cls)) is None:
            mailbox = cls(application)
            mailbox._posted.connect(mailbox._deliver, Qt.ConnectionType.QueuedConnection)
        return mailbox

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        self._posted.emit(partial(function, *arguments))

    def _deliver(self, function: Callable[[], object]) -> None:
        function()


@dataclass
class _Life:
    """What must be undone when a dock goes, even if Qt has destroyed it already."""

    cancelled: threading.Event | None = None  # the running task's
    connections: list[tuple[Emitter, Callable[..., object]]] = field(default_factory=list)
    ended: bool = False

    def cancel(self) -> None:
        if self.cancelled is not None:
            self.cancelled.set()
        self.cancelled = None

    def end(self, *_: object) -> None:
        self.cancel()
        self.ended = True
        while self.connections:
            emitter, callback = self.connections.pop()
            emitter.disconnect(callback)


class Panel(QScrollArea):
    """A dock that runs one generator at a time off the GUI thread. It scrolls if it must."""

    def __init__(self, viewer: Viewer) -> None:
        if tuple(map(int, napari.__version__.split(".")[:2])) < _OLDEST_NAPARI:
            raise ImportError(
                f"This is napari {napari.__version__}, and napari-prl's docks need 0.10 or newer. "
                "Run: pip install --upgrade napari"
            )
        super().__init__(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        # napari passes a proxy, whose layers are new objects at every access.
        self.viewer: Viewer = getattr(viewer, "__wrapped__", viewer)
        self.status, self.bar = plain_label(), QProgressBar(visible=False, maximum=1000)
        self.column = QVBoxLayout(content := QWidget())
        self.column.setContentsMargins(6, 4, 6, 4)
        self.column.setSpacing(4)
        self.setWidget(content)
        self._life, self._mailbox = _Life(), Mailbox.shared()
        self._thread = ThreadPoolExecutor(1, "napari-prl")
        self.destroyed.connect(partial(_Life.end, self._life))
        QApplication.instance().aboutToQuit.connect(self.cancel)

    @property
    def busy(self) -> bool:
        return self._life.cancelled is not None

    @property
    def closed(self) -> bool:
        return self._life.ended

    def sizeHint(self) -> QSize:
        return QSize(380, 600)

    def minimumSizeHint(self) -> QSize:
        return QSize(340, 120)

    def listen(self, emitter: Emitter, callback: Callable[..., object]) -> None:
        """Connect to a napari event for as long as the dock is open."""
        emitter.connect(callback)
        self._life.connections.append((emitter, callback))

    def unlisten(self, emitters: list[Emitter]) -> None:
        for emitter, callback in [pair for pair in self._life.connections if pair[0] in emitters]:
            emitter.disconnect(callback)
            self._life.connections.remove((emitter, callback))

    def tell_other_docks(self) -> None:
        """That results, axes or the list of models have changed."""
        for other in self.viewer.window.dock_widgets.values():
            if isinstance(other, Panel) and other is not self and not other.closed:
                other.on_news()

    def start(
        self,
        work: Work,
        on_step: Callable[[Any], object] | None = None,
        on_done: Callable[[Any], object] | None = None,
        taking_turns: bool = False,
    ) -> None:
        """Replace the running task. If `taking_turns`, it leaves the cores to `on_step`."""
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
                        if (step := next(work)) is not None:
                            self._mailbox.post(deliver, on_step, step, False)
                            if taking_turns and not isinstance(step, float):
                                self._mailbox.post((delivered := threading.Event()).set)
                                delivered.wait(1)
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

    @property
    def seconds(self) -> float:
        """Since the latest task began."""
        return time.perf_counter() - self._began

    def show_progress(self, share: float) -> None:
        self.bar.setValue(round(1000 * share))
        self.bar.setFormat(f"%p%  {time_left(self.seconds, share)}")
        self.bar.show()

    def on_busy(self, busy: bool) -> None:
        """Enable the controls that fit."""

    def on_news(self) -> None:
        """Another dock has changed something."""

    def on_close(self) -> None:
        """Take away what the dock has put in the viewer."""

    def fail(self, error: Exception) -> None:
        if not isinstance(error, USERS_ERRORS):
            logging.getLogger("napari_prl").error("A task failed", exc_info=error)
        self.status.setText(str(error) or type(error).__name__)

    def event(self, event: QEvent) -> bool:
        # napari closes a dock by taking the widget out of it.
        removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if (removed or event.type() == QEvent.Type.Close) and not self.closed:
            self.cancel()
            self._life.end()
            self.on_close()
        return super().event(event)
