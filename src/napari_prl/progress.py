"""Showing progress: to a callback, or as a bar on a terminal."""

import sys
import time
from collections.abc import Callable, Generator, Iterable
from datetime import timedelta

Progress = bool | Callable[[float, float], object] | None


def time_left(seconds: float, spent: float) -> str:
    """Such as "0:01:05 left", when `spent` of the work has taken `seconds`."""
    return f"{timedelta(seconds=round(seconds * (1 - spent) / spent))} left" if spent > 0 else ""


def _log_lines(label: str) -> Callable[[float, float], None]:
    """A line every ten seconds, for logs, in which a bar cannot move."""
    began = shown = time.monotonic()

    def show(done: float, total: float) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown >= 10:
            shown = now
            print(
                f"{label}: {done / total:.0%}, {time_left(now - began, done / total)}",
                file=sys.stderr,
            )

    return show


def finish[T](work: Generator[object, None, T]) -> T:
    """Run work to its end in silence, and give what it returns."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def drain(amounts: Iterable[float], total: float, label: str, progress: Progress) -> None:
    """Run work that yields how much of `total` each step did.

    `progress` is a function of (done, total), False for silence, None for a bar if there is a
    terminal, or True for that bar or else lines of text.
    """
    terminal = sys.stderr is not None and sys.stderr.isatty()
    if progress is True and not terminal:
        progress = _log_lines(label)
    if terminal and progress in (True, None):
        from rich.console import Console
        from rich.progress import Progress as Bar

        with Bar(console=Console(stderr=True), transient=True, speed_estimate_period=120) as bar:
            task = bar.add_task(label, total=total)
            return drain(amounts, total, label, lambda done, _: bar.update(task, completed=done))
    done = 0.0
    for amount in amounts:
        done += amount
        if callable(progress):
            progress(done, total)
