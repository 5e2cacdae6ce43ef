"""Nikon ND2, Leica LIF and Zeiss CZI, each through its own optional reader."""

import importlib
import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.io.frames import Frames
from napari_prl.io.image import Image, calibration, check_claim, listed


def _reader(module: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"Reading {path} needs the {package} package. Install it with: pip install {package}"
        ) from None


def _nd2_time_step(file: Any) -> float | None:
    """The measured mean step; the planned one is 0 for "as fast as possible"."""
    times: dict[int, float] = {}
    for event in file.events():
        if isinstance(index := event.get("T Index"), int):
            times.setdefault(index, event["Time [s]"])
    first, last = min(times, default=0), max(times, default=0)
    return (times[last] - times[first]) / (last - first) if last > first else None


def read_nd2(path: Path, stack: ExitStack) -> list[Image]:
    file = stack.enter_context(_reader("nd2", path).ND2File(path))
    axes, shape = "".join(file.sizes), tuple(file.shape)
    leading = len(axes.rstrip("CYXS"))
    check_claim(shape, axes, math.prod(shape[leading:]) * file.dtype.itemsize)

    def read(index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
        number = int(np.ravel_multi_index(index, shape[:leading])) if leading else 0
        return np.array(file.read_frame(number).reshape(shape[leading:])[key])

    channels = file.metadata.channels or []
    stated: dict[str, tuple[Any, Any]] = {}
    if channels:
        volume = channels[0].volume
        sizes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        stated = {axis: (size, "um") for axis, size, calibrated in sizes if calibrated}
    if "T" in axes:
        stated["T"] = _nd2_time_step(file), "s"
    names = tuple(channel.channel.name for channel in channels)
    return [
        Image(Frames(shape, file.dtype, leading, read), axes, "", calibration(axes, stated), names)
    ]


def _lif_frame(image: Any, index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
    return image.frame(**dict(zip(image.dims, index, strict=False)))[key]


def read_lif(path: Path, stack: ExitStack) -> list[Image]:
    images = []
    for image in stack.enter_context(_reader("liffile", path).LifFile(path)).images:
        dims = list(image.dims)
        leading = len(dims) - 2 - (dims[-1:] == ["S"])
        if image.is_flim or leading < 0:  # photon lists and single lines are not images
            continue
        sizes = {
            dim: (np.ptp(places) / (len(places) - 1), "s" if dim == "T" else "m")
            for dim, places in image.coords.items()
            if dim in ("T", "Z", "Y", "X") and len(places) > 1
        }
        letters = [dim if len(dim) == 1 else "Q" for dim in dims]
        if "Y" not in dims:  # an XZ or XT scan: its rows are denoised as Y is
            letters[leading], sizes["Y"] = "Y", sizes.get(dims[leading], (0, ""))
        axes = "".join(letters)
        check_claim(image.shape, axes, math.prod(image.shape[leading:]) * image.dtype.itemsize)
        pixels = Frames(image.shape, image.dtype, leading, partial(_lif_frame, image))
        images.append(Image(pixels, axes, image.name, calibration(axes, sizes)))
    return images


def _czi_frame(
    file: Any,
    scene: int | None,
    area: Any,
    starts: dict[str, int],
    index: tuple[int, ...],
    key: tuple[Any, ...],
) -> NDArray[Any]:
    rows, columns = np.arange(area.h)[key[0]], np.arange(area.w)[key[1]]
    top, left = int(rows.min()), int(columns.min())
    roi = (area.x + left, area.y + top, int(columns.max()) - left + 1, int(rows.max()) - top + 1)
    plane = {dim: start + i for (dim, start), i in zip(starts.items(), index, strict=True)}
    frame = file.read(roi=roi, plane=plane, scene=scene)[..., ::-1]  # stored as BGR
    return frame[rows - top][..., columns - left, :][..., key[2] if key[2:] else 0]


def read_czi(path: Path, stack: ExitStack) -> list[Image]:
    file = stack.enter_context(_reader("pylibCZIrw.czi", path).open_czi(str(path)))
    metadata, bounds = file.metadata["ImageDocument"]["Metadata"], file.total_bounding_box
    dims = [d for d in "BVHIRTCZ" if d in bounds and bounds[d][1] - bounds[d][0] > 1]
    starts, lengths = {d: bounds[d][0] for d in dims}, [bounds[d][1] - bounds[d][0] for d in dims]
    kinds = set(file.pixel_types.values())
    colour = [3] * any(kind.startswith("Bgr") for kind in kinds)
    if colour and len(kinds) > 1:
        raise ValueError("it mixes colour and grey channels; export them separately")
    depths = {"Gray8": "u1", "Bgr24": "u1", "Gray16": "u2", "Bgr48": "u2"}
    dtype = np.result_type(*(depths.get(kind, "f4") for kind in kinds))
    axes = "".join(dims) + "YX" + "S" * len(colour)

    def under(*keys: str) -> Any:
        found = metadata
        for key in keys:
            found = (found or {}).get(key)
        return found

    distances = listed(under("Scaling", "Items", "Distance"))
    stated = {item["@Id"]: (item.get("Value"), "m") for item in distances}
    dimensions = ("Information", "Image", "Dimensions")
    stated["T"] = under(*dimensions, "T", "Positions", "Interval", "Increment"), "s"
    names = tuple(c.get("@Name", "") for c in listed(under(*dimensions, "Channels", "Channel")))
    scenes = file.scenes_bounding_rectangle_no_pyramid
    images = []
    for scene, area in (scenes or {None: file.total_bounding_rectangle_no_pyramid}).items():
        shape = (*lengths, area.h, area.w, *colour)
        check_claim(shape, axes, 0)
        pixels = Frames(shape, dtype, len(dims), partial(_czi_frame, file, scene, area, starts))
        images.append(Image(pixels, axes, "", calibration(axes, stated), names))
    return images
