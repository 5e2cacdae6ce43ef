"""MRC, and DeltaVision's dialect of it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.io.frames import Frames
from napari_prl.io.image import Described, Image, Stated, check_claim, optional_reader


def _copied(data: Any, axes: str) -> Frames:
    """A view would outlive the memory map."""
    check_claim(data.shape, axes, 0)
    native = data.dtype.newbyteorder("=")
    return Frames(data.shape, native, 0, lambda _, key: np.array(data[key], native))


def read_deltavision(path: Path, stack: ExitStack) -> list[Image]:
    file = stack.enter_context(optional_reader("mrc", path).DVFile(path))
    stated: Stated = {
        axis.upper(): (size, "um") for axis, size in file.voxel_size._asdict().items()
    }
    if file.ext_hdr and (frames := file.sizes["T"]) > 1:
        last = np.ravel_multi_index(
            [(frames - 1) * (a == "T") for a in file.axes[:3]], file.shape[:3]
        )
        start, end = (file.ext_hdr.frame(int(number)).timeStampSeconds for number in (0, last))
        stated["T"] = (end - start) / (frames - 1), "s"
    waves = [getattr(file.hdr, f"wave{n + 1}", 0) for n in range(file.sizes["C"])]
    names = [f"{wave} nm" if wave else "" for wave in waves]
    return [Described(stated, names).squeezed(_copied(file.data, file.axes), file.axes)]


def read_mrc(path: Path, stack: ExitStack) -> list[Image]:
    with path.open("rb") as start:
        if start.read(98)[96:] in (b"\xa0\xc0", b"\xc0\xa0"):  # DeltaVision's mark
            return read_deltavision(path, stack)
    file = stack.enter_context(optional_reader("mrcfile", path).mmap(path))
    axes = ("QYX" if file.is_image_stack() else "QZYX")[-file.data.ndim :]
    stated = {axis: (float(file.voxel_size[axis.lower()]), "angstrom") for axis in "ZYX"}
    return [Described(stated).image(_copied(file.data, axes), axes)]
