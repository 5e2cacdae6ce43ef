"""Opening microscopy files in napari, with their axes and scale."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from napari_prl.io.read import is_zarr, read_images, stem
from napari_prl.io.sources import close_files

LayerData = tuple[Any, dict[str, Any], str]
_WHOLE_BYTES = 2**28


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari offers every folder, whatever the manifest's patterns say."""
    if not isinstance(path, str) or (Path(path).is_dir() and not is_zarr(Path(path))):
        return None
    return read_layers


def read_layers(path: str) -> list[LayerData]:
    """A layer for each series; large ones are read lazily. Channels stay an axis."""
    layers: list[LayerData] = []
    for image in read_images(path):
        pixels = image.pixels
        if np.prod(pixels.shape) * pixels.dtype.itemsize <= _WHOLE_BYTES:
            pixels = np.asarray(pixels)
            close_files(image)
        else:
            chunks = [4096 if axis in "YX" else 1 for axis in image.axes]
            pixels = da.from_array(
                pixels, chunks, name=False, meta=np.empty(0, pixels.dtype), fancy=False
            )
        rgb = image.axes.endswith("S") and pixels.shape[-1] in (3, 4)
        axes = image.axes[:-1] if rgb else image.axes
        options = {
            "name": image.name,
            "rgb": rgb,
            "axis_labels": list(axes.lower()),
            "scale": [image.steps.get(axis, 1) for axis in axes],
            "units": [("s" if a == "T" else "um") if a in image.steps else "pixel" for a in axes],
            "metadata": {"channel_names": image.channel_names},
        }
        if made := image.provenance:
            options["metadata"] = {"channel_names": image.channel_names, "napari_prl": dict(made)}
            if image.name != (name := stem(image.files[0])):
                options |= {"name": f"{name} {made['map']}", "visible": made["map"] == "mean"}
        layers.append((pixels, options, "image"))
    return layers
