"""Nikon ND2, Leica LIF and Zeiss CZI, each through its own optional reader."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.io.frames import Frames
from napari_prl.io.image import Described, Image, check_claim, optional_reader

_NEVER_ACQUIRED = "some of its planes were never acquired, and are NaN"
_LEICA_COLOURS = {
    **{"Red": (255, 0, 0), "Green": (0, 255, 0), "Blue": (0, 0, 255)},
    **{"Cyan": (0, 255, 255), "Magenta": (255, 0, 255), "Yellow": (255, 255, 0)},
}


def _nd2_time_step(file: Any) -> float | None:
    """The measured mean step; the planned one is 0 for "as fast as possible"."""
    times: dict[int, float] = {}
    for event in file.events():
        if isinstance(index := event.get("T Index"), int):
            times.setdefault(index, event["Time [s]"])
    first, last = min(times, default=0), max(times, default=0)
    return (times[last] - times[first]) / (last - first) if last > first else None


def read_nd2(path: Path, stack: ExitStack) -> list[Image]:
    file = stack.enter_context(optional_reader("nd2", path).ND2File(path))
    axes, shape = "".join(file.sizes), tuple(file.shape)
    leading = len(axes.rstrip("CYXS"))
    check_claim(shape, axes, math.prod(shape[leading:]) * file.dtype.itemsize)

    def acquired(number: int) -> NDArray[Any] | None:
        """nd2 makes up zeros for a frame that was never reached. A real one is read-only."""
        frame = file.read_frame(number) if number < file.attributes.sequenceCount else None
        return None if frame is None or (frame.flags.writeable and not frame.any()) else frame

    planned = math.prod(shape[:leading])
    stopped = planned > 1 and acquired(planned - 1) is None
    dtype = np.result_type(file.dtype, np.float32) if stopped else file.dtype

    def read(index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
        number = int(np.ravel_multi_index(index, shape[:leading])) if leading else 0
        if (frame := acquired(number) if stopped else file.read_frame(number)) is None:
            return np.full(shape[leading:], np.nan, dtype)[key]
        return np.array(frame.reshape(shape[leading:])[key], dtype)

    channels = file.metadata.channels or []
    stated: dict[str, tuple[Any, Any]] = {}
    if channels:
        volume = channels[0].volume
        sizes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        stated = {axis: (size, "um") for axis, size, calibrated in sizes if calibrated}
    if "T" in axes:
        stated["T"] = _nd2_time_step(file), "s"
    names = tuple(channel.channel.name for channel in channels)
    colours = [tuple(channel.channel.color[:3]) for channel in channels]
    image = Described(stated, names, colours).image(Frames(shape, dtype, leading, read), axes)
    return [replace(image, notices=(_NEVER_ACQUIRED,) * stopped)]


def _lif_frame(image: Any, index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
    return image.frame(**dict(zip(image.dims, index, strict=False)))[key]


def read_lif(path: Path, stack: ExitStack) -> list[Image]:
    images = []
    for image in stack.enter_context(optional_reader("liffile", path).LifFile(path)).images:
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
        tables = (note.get("LUTName") for note in image.xml_element.iter("ChannelDescription"))
        colours = [_LEICA_COLOURS.get(table, (255, 255, 255)) for table in tables]
        images.append(replace(Described(sizes, (), colours).image(pixels, axes), name=image.path))
    return images


def _czi_frame(
    scene: Any,
    places: dict[str, list[int]],
    acquired: set[tuple[int, ...]],
    dtype: np.dtype[Any],
    index: tuple[int, ...],
    key: tuple[Any, ...],
) -> NDArray[Any]:
    """`places` has the file's own coordinates along each axis, which need not start at 0."""
    x, y, width, height = scene.bbox
    rows, columns = np.arange(height)[key[0]], np.arange(width)[key[1]]
    top, left = int(rows.min()), int(columns.min())
    shape = (int(rows.max()) - top + 1, int(columns.max()) - left + 1)
    plane = {dim: places[dim][i] for dim, i in zip(places, index, strict=True)}
    if tuple(plane.values()) in acquired:
        frame = scene(roi=(x + left, y + top, *shape[::-1]), **plane).asarray()
    else:
        frame = np.full((*shape, scene.sizes.get("S", 1)), np.nan)
    frame = frame.reshape(*shape, -1).astype(dtype, copy=False)
    return frame[rows - top][..., columns - left, :][..., key[2] if key[2:] else 0]


def _czi_scene(scene: Any) -> Image:
    entries = scene.directory_entries
    if len({entry.shape[-1] for entry in entries}) > 1:
        raise ValueError("it mixes colour and grey channels; export them separately")
    dims = [dim for dim in "BVHIRTCZ" if scene.sizes.get(dim, 1) > 1]
    acquired = {tuple(entry.start[entry.dims.index(dim)] for dim in dims) for entry in entries}
    places = {dim: sorted({plane[n] for plane in acquired}) for n, dim in enumerate(dims)}
    lengths, colour = list(map(len, places.values())), [scene.sizes.get("S")] * ("S" in scene.dims)
    dtype = np.result_type(*{entry.pixel_type.dtype for entry in entries})
    if incomplete := len(acquired) < math.prod(lengths):
        dtype = np.result_type(dtype, np.float32)
    _, _, width, height = scene.bbox
    shape, axes = (*lengths, height, width, *colour), "".join(dims) + "YX" + "S" * len(colour)
    check_claim(shape, axes, 0)
    stated = {dim: (size, scene.coord_units.get(dim)) for dim, size in scene.coord_scales.items()}
    if "T" in dims and "T" in scene.coords:  # from the time stamps
        stated["T"] = np.diff(scene.coords["T"]).mean(), "s"
    pixels = Frames(shape, dtype, len(dims), partial(_czi_frame, scene, places, acquired, dtype))
    codes = (channel.get("Color", "#FFFFFF") for channel in scene.channels.values())
    colours = [tuple(bytes.fromhex(code[-6:])) for code in codes]
    image = Described(stated, list(scene.channels), colours).image(pixels, axes)
    return replace(image, notices=(_NEVER_ACQUIRED,) * incomplete)


def read_czi(path: Path, stack: ExitStack) -> list[Image]:
    file = stack.enter_context(optional_reader("czifile", path).CziFile(path))
    return [_czi_scene(scene) for scene in file.scenes.values()]
