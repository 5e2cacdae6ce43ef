"""Writing maps to OME-TIFF or to an ImageJ hyperstack, a tile at a time."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_prl.io.ome_layout import OmeLayout
from napari_prl.io.ome_xml import result_xml
from napari_prl.io.tiff_headers import INFO_KEY
from napari_prl.io.tiff_pixels import UNBOUNDED_BITS

_CLASSIC_BYTES = 2**32 - 2**27
MOST_PLANE_PIXELS = 2**29 - 1  # Fiji holds a plane in one array of under 2 GiB
_ROUNDINGS = {"lower": np.floor, "upper": np.ceil}  # so that an interval never shrinks


def _lay_out_ome(
    path: Path,
    layout: OmeLayout,
    maps: Sequence[str],
    record: Mapping[str, str],
    dtype: np.dtype[Any],
) -> int:
    description, steps = result_xml(layout, maps, record, dtype, in_tiff=True), layout.steps
    pages = len(maps) * math.prod(layout.lengths)
    size = pages * (dtype.itemsize * math.prod(layout.plane_shape) + 1024) + len(description)
    calibrated = "X" in steps and "Y" in steps
    with tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_BYTES, byteorder="<", ome=False) as file:
        start, _ = file.write(
            shape=(pages, *layout.plane_shape),
            dtype=dtype,
            photometric="minisblack",
            description=description,
            metadata=None,
            software="napari-prl",
            resolution=(1e4 / steps["X"], 1e4 / steps["Y"]) if calibrated else None,
            resolutionunit="CENTIMETER" if calibrated else None,
            returnoffset=True,
        )
    return start


def _lay_out_imagej(
    path: Path,
    layout: OmeLayout,
    maps: Sequence[str],
    record: Mapping[str, str],
    dtype: np.dtype[Any],
) -> int:
    if len(maps) * layout.series > 1:
        raise ValueError(
            f"An ImageJ hyperstack holds one map of one position, and here are {len(maps)} of "
            f"{layout.series}. Save each by itself, or all as OME-TIFF."
        )
    steps, sizes = layout.steps, [layout.sizes.get(axis, 1) for axis in "TZC"]
    record = {**record, "map": maps[0], "channel_names": json.dumps(layout.channel_names)}
    metadata: dict[str, Any] = {"axes": "TZCYX", "Info": INFO_KEY + json.dumps(record)}
    if calibrated := "X" in steps and "Y" in steps:
        metadata["unit"] = "um"
    if "Z" in steps:
        metadata |= {"spacing": steps["Z"], "zunit": "um"}
    elif calibrated:
        metadata["zunit"] = "pixel"
    if "T" in steps:
        metadata["finterval"] = steps["T"]
    if sizes[2] > 1:
        metadata["mode"] = "composite"
    if layout.channel_colours:
        ramps = (np.outer(colour, np.linspace(0, 1, 256)) for colour in layout.channel_colours)
        metadata["LUTs"] = [ramp.round().astype(np.uint8) for ramp in ramps]
    if layout.channel_names:
        metadata["Labels"] = list(layout.channel_names) * (sizes[0] * sizes[1])
    with warnings.catch_warnings(), tifffile.TiffWriter(path, byteorder="<", imagej=True) as file:
        warnings.filterwarnings("ignore", ".*truncating ImageJ file")  # as ImageJ does past 4 GB
        start, _ = file.write(
            shape=(*sizes, *layout.plane_shape),
            dtype=dtype,
            photometric="minisblack",
            metadata=metadata,
            software="napari-prl",
            resolution=(1 / steps["X"], 1 / steps["Y"]) if calibrated else None,
            returnoffset=True,
        )
    return start


class TiffMaps:
    """Lays the whole file out first, uncompressed, and then takes tiles in any order.

    `clipped` counts the pixels that an integer `dtype` could not hold.
    """

    def __init__(
        self,
        path: Path,
        layout: OmeLayout,
        maps: Sequence[str],
        provenance: Mapping[str, str],
        dtype: Any = np.float32,
        imagej: bool = False,
    ) -> None:
        if math.prod(layout.plane_shape) > MOST_PLANE_PIXELS:
            raise ValueError(
                f"The planes are {layout.plane_shape[0]:,} x {layout.plane_shape[1]:,}, past "
                "the 536 megapixels that Fiji can open. Save as OME-Zarr (--format zarr)."
            )
        self._layout, self._maps, self._dtype = layout, maps, np.dtype(dtype).newbyteorder("<")
        self._order = [a for a in "TZC" if a in layout.sizes] if imagej else list(layout.sizes)
        lay_out = _lay_out_imagej if imagej else _lay_out_ome
        self._start = lay_out(path, layout, maps, provenance, self._dtype)
        self._file = path.open("rb+")
        self.clipped = 0

    def _stored(self, name: str, values: NDArray[np.float32]) -> NDArray[Any]:
        if self._dtype.kind == "f":
            if (unbounded := values == np.inf).any():
                bits = np.where(unbounded, np.uint32(UNBOUNDED_BITS), values.view(np.uint32))
                values = bits.view(np.float32)
            return np.ascontiguousarray(values, self._dtype)
        limits, whole = np.iinfo(self._dtype), _ROUNDINGS.get(name, np.rint)(values)
        held = np.nan_to_num(whole).clip(limits.min, limits.max)
        self.clipped += int(np.count_nonzero(held != whole))
        return np.ascontiguousarray(held, self._dtype)

    def write(
        self, plane: tuple[int, ...], place: tuple[slice, slice], maps: Mapping[str, NDArray[Any]]
    ) -> None:
        layout, (series, index) = self._layout, self._layout.locate(plane)
        lengths = (layout.sizes[axis] for axis in self._order)
        shape = (len(self._maps), layout.series, *lengths, *layout.plane_shape)
        corner = (series, *(index[axis] for axis in self._order), place[0].start, place[1].start)
        for number, name in enumerate(self._maps):
            first = int(np.ravel_multi_index((number, *corner), shape))
            pixels = self._stored(name, maps[name])
            for row, values in enumerate([pixels] if pixels.shape[1] == shape[-1] else pixels):
                self._file.seek(self._start + pixels.itemsize * (first + row * shape[-1]))
                self._file.write(values.data)

    def close(self) -> None:
        self._file.close()
