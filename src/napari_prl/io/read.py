"""Opening any supported file. Pixels are read when they are indexed."""

import importlib
import os
import re
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.io.image import Image

_TIFF = "tiff", "read_tiff"
_READERS = {
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk"), _TIFF),
    ".png": ("png", "read_png"),
    ".nd2": ("vendors", "read_nd2"),
    ".lif": ("vendors", "read_lif"),
    ".czi": ("vendors", "read_czi"),
    ".zarr": ("ngff", "read_zarr"),
}


def _suffix(path: Path) -> str:
    if path.is_dir():
        marked = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        return ".zarr" if marked else ""
    return path.suffix.lower()


def is_zarr(path: Path) -> bool:
    return _suffix(path) == ".zarr"


def stem(path: Path) -> str:
    """The name without its extension, and without the ".ome" before that."""
    return re.sub(r"(\.ome)?\.[^.]+$", "", path.name, flags=re.IGNORECASE) or path.name


def find_images(folder: Path) -> Iterator[Path]:
    """The image files in a folder and below it, in order, without hidden ones."""
    for path in [folder] if _suffix(folder) else sorted(folder.iterdir()):
        if path.name.startswith(".") and path != folder:
            continue
        if _suffix(path) in _READERS:
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from find_images(path)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Readers fail in every way on a damaged file, and few name it."""
    try:
        yield
    except (ModuleNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as {_suffix(path)[1:].upper()}: "
            f"{error or type(error).__name__}. "
            "Check that it was copied whole and has the right extension, or export it again."
        ) from error


class _File:
    """Opens on first use, also after `close` and in another process."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()
        self._images: list[Image] | None = None
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _File, (self.path,)

    def images(self) -> list[Image]:
        with self.lock:
            if self._images is None:
                module, function = _READERS[_suffix(self.path)]
                reader = getattr(importlib.import_module(f"napari_prl.io.{module}"), function)
                self._images = reader(self.path, self._stack)
            return self._images

    def close(self) -> None:
        with self.lock:
            self._images = None
            self._stack.close()


class FileArray:
    """One series of a file, for basic indexing."""

    def __init__(self, file: _File, series: int) -> None:
        self._file, self._series = file, series
        pixels = file.images()[series].pixels
        self.shape, self.dtype = tuple(map(int, pixels.shape)), np.dtype(pixels.dtype)
        self.ndim = len(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        with self._file.lock, _blaming(self._file.path):
            return np.asarray(self._file.images()[self._series].pixels[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)

    def close(self) -> None:
        """Let go of the file until the next read."""
        self._file.close()


def read_images(path: str | os.PathLike[str]) -> list[Image]:
    """Every series or scene of a file, with its axes and calibration.

    Only headers are read. `np.asarray(image.pixels)` reads the pixels.
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if path.is_dir() and not _suffix(path):
        raise IsADirectoryError(
            f"{path} is a folder, not an image. Give one of its files, or denoise them all with "
            "`napari-prl denoise`."
        )
    if _suffix(path) not in _READERS:
        raise ValueError(
            f"{path} has an unknown extension; expected one of {', '.join(_READERS)}. "
            "Export it as OME-TIFF."
        )
    file = _File(path)
    try:
        with _blaming(path):
            if not (found := file.images()):
                raise ValueError("it holds no image")
            return [
                replace(
                    image,
                    pixels=FileArray(file, series),
                    name=stem(path) + (f"_s{series}" if len(found) > 1 else ""),
                    channel_names=_names(image),
                    files=image.files or (path,),
                )
                for series, image in enumerate(found)
            ]
    finally:
        file.close()


def provenance_of(path: Path) -> Mapping[str, str]:
    """How napari-prl made a file; nothing if it did not, or if the file cannot be read."""
    try:
        return read_images(path)[0].provenance or {}
    except (OSError, ValueError, ImportError):
        return {}


def _names(image: Image) -> tuple[str, ...]:
    count = dict(zip(image.axes, image.pixels.shape, strict=True)).get("C", 1)
    names = tuple(map(str, image.channel_names[:count]))
    return names if len(names) == count and any(names) else ()
