"""Opening any supported file. Pixels are read when they are indexed."""

import importlib
import os
import re
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.io.image import Image
from napari_prl.io.numbered import as_stack
from napari_prl.io.stamps import Stamp, require_unchanged, stamp_of

_TIFF = "tiff", "read_tiff"
_READERS = {
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk"), _TIFF),
    ".ome": _TIFF,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".ims"), ("hdf5", "read_hdf5")),
    **dict.fromkeys((".mrc", ".mrcs", ".dv", ".r3d"), ("mrc", "read_mrc")),
    ".png": ("png", "read_png"),
    ".nd2": ("vendors", "read_nd2"),
    ".lif": ("vendors", "read_lif"),
    ".czi": ("vendors", "read_czi"),
    ".zarr": ("ngff", "read_zarr"),
}


# Images that cannot be read here. A batch names them, so that none is passed over in silence.
_UNREAD = re.compile(
    r"\.(jpe?g|jp2|bmp|gif|webp|avi|mp4|mov|oib|oif|oir|vsi|zvi|lof|ics|nrrd|nii|dcimg|sif|ptu|sdt"
    r"|obf|msr|svs|ndpi|npy|mat)"
)


def _suffix(path: Path) -> str:
    if path.is_dir():
        marked = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        return ".zarr" if marked else ""
    return path.suffix.lower()


def is_zarr(path: Path) -> bool:
    return _suffix(path) == ".zarr"


def stem(path: Path) -> str:
    """The name without its extension, and without the ".ome" before that."""
    return re.sub(r"(\.ome|\.companion)?\.[^.]+$", "", path.name, flags=re.IGNORECASE) or path.name


def is_readable(path: Path) -> bool:
    return _suffix(path) in _READERS


def find_images(folder: Path, unread: list[Path] | None = None) -> Iterator[Path]:
    """The image files in a folder and below it, in order, without hidden ones.

    Images of formats that cannot be read are added to `unread`.
    """
    seen = set[Path]()  # a link may lead in a circle

    def search(path: Path) -> Iterator[Path]:
        if is_readable(path):
            yield path
        elif path.is_dir() and (real := path.resolve()) not in seen:
            seen.add(real)
            for child in sorted(path.iterdir(), key=lambda child: (child.is_symlink(), child)):
                yield from () if child.name.startswith(".") else search(child)
        elif unread is not None and _UNREAD.fullmatch(_suffix(path)):
            unread.append(path)

    return search(folder)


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

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path, self.stamp, self.lock = path, stamp, threading.RLock()
        self._images: list[Image] | None = None
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)

    def __reduce__(self) -> tuple[type, tuple[Path, Stamp]]:
        return _File, (self.path, self.stamp)

    def require_unchanged(self) -> None:
        require_unchanged(self.stamp, [self.path])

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
        self._file, self._series, self.path = file, series, file.path
        pixels = file.images()[series].pixels
        self.shape, self.dtype = tuple(map(int, pixels.shape)), np.dtype(pixels.dtype)
        self.ndim = len(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        try:
            with self._file.lock, _blaming(self._file.path):
                self._file.require_unchanged()  # a map of a file that has shrunk would crash
                return np.asarray(self._file.images()[self._series].pixels[key])
        finally:
            self._file.require_unchanged()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)

    def close(self) -> None:
        """Let go of the file until the next read."""
        self._file.close()


def _series_names(base: str, found: list[Image]) -> list[str]:
    """The file's name, with each series' own where there are several, or else with its number."""
    if len(found) == 1:
        return [base]
    own = [re.sub(r'[\\/:*?"<>|\x00-\x1f]+', "_", image.name).strip("_. ")[:80] for image in found]
    distinct = all(own) and len({name.casefold() for name in own}) == len(own)
    return [f"{base}_{name if distinct else f's{number}'}" for number, name in enumerate(own)]


def _open_file(path: Path) -> list[Image]:
    if not is_readable(path):
        raise ValueError(
            f"{path} has an unknown extension; expected one of {', '.join(_READERS)}. "
            "Export it as OME-TIFF."
        )
    # A folder has too many files to look at for each read. They are checked once it is all read.
    file = _File(path, () if path.is_dir() else stamp_of([path]))
    try:
        with _blaming(path):
            if not (found := file.images()):
                raise ValueError("it holds no image")
            sets = [image.files or (path,) for image in found]
            stamps = {files: stamp_of(files) for files in set(sets)}
            return [
                replace(
                    image,
                    pixels=FileArray(file, series),
                    name=name,
                    files=files,
                    stamp=stamps[files],
                    series=series if len(found) > 1 else None,
                )
                for series, (image, files, name) in enumerate(
                    zip(found, sets, _series_names(stem(sets[0][0]), found), strict=True)
                )
            ]
    finally:
        file.close()


def open_stack(name: str, paths: Sequence[Path]) -> list[Image]:
    """Numbered files as one stack. Earlier results among them are passed over."""
    members, covered = [], set[Path]()
    for path in paths:
        if path not in covered and not (found := _open_file(path))[0].provenance:
            members.append(found)
            covered.update(*(image.files for image in found))
    if not members:
        raise FileNotFoundError(f"There is no image in {name}. Give a file, or a folder of them.")
    return members[0] if len(members) == 1 else [as_stack(name, [found[0] for found in members])]


def open_images(path: str | os.PathLike[str]) -> list[Image]:
    """As `read_images`, leaving each image's notices to the caller."""
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if path.is_dir() and not _suffix(path):
        return open_stack(path.name, [file for file in find_images(path) if file.parent == path])
    return _open_file(path)


def notices_of(images: Sequence[Image]) -> list[str]:
    return list(dict.fromkeys(f"{one.files[0]}: {n}." for one in images for n in one.notices))


def read_images(path: str | os.PathLike[str]) -> list[Image]:
    """Every series or scene of a file, or a folder's numbered files as one stack.

    Only headers are read. `np.asarray(image.pixels)` reads the pixels.
    """
    images = open_images(path)
    for notice in notices_of(images):
        warnings.warn(notice, skip_file_prefixes=(str(Path(__file__).parents[1]),))
    return images


def provenance_of(path: Path) -> Mapping[str, str]:
    """How napari-prl made a file; nothing if it did not, or if the file cannot be read."""
    try:
        return _open_file(path.absolute())[0].provenance or {}
    except (OSError, ValueError, ImportError):
        return {}
