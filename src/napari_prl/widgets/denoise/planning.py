"""From a layer and the Denoise dock's settings to a run that fits in memory."""

import math
from dataclasses import replace

import numpy as np
import psutil
from napari.layers import Image
from napari.viewer import Viewer

from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.io.sources import in_memory
from napari_prl.results.result import Result
from napari_prl.widgets.common import space
from napari_prl.widgets.common.layer_images import layer_image, signature
from napari_prl.widgets.common.runs import Run
from napari_prl.widgets.denoise.settings import Settings

_COPIED_BYTES = 2**26
_HELD_BYTES = 2**29  # of one run's maps


def plan_run(viewer: Viewer, source: Image, engine: Engine, settings: Settings) -> Run:
    """A stack that is lazy, or too large to hold, will be computed as it is browsed."""
    image = layer_image(source)
    layout = Layout(image.pixels.shape, image.axes)
    viewed, planes = space.viewed_planes(viewer, source, layout), None
    planar = space.shows_planes(viewer, source, layout)  # a rolled or 3-D view is not
    if not settings.whole_stack and planar and not (planes := list(viewed)):
        raise ValueError(f"The sliders are outside {source.name}. Move them onto it.")
    needed = 4 * layout.holding(planes).size * (len(settings.maps) + settings.samples)
    free, count = psutil.virtual_memory().available, math.prod(layout.stack_shape)
    large = needed > (min(_HELD_BYTES, free / 4) if planar else free / 4)
    on_demand = not planes and count > len(viewed) and (large or not in_memory(image.pixels))
    if (needed := needed // count if on_demand else needed) > free:
        raise MemoryError(
            f"One plane's layers need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            "Use Denoise a folder with OME-Zarr, which streams to disk."
        )
    if in_memory(image.pixels) and image.pixels.nbytes < _COPIED_BYTES:
        image = replace(image, pixels=image.pixels.copy())  # safe from later painting
    corner = np.zeros(len(layout.shape), np.intp)
    corner[list(layout.others)] = planes[0] if planes else 0
    return Run(
        source_layer=str(source.unique_id),
        signature=signature(source),
        name=source.name,
        result=Result(image, engine, settings.level, settings.context),
        planes=planes,
        maps=settings.maps,
        samples=settings.samples,
        level=settings.level,
        on_demand=on_demand,
        rgb=source.rgb,
        placements={stacked: space.placement(source, corner, stacked) for stacked in (False, True)},
        viewed=viewed,
    )
