"""Telling an input from its earlier self."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Stamp = tuple[tuple[Path, int, int], ...]  # each file's size and time of change
_HASHED_BYTES = 2**26


def stamp_of(paths: Iterable[Path]) -> Stamp:
    """Of files, and of all that is in folders. One that is gone is left out."""
    files = (file for path in paths for file in sorted([path, *path.rglob("*")]) if file.is_file())
    return tuple((file, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files)


def require_unchanged(stamp: Stamp, paths: Sequence[Path]) -> None:
    if stamp and stamp_of(paths) != stamp:
        raise ValueError(
            f"{paths[0]} has changed since it was opened, so its pixels are no longer those of "
            "this result. Wait until it is completely written, and run again."
        )


def is_by_content(stamp: Stamp) -> bool:
    return sum(size for _, size, _ in stamp) <= _HASHED_BYTES


@lru_cache(1)  # for the next series of the same file
def fingerprint(stamp: Stamp) -> str:
    """By the files' content or, if they are large, by their sizes and dates."""
    small, digest = is_by_content(stamp), hashlib.sha256()
    for file, size, date in stamp:
        digest.update(file.read_bytes() if small else b"%d %d," % (size, date))
    require_unchanged(stamp, [file for file, _, _ in stamp])
    return f"sha256:{digest.hexdigest()[:16]}"


def pixel_fingerprint(pixels: NDArray[Any]) -> str:
    """Of an array in memory, whatever its type."""
    digest = hashlib.sha256(repr(pixels.shape).encode())
    for part in np.array_split(pixels, min(len(pixels), 1 + pixels.size // 2**22)):
        digest.update(np.ascontiguousarray(np.ma.filled(part.astype("<f4"), np.nan)).data)
    return f"pixels:{digest.hexdigest()[:16]}"
