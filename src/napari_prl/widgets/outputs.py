"""Putting a run's maps into the viewer as layers."""

from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray

from napari_prl.inference.axes import Plane
from napari_prl.results.export import provenance
from napari_prl.widgets import runs
from napari_prl.widgets.runs import Run

_BOTTOM_TO_TOP = ("samples", "noise", "width", "sd", "variance", "lower", "upper", "mean")
_TITLES = {
    "lower": "lower {level}",
    "upper": "upper {level}",
    "width": "interval width {level}",
    "sd": "SD",
    "noise": "removed noise",
}
_SPREADS = ("variance", "sd", "width")


def corner_of(run: Run) -> Plane:
    """The first plane that the layers hold."""
    return run.planes[0] if run.planes else (0,) * len(run.result.layout.others)


def _range(values: NDArray[Any]) -> tuple[float, float]:
    values = values.ravel()[:: max(1, values.size // 100_000) | 1]
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.0005, 0.9995]).tolist() if values.size else (0.0, 1.0)
    return (low, high) if high > low else (low, low + max(1, abs(low)))


def _look(name: str, run: Run, first: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Intensities share the mean's contrast, so that switching between them shows the interval."""
    if name in _SPREADS:
        return {"colormap": "magma", "contrast_limits": (0, _range(first[name])[1] or 1)}
    if name == "noise":
        reach = max(map(abs, _range(first[name])))
        return {"colormap": "PiYG", "contrast_limits": (-reach, reach)}
    return {**run.look, "contrast_limits": _range(first["mean"])}


def _title(name: str, run: Run, level: float) -> str:
    return f"{run.name} {_TITLES.get(name, name).format(level=f'{100 * level:g}%')}"


def _metadata(name: str, run: Run) -> dict[str, Any]:
    record = provenance(run.result.posterior, run.level)
    return {
        **record,
        "level": run.level,
        "map": name,
        "source": run.name,
        "source_id": run.source_id,
    }


def _reuse(layer: Any, data: Any, settings: dict[str, Any]) -> None:
    """napari takes a third of a second to remove a layer and add another."""
    layer.data = data
    for key, value in settings.items():
        if not np.array_equal(getattr(layer, key), value):
            setattr(layer, key, value)
    layer.contrast_limits_range = settings["contrast_limits"]


def add_layers(
    viewer: Any, run: Run, arrays: dict[str, Any], first: dict[str, NDArray[Any]]
) -> None:
    """Replace the source's earlier outputs. `first` holds some values of each map, for contrast."""
    earlier, point = runs.outputs_of(viewer, run.source_id), viewer.dims.point
    for name in sorted(arrays, key=_BOTTOM_TO_TOP.index):
        settings = {
            "name": _title(name, run, run.level),
            "visible": name == "mean",
            "metadata": {runs.KEY: _metadata(name, run)},
            **run.placements[name == "samples"],
            **_look(name, run, first),
        }
        old = earlier.pop(name, None)
        if old is not None and (old.data.shape, old.rgb) == (arrays[name].shape, run.rgb):
            runs.register(old, run)
            _reuse(old, arrays[name], settings)
            continue
        if old is not None:
            viewer.layers.remove(old)
        layer = Image(arrays[name], rgb=run.rgb, multiscale=False, **settings)
        runs.register(layer, run)
        viewer.layers.append(layer)
    for layer in earlier.values():
        viewer.layers.remove(layer)
    # Adding and removing axes can move the sliders.
    kept = min(len(point), viewer.dims.ndim)
    viewer.dims.point = (*viewer.dims.point[:-kept], *point[-kept:])
    runs.events.published()


def update_layers(viewer: Any, run: Run, arrays: dict[str, Any]) -> None:
    """Give the existing layers the bounds of the run's new level. A user's own name stays."""
    for name, layer in runs.outputs_of(viewer, run.source_id).items():
        if layer.name.startswith(_title(name, run, layer.metadata[runs.KEY]["level"])):
            layer.name = _title(name, run, run.level)
        layer.metadata[runs.KEY] = _metadata(name, run)
        if name in arrays:
            layer.data = arrays[name]
    runs.events.published()
