"""Atomic writing, by one writer at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


def _hidden(path: Path, state: str) -> Path:
    return path.with_name(f".{state}.{path.name}")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _tidy(path: Path) -> None:
    """Drop a draft. What was set aside goes back, unless something new has taken its name."""
    _remove(_hidden(path, "partial"))
    if (old := _hidden(path, "replaced")).exists() and not path.exists():
        old.rename(path)
    _remove(old)


@contextmanager
def _alone_with(path: Path) -> Iterator[None]:
    """Wait for any other writer of `path`. The system frees the lock of one that was killed."""
    lock = _hidden(path, "lock")
    with FileLock(lock, thread_local=False):
        try:
            _tidy(path)
            yield
        finally:
            _tidy(path)
            with suppress(OSError):  # on Windows, where the lock removes its own file
                lock.unlink()


def recover(path: Path) -> None:
    """Undo what a writer of `path` left when it was killed."""
    if _hidden(path, "lock").exists():
        with _alone_with(path):
            pass


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to; it becomes `path` only on success.

    No other process writes `path` or its draft meanwhile, so what is found there stays true.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _alone_with(path):
        yield (draft := _hidden(path, "partial"))
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        if path.exists() and (draft.is_dir() or path.is_dir()):  # a rename cannot replace these
            path.rename(_hidden(path, "replaced"))
        draft.replace(path)
