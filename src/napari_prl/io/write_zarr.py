"""Writing maps to OME-Zarr 0.4, the version that most viewers open, a tile at a time."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray

from napari_prl.io.ngff import PROVENANCE_KEY
from napari_prl.io.ome_layout import OmeLayout
from napari_prl.io.ome_xml import result_xml


def _attributes(layout: OmeLayout, axes: str, name: str) -> dict[str, Any]:
    described = []
    for axis in axes:
        kind = {"T": "time", "C": "channel"}.get(axis, "space")
        unit = {"unit": "second" if axis == "T" else "micrometer"} if axis in layout.steps else {}
        described.append({"name": axis.lower(), "type": kind, **unit})
    scale = {"type": "scale", "scale": [layout.steps.get(axis, 1.0) for axis in axes]}
    shift = {"type": "translation", "translation": [layout.origin.get(axis, 0.0) for axis in axes]}
    dataset = {
        "path": "0",
        "coordinateTransformations": [scale, shift] if layout.origin else [scale],
    }
    pyramid = {"version": "0.4", "name": name, "axes": described, "datasets": [dataset]}
    return {"multiscales": [pyramid]}


class ZarrMaps:
    """Takes tiles in any order and from any process, as each is a chunk of its own.

    Several maps or series are numbered groups, as bioformats2raw lays them out.
    """

    clipped = 0  # as float32 holds every value

    def __init__(
        self,
        path: Path,
        layout: OmeLayout,
        maps: Sequence[str],
        provenance: Mapping[str, str],
        tile: tuple[int, int],
    ) -> None:
        self._path, self._layout = path, layout
        self._leading = [axis for axis in "TCZ" if axis in layout.sizes]
        self._arrays: dict[str, list[zarr.Array[Any]]] = {name: [] for name in maps}
        root = zarr.create_group(path.absolute(), zarr_format=2)
        if several := (count := len(maps) * layout.series) > 1:
            root.attrs["bioformats2raw.layout"] = 3
            root.create_group("OME").attrs["series"] = list(map(str, range(count)))
            xml = result_xml(layout, maps, provenance, np.dtype(np.float32), in_tiff=False)
            (path / "OME" / "METADATA.ome.xml").write_bytes(xml)
        for number, (name, _) in enumerate(itertools.product(maps, range(layout.series))):
            group = root.create_group(str(number)) if several else root
            attributes = _attributes(layout, "".join(self._leading) + "YX", name)
            group.attrs.update({**attributes, PROVENANCE_KEY: {**provenance, "map": name}})
            array = group.create_array(
                "0",
                shape=(*(layout.sizes[axis] for axis in self._leading), *layout.plane_shape),
                chunks=(*[1] * len(self._leading), *tile),
                dtype="float32",
                fill_value=np.nan,
                compressors=Blosc("zstd", 1, Blosc.SHUFFLE),
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )
            self._arrays[name].append(array)

    def write(
        self, plane: tuple[int, ...], place: tuple[slice, slice], maps: Mapping[str, NDArray[Any]]
    ) -> None:
        series, index = self._layout.locate(plane)
        where: Any = (*(index[axis] for axis in self._leading), *place)
        for name, arrays in self._arrays.items():
            arrays[series][where] = maps[name]

    def _name_channels(self, array: "zarr.Array[Any]") -> None:
        """The block that names channels must give display ranges too: those of the first chunk."""
        channels: list[Any] = []
        layout = self._layout
        for index, (label, colour) in enumerate(
            itertools.zip_longest(layout.channel_names, layout.channel_colours)
        ):
            values = np.asarray(array.blocks[*(index * (a == "C") for a in self._leading), 0, 0])
            values = values[np.isfinite(values)]
            low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
            window = {"min": low, "max": high, "start": low, "end": high}
            code = bytes(colour or (255, 255, 255)).hex().upper()
            channels.append({"label": label or "", "color": code, "active": True, "window": window})
        group = zarr.open_group(self._path / Path(array.path).parent, mode="r+")
        group.attrs["omero"] = {"channels": channels}

    def close(self) -> None:
        for stray in self._path.rglob("*.partial"):  # a chunk that a lost worker was writing
            stray.unlink()
        if self._layout.channel_names or self._layout.channel_colours:
            for array in itertools.chain(*self._arrays.values()):
                self._name_channels(array)
