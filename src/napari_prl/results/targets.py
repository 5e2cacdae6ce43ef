"""The files that results go to: their formats and sizes, and what they may replace."""

import math
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from napari_prl.io.image import Image
from napari_prl.io.read import provenance_of

Format = Literal["tiff", "zarr", "imagej"]
SUFFIXES = {"tiff": ".ome.tif", "zarr": ".ome.zarr", "imagej": ".tif"}
INTENSITIES = ("mean", "lower", "upper")  # the maps that the source's integer type can hold
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


@dataclass(frozen=True)
class Target:
    """A file, and the maps that go into it."""

    path: Path
    maps: tuple[str, ...]
    format: Format
    dtype: str = "float32"

    @classmethod
    def of(
        cls, path: Path, maps: Sequence[str], image: Image, format: str | None, dtype: str
    ) -> Self:
        """Check a user's choice. Without `format`, the path's ending decides."""
        fitting: dict[str, list[Format]] = {".zarr": ["zarr"]}
        fitting[".tif"] = fitting[".tiff"] = ["tiff", "imagej"]
        if not (formats := fitting.get(path.suffix.lower())):
            raise ValueError(f"Cannot tell a format from {path}; end it in .ome.tif or .ome.zarr.")
        if not (chosen := [one for one in formats if format in (one, None)]):
            raise ValueError(
                f"format is {format!r}; for {path.name}, expected {' or '.join(formats)}."
            )
        if dtype not in ("float32", "source"):
            raise ValueError(f"dtype is {dtype!r}; expected 'float32' or 'source'.")
        own = np.dtype(image.pixels.dtype)
        if dtype == "float32" or own.kind == "f":
            return cls(path, tuple(maps), chosen[0])
        if chosen[0] == "zarr" or not set(maps) <= set(INTENSITIES):
            raise ValueError(
                "The source's integer type is for a TIFF of the mean or the bounds. Save other "
                "maps, and OME-Zarr, as float32."
            )
        fits = own.name in _IMAGEJ_TYPES if chosen[0] == "imagej" else own.itemsize <= 4
        return cls(path, tuple(maps), chosen[0], own.name if fits else "float32")

    def size(self, image: Image) -> int:
        """In bytes, before any compression."""
        return math.prod(image.pixels.shape) * len(self.maps) * np.dtype(self.dtype).itemsize


def _holds_only_a_result(path: Path) -> bool:
    if path.is_file():
        return not path.stat().st_size or bool(provenance_of(path))
    names = [child.name for child in path.iterdir()]
    ours = all(name.isdecimal() or name == "OME" or name.startswith(".") for name in names)
    return not names or (ours and bool(provenance_of(path)))


def check_replacing(path: Path, inputs: Collection[Path], overwrite: bool) -> None:
    """Refuse to alter an input, or to replace anything but a result. `inputs` are resolved."""
    target = path.resolve()
    clashes = [place for place in (target, *target.parents) if place in inputs]
    if target.is_dir():
        clashes += [place for place in target.rglob("*") if place in inputs]
    if clashes:
        raise FileExistsError(
            f"Writing {path} would change the input {clashes[0]}. Choose another name."
        )
    if not os.path.lexists(path):
        return
    if not overwrite:
        raise FileExistsError(
            f"{path} exists already. Choose another name, or pass overwrite=True."
        )
    if not (path.exists() and _holds_only_a_result(path)):
        raise FileExistsError(
            f"{path} holds something that napari-prl did not write, so it is not replaced. "
            "Choose another name."
        )


def resolved(images: Iterable[Image]) -> frozenset[Path]:
    return frozenset(file.resolve() for image in images for file in image.files)


def in_words(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def require_room(path: Path, size: int) -> None:
    """Refuse to begin what the disk cannot hold."""
    there = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    if size > (free := shutil.disk_usage(there).free):
        raise OSError(
            f"The results need {in_words(size)}, and the disk of {path} has {in_words(free)} free. "
            "Make room, choose another disk, or save fewer maps."
        )
