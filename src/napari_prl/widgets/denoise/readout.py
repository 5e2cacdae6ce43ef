"""The pixel under the cursor, as text."""

import numpy as np
from napari.viewer import Viewer

from napari_prl.widgets.common import runs, space
from napari_prl.widgets.common.values import with_interval
from napari_prl.widgets.denoise.on_demand import OnDemand


def readout(viewer: Viewer, run: runs.Run) -> list[str]:
    """A line for each colour; none off the image. It never waits for the network."""
    layer, mean = runs.outputs_of(viewer, run.source_layer).get("mean"), run.arrays["mean"]
    if layer is None or len(viewer.cursor.position) < layer.ndim:
        return []
    position = np.floor(space.to_data(viewer, layer, viewer.cursor.position) + 0.5)
    if not all(0 <= i < length for i, length in zip(position, mean.shape, strict=False)):
        return []
    planes = space.planes_at(run.result.layout, position)
    if isinstance(mean, OnDemand) and not all(map(mean.store.kept, planes)):
        return []
    index = tuple(position.astype(int))
    values = np.column_stack([np.ravel(run.arrays[n][index]) for n in ("mean", "lower", "upper")])
    return ["no data" if np.isnan(v[0]) else with_interval(*v.tolist()) for v in values]
