"""Atomic writing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to; it becomes `path` only on success.

    The hidden name is fixed, so a rerun clears away what a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{state}.{path.name}") for state in ("partial", "replaced"))
    _remove(draft)
    try:
        yield draft
        if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder
            _remove(old)
            path.rename(old)
        elif draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
        _remove(old)
    finally:
        _remove(draft)
