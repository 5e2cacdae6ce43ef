"""What `run` returns."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from napari_prl.background import ahead
from napari_prl.inference.axes import Layout, Plane, relative
from napari_prl.inference.engine import DEFAULT_TILE, Engine
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import MAPS, check_level, check_maps
from napari_prl.inference.plan import ContextLike
from napari_prl.io.image import Image
from napari_prl.io.sources import is_dask, refuse_result
from napari_prl.model.file import Model
from napari_prl.model.library import default_model, load_model
from napari_prl.model.tiles import Box, split
from napari_prl.progress import Progress, drain
from napari_prl.results import provenance
from napari_prl.results.export import Export
from napari_prl.results.measurable import Measurable
from napari_prl.results.targets import (
    INTENSITIES,
    Format,
    Target,
    check_replacing,
    require_room,
    resolved,
)

if TYPE_CHECKING:
    from napari_prl.measure.photometry import Photometry

_CHECKED_PIXELS = 2**20  # from here on, the check adds less than a tenth to the time
_REMADE = ("photometry", "model")  # after pickling
_PACKAGE = str(Path(__file__).parents[1])


class CheckWarning(UserWarning):
    """The photons do not agree with a result."""


def _moments(layout: Layout, maps: Mapping[str, Any], plane: Plane, box: Box) -> tuple[Any, Any]:
    mean, variance = (layout.read(maps[name], plane, *box.slices) for name in ("mean", "variance"))
    return mean, variance


class Result(Measurable):
    """The posterior of an image.

    Maps are float32 in the input's shape and units: dask arrays for a dask input, and NumPy
    arrays otherwise. Missing pixels are NaN. Saturated ones have an infinite `variance` and
    `upper`. Measurements take places in pixels and, on a stack, a `plane`: an index for each
    axis other than Y and X.

    Attributes
    ----------
    level : float
        The credible level of `lower` and `upper`, and the default for measurements.
    context : str, int or None
        The axis whose neighbouring planes were used, by letter (by number if several axes have
        that letter), or None if each plane was denoised alone.
    image : Image
        The input, with its `axes`, `steps` (micrometres and seconds) and `channel_names`.
    """

    def __init__(
        self,
        image: Image,
        engine: Engine,
        level: float,
        context: ContextLike = "auto",
        progress: Progress = False,
    ) -> None:
        refuse_result(image)
        self.image, self.level = image, check_level(level)
        self.layout = Layout.of(image.pixels.shape, image.axes)
        self.posterior = ImagePosterior(image.pixels, self.layout, engine, context)
        self.context = self.posterior.plan.context_name
        self._progress = progress
        self._maps: dict[str, Any] = {}

    @cached_property
    def model(self) -> Model:
        """The model that made it. The shipped one comes as a copy, as other results share it."""
        model = self.posterior.engine.model
        return load_model() if model is default_model() else model

    @property
    def _measured(self) -> ImagePosterior:
        return self.posterior

    def __repr__(self) -> str:
        layout = f"{self.layout.axes} {self.layout.shape}"
        settings = f"model {self.model.name!r}, level {self.level}, context {self.context!r}"
        return f"<Result {layout}, {settings}>"

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in _REMADE}
        return kept | {"_progress": False}

    @cached_property
    def photometry(self) -> "Photometry":  # type: ignore[override]
        """Each channel's fitted noise, and what the check finds in it."""
        from napari_prl.measure.photometry import Photometry

        held = self._held(self.level)
        if not (self.has_model and {"mean", "variance"} <= held.keys()):
            return Photometry(self._measured)
        return Photometry(self._measured, partial(_moments, self.layout, held))

    def _held(self, level: float) -> Mapping[str, Any]:
        """The maps at this level that need no pass of the network."""
        return self._maps if level == self.level and not is_dask(self.image.pixels) else {}

    def _require_memory(self, maps: int) -> None:
        needed = 4 * self.layout.size * maps
        if needed > (available := psutil.virtual_memory().available):
            raise MemoryError(
                f"The result needs {needed / 1e9:.1f} GB, and {available / 1e9:.1f} GB is free. "
                "Pass the image as a path or a dask array, and stream it with result.save()."
            )

    def _compute(
        self, names: Sequence[str], level: float, samples: int = 0, seed: int = 0
    ) -> dict[str, Any]:
        check_level(level)
        if is_dask(self.image.pixels):
            from napari_prl.inference.lazy import lazy_maps

            return lazy_maps(self.posterior, names, level, samples=samples, seed=seed)
        self._require_memory(len(names) + samples)
        arrays = self.layout.blank_maps(names, samples)

        def fill() -> Iterator[int]:
            for plane, tile, maps in self.posterior.maps(names, level, samples=samples, seed=seed):
                self.posterior.store(arrays, plane, tile, maps)
                yield 1

        drain(fill(), self.posterior.plan.tile_count, "Denoising", self._progress)
        return arrays

    def maps(self) -> dict[str, Any]:
        """`mean`, `variance`, `lower` and `upper` by name, from one pass of the network."""
        if not self._maps:
            self._maps = self._compute(MAPS, self.level)
            if self.layout.size >= _CHECKED_PIXELS and not is_dask(self.image.pixels):
                for finding in self.check().findings:
                    warnings.warn(finding, CheckWarning, skip_file_prefixes=(_PACKAGE,))
        return dict(self._maps)

    def _map(self, name: str) -> Any:
        return self.maps()[name]

    @property
    def mean(self) -> Any:
        """The denoised image."""
        return self._map("mean")

    @property
    def variance(self) -> Any:
        """Each pixel's posterior variance. Neighbours are correlated: do not add these up."""
        return self._map("variance")

    @property
    def lower(self) -> Any:
        """The lower end of each pixel's central credible interval at `level`."""
        return self._map("lower")

    @property
    def upper(self) -> Any:
        """The upper end of each pixel's central credible interval at `level`."""
        return self._map("upper")

    def interval(self, level: float) -> tuple[Any, Any]:
        """(lower, upper) at another level, such as 0.68."""
        maps = self._compute(("lower", "upper"), level)
        return maps["lower"], maps["upper"]

    def sample(self, n: int, seed: int = 0) -> Any:
        """`n` plausible true images, (n, *shape), with errors correlated within each plane.

        Each plane is drawn by itself, though with context the errors of neighbouring planes are
        correlated too. So do not average or compare planes of a sample.
        """
        if not all(isinstance(value, Integral) for value in (n, seed)) or n < 1 or seed < 0:
            raise ValueError(
                f"n is {n!r} and seed {seed!r}; expected whole numbers, n from 1 and seed from 0."
            )
        return self._compute((), self.level, int(n), int(seed))["samples"]

    @cached_property
    def source_record(self) -> provenance.Record:
        """The input's name and fingerprint."""
        return provenance.of_source(self.image)

    def _settings(self, level: float) -> provenance.Record:
        return provenance.of_settings(self.posterior, level)

    def record(self, level: float) -> provenance.Record:
        """What a file or a table at this level records of how it was made."""
        return self._settings(level) | self.source_record

    def methods(self, level: float | None = None) -> str:
        """A sentence for a paper, with the version and the weights that made this result."""
        tuned = any(stage.get("stage") == "fine-tuning" for stage in self.model.provenance)
        return provenance.methods_text(self._settings(self._level(level)), tuned)

    def _tiles(
        self, names: Sequence[str], level: float, planes: list[Plane] | None
    ) -> tuple[tuple[int, int], Iterator[TileMaps]]:
        """The tiles' shape, and the tiles: from maps that are held, or else from the network."""
        if not set(names) <= (held := self._held(level)).keys():
            return self.posterior.tiles[0].shape, ahead(self.posterior.maps(names, level, planes))
        tiles = split(Box(0, 0, *self.layout.plane_shape), DEFAULT_TILE)
        return tiles[0].shape, (
            (plane, tile, {n: self.layout.read(held[n], plane, *tile.slices) for n in names})
            for plane in planes or self.layout.planes()
            for tile in tiles
        )

    def saving(
        self,
        target: Target,
        level: float,
        overwrite: bool,
        *,
        parallel: bool = True,
        planes: list[Plane] | None = None,
    ) -> Iterator[int]:
        """The steps of `save`, each yielding its pixels.

        `parallel` lets dask's workers write. `planes` limits the file to a block of planes.
        """
        image, record, inputs = self.image, self.record(level), resolved([self.image])
        shape, tiles = self._tiles(target.maps, level, planes)
        if planes and (part := self.layout.holding(planes)) != self.layout:
            image = replace(image, pixels=np.broadcast_to(0, part.shape))
            tiles = ((relative(plane, planes[0]), tile, maps) for plane, tile, maps in tiles)
            record["shape"] = " ".join(map(str, part.shape))
            record["first_plane"] = " ".join(map(str, planes[0]))
        check_replacing(target.path, inputs, overwrite)
        require_room(target.path, target.size(image))
        export = Export(image, [target], record, shape, inputs, overwrite)
        if parallel and is_dask(image.pixels) and target.format == "zarr":
            yield from export.write_in_parallel(self.posterior)
        else:
            yield from export.write(tiles)
        if export.notice:
            warnings.warn(f"{target.path}: {export.notice}", stacklevel=4)

    def save(
        self,
        path: str | os.PathLike[str],
        maps: Sequence[str] | None = None,
        *,
        format: Format | None = None,
        dtype: str = "float32",
        overwrite: bool = False,
    ) -> Path:
        """Write one file with a series for each map, plane by plane.

        The file keeps the input's calibration, records how it was made, and appears only once it
        is complete. `overwrite` replaces an earlier result, and nothing else.

        Parameters
        ----------
        path : ends in .ome.tif or .ome.zarr, or in .tif with `format="imagej"`
        maps : by default mean, variance, lower and upper; also "sd", "width" and "noise"
        format : "imagej", optional
            A hyperstack of one map, the mean by default, that Fiji opens with no import dialog.
        dtype : "float32" or "source"
            The source's integer type, for the mean and the bounds in a TIFF. Values are rounded,
            and a warning counts any that are clipped.
        """
        usual = INTENSITIES if dtype == "source" else self._usual_maps()
        names = check_maps((["mean"] if format == "imagej" else usual) if maps is None else maps)
        target = Target.of(Path(path).expanduser(), names, self.image, format, dtype)
        drain(
            self.saving(target, self.level, overwrite), self.layout.size, "Saving", self._progress
        )
        return target.path

    def _usual_maps(self) -> Sequence[str]:
        return MAPS
