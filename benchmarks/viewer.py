"""Driving napari from a script."""

import time
from collections.abc import Callable

from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication


def wait_for(condition: Callable[[], object], seconds: float = 600) -> None:
    """Run Qt's events, sleeping between them, until `condition` holds."""
    alarm, end = QTimer(interval=50), time.monotonic() + seconds
    alarm.start()
    while not condition():
        if time.monotonic() > end:
            raise TimeoutError(f"napari was not done after {seconds} s.")
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
