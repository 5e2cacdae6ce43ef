import contextlib
import threading

import pytest

from napari_prl.inference.engine import Engine


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer()


@pytest.fixture
def dock(viewer):
    """Opens a widget as napari's menu does."""
    opened = []

    def open_dock(name):
        opened.append(viewer.window.add_plugin_dock_widget("napari-prl", name)[1])
        return opened[-1]

    yield open_dock
    for widget in opened:
        with contextlib.suppress(RuntimeError):  # gone with its window
            widget.close()
        widget._thread.shutdown()


@pytest.fixture
def idle(qtbot):
    return lambda widget: qtbot.waitUntil(lambda: not widget.busy, timeout=120_000)


@pytest.fixture
def gate(monkeypatch):
    """A semaphore that every pass of the network must take first."""
    permits, one_pass = threading.Semaphore(0), Engine._one_pass

    def waiting(self, windows, joint):
        assert threading.current_thread() is not threading.main_thread()
        permits.acquire(timeout=120)
        return one_pass(self, windows, joint)

    monkeypatch.setattr(Engine, "_one_pass", waiting)
    yield permits
    permits.release(1000)


@pytest.fixture
def measure(dock):
    return dock("Measure")


@pytest.fixture
def settled(measure, qtbot):
    """Waits for the Measure dock to come to rest, and gives the table of its profiles."""

    def wait(which="Profiles"):
        qtbot.waitUntil(
            lambda: measure.settled,
            timeout=60_000,
        )
        return measure.answer and which and measure.answer.table(which)

    return wait
