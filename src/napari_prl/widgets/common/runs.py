"""What Denoise made of each image. A run hangs on its layers, and lives as long as they do."""

from dataclasses import dataclass, field
from typing import Any, TypeGuard

from napari.layers import Image, Layer
from napari.viewer import Viewer

from napari_prl.inference.axes import Plane
from napari_prl.results.result import Result
from napari_prl.widgets.common.layer_images import KEY, Signature, signature


@dataclass(eq=False)
class Run:
    """`result` spans the whole source. The layers show only `planes` of it, unless that is None.

    Attributes
    ----------
    arrays : each map that has been computed, whether or not it has a layer.
    placements : arguments that put a layer on the source, without and with a samples axis.
    viewed : the planes on show, for work in another thread to do first.
    """

    source_layer: str
    signature: Signature
    name: str
    result: Result
    planes: list[Plane] | None
    maps: tuple[str, ...]
    samples: int
    level: float
    on_demand: bool
    rgb: bool
    placements: dict[bool, dict[str, Any]] = field(repr=False)
    viewed: list[Plane]
    arrays: dict[str, Any] = field(default_factory=dict, repr=False)
    findings: list[str] = field(default_factory=list)
    complete: bool = False
    link: object = None  # keeps the look of its layers in step

    @property
    def corner(self) -> Plane:
        """The first plane that the layers hold."""
        return self.planes[0] if self.planes else (0,) * len(self.result.layout.others)

    def is_of(self, source: Image) -> bool:
        """Whether the layer still holds the pixels, and has the axes, that were denoised."""
        return signature(source) == self.signature


class Record(dict[str, Any]):
    """An output layer's metadata. A copy of it, or of the layer, is plain and has no run."""

    def __init__(self, entries: dict[str, Any], run: Run, layer: Layer) -> None:
        super().__init__(entries)
        self.run, self.layer_id = run, layer.unique_id

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)


def is_image(layer: Layer | None) -> TypeGuard[Image]:
    return isinstance(layer, Image)


def is_raw(layer: Layer | None) -> TypeGuard[Image]:
    return is_image(layer) and KEY not in layer.metadata


def maker_of(layer: Layer) -> Run | None:
    """The run that made a layer."""
    record = layer.metadata.get(KEY)
    own = isinstance(record, Record) and record.layer_id == layer.unique_id
    return record.run if own else None


def outputs_of(viewer: Viewer, source_layer: str) -> dict[str, Layer]:
    """A source's output layers by map, whatever they are called now."""
    return {
        layer.metadata[KEY]["map"]: layer
        for layer in viewer.layers
        if (run := maker_of(layer)) and run.source_layer == source_layer
    }


def runs_in(viewer: Viewer) -> list[Run]:
    return list(dict.fromkeys(filter(None, map(maker_of, viewer.layers))))


def source_for(viewer: Viewer, run: Run) -> Image | None:
    """The layer that a run was made from, if it is still there."""
    return next((one for one in viewer.layers if str(one.unique_id) == run.source_layer), None)


def source_of(viewer: Viewer, layer: Layer) -> Image | None:
    """The layer itself, or the one that it was made from."""
    return source_for(viewer, run) if (run := maker_of(layer)) else layer


def run_of(viewer: Viewer, layer: Layer) -> Run | None:
    """The run that made a layer, or the latest that was made from it."""
    made = (run for run in runs_in(viewer) if run.source_layer == str(layer.unique_id))
    return maker_of(layer) or next(made, None)
