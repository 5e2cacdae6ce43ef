"""An image with what is known of its axes, wherever it came from."""

import importlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from napari_prl.io.frames import Frames
from napari_prl.io.stamps import Stamp

Colour = tuple[int, ...]  # red, green and blue, from 0 to 255
Stated = dict[str, tuple[Any, Any]]  # each axis's step and unit, as a file has them

MOST_SIDE = 262_144
MOST_PLANES = 10_000_000
MOST_DECODED_BYTES = 2**31

_MICROMETRES = {
    1e-4: "å angstrom",
    1e-3: "nm nanometer",
    1.0: r"um μm micron microns micrometer micrometre \u00b5m",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    1e6: "m meter",
}
_SECONDS = {
    1e-6: "us μs microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second seconds",
    60.0: "min minute minutes",
    3600.0: "h hr hour hours",
}


@dataclass(frozen=True)
class Image:
    """One series of a file, or an array.

    Attributes
    ----------
    pixels : any array that NumPy's basic indexing can read
    axes : a letter for each axis: T, C, Z, Y, X, S (colour), or another (position, unknown)
    steps : the spacing of each calibrated axis, in micrometres, or in seconds for T
    files : every file that holds its pixels
    provenance : how napari-prl made it, if it did
    origin : where the first pixel lies along calibrated axes, in the units of `steps`
    notices : what a user should know of how the file was read
    stamp : the state of `files` when they were opened
    series : its number within the file
    """

    pixels: Any
    axes: str
    name: str = "image"
    steps: Mapping[str, float] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    provenance: Mapping[str, str] | None = None
    channel_colours: tuple[Colour, ...] = ()
    origin: Mapping[str, float] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    stamp: Stamp = field(default=(), repr=False)
    series: int | None = None


@dataclass(frozen=True)
class Described:
    """What a file's header says of one series."""

    stated: Stated = field(default_factory=dict)
    channel_names: Sequence[str] = ()
    channel_colours: Sequence[Colour] = ()

    def image(self, pixels: Any, axes: str) -> Image:
        """Names and colours are kept if there is one for each channel."""
        count = dict(zip(axes, pixels.shape, strict=True)).get("C", 1)
        names, colours = tuple(map(str, self.channel_names[:count])), self.channel_colours[:count]
        return Image(
            pixels,
            axes,
            "",
            calibration(axes, self.stated),
            names if len(names) == count and any(names) else (),
            channel_colours=tuple(colours) if len(colours) == count else (),
        )

    def squeezed(self, pixels: Any, axes: str) -> Image:
        """Without the axes of length 1, other than Y and X."""
        kept = [n > 1 or letter in "YX" for letter, n in zip(axes, pixels.shape, strict=True)]

        def read(_: tuple[int, ...], key: tuple[Any, ...]) -> Any:
            parts = iter(key)
            return pixels[tuple(next(parts) if keep else 0 for keep in kept)]

        shape = tuple(itertools.compress(pixels.shape, kept))
        return self.image(
            Frames(shape, pixels.dtype, 0, read), "".join(itertools.compress(axes, kept))
        )


def optional_reader(module: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"Reading {path} needs the {module} package. Install it with: pip install {module}"
        ) from None


def calibration(axes: str, stated: Mapping[str, tuple[Any, Any]]) -> dict[str, float]:
    """`Image.steps` from a file's (size, unit) for each axis.

    Absent axes, zeros and units such as "pixel" or "inch" are no calibration.
    """
    steps = {}
    for letter, (size, unit) in stated.items():
        for factor, spellings in (_SECONDS if letter == "T" else _MICROMETRES).items():
            known = str(unit).strip().casefold() in spellings.split()
            if known and letter in axes and size and math.isfinite(float(size)):
                steps[letter] = abs(float(size)) * factor
    return {letter: step for letter, step in steps.items() if step}


def check_claim(shape: tuple[int, ...], axes: str, decoded_bytes: int) -> None:
    """Refuse a header that claims too much. `decoded_bytes` is the least that can be read."""
    sides = [length for length, letter in zip(shape, axes, strict=True) if letter in "YX"]
    planes = math.prod(shape) // max(1, math.prod(sides))
    if max(sides, default=0) > MOST_SIDE or planes > MOST_PLANES:
        raise ValueError(
            f"its header claims the shape {shape}, past the limits of {MOST_SIDE:,} pixels a side "
            f"and {MOST_PLANES:,} planes"
        )
    if decoded_bytes > MOST_DECODED_BYTES:
        raise ValueError(
            f"its header claims {decoded_bytes / 2**30:.1f} GiB that must be decoded in one piece, "
            "past the limit of 2 GiB; large planes need tiled TIFF or OME-Zarr"
        )


def listed(value: Any) -> list[Any]:
    """XML read into dictionaries gives nothing, one child, or a list of children."""
    return value if isinstance(value, list) else [] if value is None else [value]
