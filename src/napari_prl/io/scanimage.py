"""ScanImage's two-photon recordings, whose header tells what was planned and not what was done."""

import math
from typing import Any

import numpy as np
import tifffile

from napari_prl.io.image import Described, Stated


def arrangement(file: Any) -> tuple[dict[str, int], Described]:
    """The lengths of the axes over which the pages run, slowest first, and their calibration.

    In a fast stack, Z includes the frames in which the focus flies back.
    """
    header = (file.scanimage_metadata or {}).get("FrameData")
    header = header or tifffile.matlabstr2py(file.pages.first.software)

    def setting(*names: str, default: Any = None) -> Any:
        found = (header.get(f"SI.{name}") for name in names) if isinstance(header, dict) else ()
        return next((value for value in found if value not in (None, [])), default)

    channels = np.ravel(setting("hChannels.channelSave", default=1)).tolist()
    frames = math.ceil(len(file.pages) / len(channels))
    averaged = setting("hScan2D.logAverageFactor", default=1)
    period = setting("hRoiManager.scanFramePeriod", default=0) * averaged
    slices = setting("hStackManager.actualNumSlices", "hStackManager.numSlices", default=1)
    repeats = max(1, min(frames, setting("hStackManager.framesPerSlice", default=1) / averaged))
    if slices == 1 or not setting("hStackManager.enable", default=True):
        sizes = {"T": frames}
    elif setting("hFastZ.enable", default=False):
        counts = ("hStackManager.numFramesPerVolumeWithFlyback", "hFastZ.numFramesPerVolume")
        depth = setting(*counts, default=slices * int(repeats))
        sizes, period = {"T": math.ceil(frames / depth), "Z": depth}, period * depth
    else:  # each slice is recorded for a while, and the whole stack may be repeated
        depth = min(slices, math.ceil(frames / int(repeats)))
        volumes = math.ceil(frames / (depth * int(repeats)))
        sizes = {"Q": volumes, "Z": depth, "T": int(repeats)}
        if repeats == 1:
            sizes, period = {"T": volumes, "Z": depth}, 0  # the header has no time for a volume
    z_step = setting("hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize")
    stated: Stated = {"T": (period, "s"), "Z": (z_step, "um")}
    if corners := setting("hRoiManager.imagingFovUm"):
        lengths = zip("XY", np.ptp(corners, 0), reversed(file.pages.first.shape), strict=True)
        stated |= {axis: (extent / pixels, "um") for axis, extent, pixels in lengths}
    names = tuple(f"Channel {number}" for number in channels)
    return sizes | {"C": len(channels)}, Described(stated, names)
