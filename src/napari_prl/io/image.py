"""An image with what is known of its axes, wherever it came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    """

    pixels: Any
    axes: str
    name: str = "image"
    steps: Mapping[str, float] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    provenance: Mapping[str, str] | None = None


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
