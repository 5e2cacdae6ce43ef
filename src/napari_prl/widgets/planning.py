"""From a layer and the Denoise dock's settings to a run that fits in memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.plan import ContextLike
from napari_prl.io.sources import in_memory
from napari_prl.results.result import Result
from napari_prl.widgets import space
from napari_prl.widgets.runs import Run

_COPIED_BYTES = 2**28


def plan_run(
    viewer: Any,
    source: Any,
    engine: Engine,
    *,
    level: float,
    context: ContextLike,
    maps: tuple[str, ...],
    samples: int,
    whole_stack: bool,
) -> Run:
    """A stack that is lazy, or too large to hold, will be computed as it is browsed."""
    image = space.layer_image(source)
    layout = Layout.of(image.pixels.shape, image.axes)
    planes = None
    # A rolled or 3-D view has no current plane.
    if not whole_stack and space.shows_planes(viewer, source, layout):
        planes = space.viewed_planes(viewer, source, layout)
        if not planes:
            raise ValueError(f"The sliders are outside {source.name}. Move them onto it.")
    needed = 4 * layout.holding(planes).size * (len(maps) + samples)
    free = psutil.virtual_memory().available
    on_demand = not planes and (not in_memory(image.pixels) or needed > free / 4)
    if (needed := needed // math.prod(layout.stack_shape) if on_demand else needed) > free:
        raise MemoryError(
            f"One plane's layers need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            "Use Denoise a folder with OME-Zarr, which streams to disk."
        )
    if in_memory(image.pixels) and image.pixels.nbytes < _COPIED_BYTES:
        image = replace(image, pixels=image.pixels.copy())  # safe from later painting
    corner = np.zeros(len(layout.shape), np.intp)
    corner[list(layout.others)] = planes[0] if planes else 0
    run = Run(
        source_id=str(source.unique_id),
        name=source.name,
        result=Result(image, engine, level, context),
        planes=planes,
        maps=maps,
        samples=samples,
        level=level,
        on_demand=on_demand,
        placements={stacked: space.placement(source, corner, stacked) for stacked in (False, True)},
        rgb=source.rgb,
        look={"colormap": source.colormap, "gamma": source.gamma},
    )
    source.events.data.connect(run.outdate)  # napari holds it weakly
    return run
