"""The channels that are measured: other layers, or the planes of one layer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from napari.layers import Image as ImageLayer
from napari.viewer import Viewer

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.engine import Engine
from napari_prl.inference.plan import channel_axis
from napari_prl.io.image import Image
from napari_prl.results.result import Result
from napari_prl.results.selection import channel_names, followed_axis
from napari_prl.widgets.common import runs, space
from napari_prl.widgets.common.layer_images import (
    KEY,
    PART,
    Signature,
    corrections_of,
    headers_of,
    layer_image,
    signature,
)
from napari_prl.widgets.common.space import Matrix

_MOST_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class Channel:
    """One channel of a layer, with the sliders where they were.

    Attributes
    ----------
    image : has the present calibration, which may be newer than the result's.
    matrix : from the image's data coordinates to the world's.
    scale : from a (y, x) step in pixels to `unit`.
    pixels_code : Python that gives the layer's pixels.
    """

    name: str
    result: Result
    image: Image
    plane: Plane
    matrix: Matrix
    scale: tuple[tuple[float, ...], ...]
    unit: str
    pixels_code: str

    @property
    def layout(self) -> Layout:
        return self.result.layout

    @property
    def along(self) -> int | None:
        """The axis that traces follow."""
        return followed_axis(self.layout)

    @property
    def index(self) -> int:
        """Where the viewed plane lies along that axis."""
        return 0 if self.along is None else self.plane[self.layout.others.index(self.along)]

    @property
    def rest(self) -> Plane:
        """The viewed plane's other indices."""
        pairs = zip(self.layout.others, self.plane, strict=True)
        return tuple(index for axis, index in pairs if axis != self.along)

    def planes(self) -> list[Plane]:
        return [self.plane] if self.along is None else self.layout.along(self.along, self.rest)


def _pixels_code(layer: ImageLayer | None, image: Image) -> str:
    if layer is not None and (path := layer.source.path) and Path(path).exists():
        series, axis, channel = layer.metadata.get(PART, (0, None, None))
        found = headers_of(Path(path))[series : series + 1]
        if found and (axis is not None or found[0].pixels.shape == image.pixels.shape):
            code = f"np.asarray(napari_prl.read_images({str(path)!r})[{series}].pixels)"
            return code if axis is None else f"{code}.take({channel}, axis={axis})"
    code = f"napari.current_viewer().layers[{image.name!r}].data"
    return code + "[0]" * bool(layer and layer.multiscale) + "[..., :3]" * bool(layer and layer.rgb)


def _physical(layer: ImageLayer, own: Matrix, image: Image, yx: list[int]) -> tuple[Matrix, str]:
    """What takes a (y, x) step in pixels to a physical one, and that one's unit."""
    size = own.shape[1]
    down, across = (layer.units[axis + layer.ndim + 1 - size] for axis in yx)
    elsewhere = str(across) == "pixel" or corrections_of(layer).pixel_size
    if elsewhere and {"Y", "X"} <= image.steps.keys():  # known from the file, or from the user
        return np.diag([image.steps["Y"], image.steps["X"]]), "µm"
    scale = own[-size:][np.ix_(yx, yx)]
    if down.is_compatible_with(across):
        scale[0] *= (1 * down).to(across).magnitude
    return scale, "px" if str(across) == "pixel" else f"{across:~P}".replace("μ", "µ")


class Channels:
    """Finds the channels of a layer. It keeps a result for each that Denoise has not run on."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self._unseen = viewer, dict[object, tuple[Signature, Result]]()

    def forget_removed(self) -> None:
        present = {layer.unique_id for layer in self._viewer.layers}
        self._unseen = {key: kept for key, kept in self._unseen.items() if key in present}

    def _result(self, layer: ImageLayer, source: ImageLayer | None) -> Result:
        run = runs.run_of(self._viewer, layer)
        if run is not None and (source is None or run.is_of(source)):
            return run.result
        if runs.maker_of(layer):
            raise ValueError("This result is out of date, as its image has changed. Denoise again.")
        now, (then, result) = signature(layer), self._unseen.get(layer.unique_id, (None, None))
        if result is None or now != then:
            if (image := layer_image(layer)).provenance:
                raise ValueError(
                    "This layer is a result without its posterior. Choose the noisy image instead."
                )
            self._unseen[layer.unique_id] = now, (result := Result(image, Engine(), 0.95))
        return result

    def _of_layer(self, layer: ImageLayer, every: bool) -> Iterator[Channel]:
        source = runs.source_of(self._viewer, layer)
        result, shift = self._result(layer, source), np.eye(layer.ndim + 1)
        image, layout = result.image if source is None else layer_image(source), result.layout
        image = replace(image, axes=layout.axes)
        if run := runs.maker_of(layer):  # which may hold one plane of its source, or samples
            stacked = layer.metadata[KEY]["map"] == "samples"
            for other, start in zip(layout.others, run.corner, strict=True):
                if other + stacked < layer.ndim:
                    shift[other + stacked, -1] = -start
            shift = shift[:, stacked:]
        matrix = (space.world_matrix(self._viewer, layer) @ shift)[-shift.shape[1] :]
        own = space.own_matrix(layer) @ shift
        scale, unit = _physical(layer, own, image, list(layout.yx))
        planes = space.planes_at(
            layout, space.apply(np.linalg.inv(matrix), self._viewer.dims.point)
        )
        if not planes:
            raise ValueError(f"The sliders are outside {image.name}. Move them onto it.")
        rest = (matrix, tuple(map(tuple, scale.tolist())), unit, _pixels_code(source, image))
        if (axis := channel_axis(layout)) is None:
            yield Channel(image.name, result, image, planes[0], *rest)
            return
        place, count = layout.others.index(axis), layout.shape[axis]
        names = channel_names(image)
        whole = len(planes) > 1 or (every and count <= _MOST_CHANNELS)
        for index in range(count) if whole else [planes[0][place]]:
            name = names[index] if len(set(names)) == count else f"channel {index}"
            yield Channel(name, result, image, layout.moved(planes[0], axis, index), *rest)

    def _is_shown(self, source: ImageLayer) -> bool:
        mean = runs.outputs_of(self._viewer, str(source.unique_id)).get("mean")
        return source.visible or (mean is not None and mean.visible)

    def layers_with(self, layer: ImageLayer, every: bool) -> list[ImageLayer]:
        """The layer, and those on show that add up with it to a composite."""
        if not every or (source := runs.source_of(self._viewer, layer)) is None:
            return [layer]

        def fits(other: ImageLayer) -> bool:
            return (
                "additive" in (source.blending, other.blending)
                and (other.data.shape, other.axis_labels) == (source.data.shape, source.axis_labels)
                and self._is_shown(other)
                and np.allclose(space.own_matrix(other), space.own_matrix(source))
            )

        found = [
            one for one in self._viewer.layers if one is source or (runs.is_raw(one) and fits(one))
        ]
        return [layer if one is source else one for one in found]

    def of(self, layer: ImageLayer, every: bool) -> list[Channel]:
        layers = self.layers_with(layer, every)
        return [
            found for one in layers for found in self._of_layer(one, every and len(layers) == 1)
        ]
