"""The pixel under the cursor, as text."""

import math
from typing import Any

import numpy as np

from napari_prl.widgets import runs, space
from napari_prl.widgets.on_demand import OnDemand


def with_interval(value: float, lower: float, upper: float) -> str:
    """ "value [lower, upper]", with the digits that the interval's width justifies."""
    scale = next((s for s in (upper - lower, value - lower, abs(value)) if 0 < s < math.inf), 1)
    decimals = max(0, 1 - math.floor(math.log10(scale)))
    return "{:.{d}f} [{:.{d}f}, {:.{d}f}]".format(value, lower, upper, d=decimals).replace(
        "inf", "∞"
    )


def readout(viewer: Any, run: runs.Run) -> str:
    """A line for each colour; empty off the image. It never waits for the network."""
    layers = runs.outputs_of(viewer, run.source_id)
    if (
        not {"mean", "lower", "upper"} <= layers.keys()
        or len(viewer.cursor.position) < layers["mean"].ndim
    ):
        return ""
    position = space.to_data(viewer, layers["mean"], viewer.cursor.position)
    index, mean = tuple(np.floor(position + 0.5).astype(int)), layers["mean"].data
    if not all(0 <= i < length for i, length in zip(index, mean.shape, strict=False)):
        return ""
    if isinstance(mean, OnDemand) and not all(
        map(mean.store.kept, space.planes_at(run.result.layout, np.array(index)))
    ):
        return ""
    values = np.column_stack(
        [np.ravel(layers[name].data[index]) for name in ("mean", "lower", "upper")]
    )
    return "\n".join("no data" if np.isnan(v[0]) else with_interval(*v.tolist()) for v in values)
