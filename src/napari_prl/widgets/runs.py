"""What Denoise made of each image, so that it can update it and Measure can use it."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from napari.layers import Image
from napari.utils.events import EmitterGroup

from napari_prl.inference.axes import Plane
from napari_prl.results.result import Result

KEY = "napari_prl"  # of a layer's metadata
events = EmitterGroup(published=None, models=None)


@dataclass(eq=False)
class Run:
    """`result` spans the whole source. The layers show only `planes` of it, unless that is None."""

    source_id: str
    name: str
    result: Result
    planes: list[Plane] | None
    maps: tuple[str, ...]
    samples: int
    level: float
    on_demand: bool
    placements: dict[bool, dict[str, Any]] = field(repr=False)  # without and with a samples axis
    rgb: bool
    look: dict[str, Any] = field(repr=False)
    complete: bool = False
    outdated: bool = False

    def outdate(self, _: object) -> None:
        """The source has been given other pixels."""
        self.outdated = True


# A run lives as long as one of its layers does.
_RUNS: "weakref.WeakKeyDictionary[Image, Run]" = weakref.WeakKeyDictionary()


def is_image(layer: Any) -> bool:
    return isinstance(layer, Image)


def is_output(layer: Any) -> bool:
    return is_image(layer) and "source_id" in layer.metadata.get(KEY, {})


def outputs_of(viewer: Any, source_id: str) -> dict[str, Any]:
    """A source's output layers by map, whatever they are called now. Copies do not count."""
    return {
        layer.metadata[KEY]["map"]: layer
        for layer in viewer.layers
        if layer in _RUNS and _RUNS[layer].source_id == source_id
    }


def source_of(viewer: Any, layer: Any) -> Any:
    """The layer itself, or the one that it was made from if that is still there."""
    if not is_output(layer):
        return layer
    wanted = layer.metadata[KEY]["source_id"]
    return next((other for other in viewer.layers if str(other.unique_id) == wanted), None)


def run_of(viewer: Any, layer: Any) -> Run | None:
    """The run that made a layer, or the latest that was made from its present pixels."""
    if is_output(layer):
        return _RUNS.get(layer)
    made = (_RUNS[output] for output in outputs_of(viewer, str(layer.unique_id)).values())
    return next((run for run in made if not run.outdated), None)


def register(layer: Any, run: Run) -> None:
    _RUNS[layer] = run
