"""What `run` returns."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from numpy.typing import ArrayLike

from napari_prl.background import ahead
from napari_prl.inference.axes import Layout, Plane, relative
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import MAPS, check_level, check_maps
from napari_prl.inference.plan import ContextLike
from napari_prl.io.image import Image
from napari_prl.io.sources import is_dask
from napari_prl.progress import Progress, drain
from napari_prl.results import export

if TYPE_CHECKING:
    import pandas as pd

    from napari_prl.measure.profiles import Band, Profile

PlaneLike = int | Sequence[int] | None


class Result:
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
        self.image, self.level, self.model = image, check_level(level), engine.model
        self.layout = Layout.of(image.pixels.shape, image.axes)
        self.posterior = ImagePosterior(image.pixels, self.layout, engine, context)
        self.context = self.posterior.plan.context_name
        self._progress = progress
        self._maps: dict[str, Any] = {}

    def __repr__(self) -> str:
        layout = f"{self.layout.axes} {self.layout.shape}"
        settings = f"model {self.model.name!r}, level {self.level}, context {self.context!r}"
        return f"<Result {layout}, {settings}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_progress": False}

    def _compute(
        self, names: Sequence[str], level: float, samples: int = 0, seed: int = 0
    ) -> dict[str, Any]:
        check_level(level)
        if is_dask(self.image.pixels):
            from napari_prl.inference.lazy import lazy_maps

            return lazy_maps(self.posterior, names, level, samples=samples, seed=seed)
        needed = 4 * self.layout.size * (len(names) + samples)
        if needed > (available := psutil.virtual_memory().available):
            raise MemoryError(
                f"The result needs {needed / 1e9:.1f} GB, and {available / 1e9:.1f} GB is free. "
                "Pass the image as a path or a dask array, and stream it with result.save()."
            )
        arrays = self.layout.blank_maps(names, samples)

        def fill() -> Iterator[int]:
            for plane, tile, maps in self.posterior.maps(names, level, samples=samples, seed=seed):
                self.posterior.store(arrays, plane, tile, maps)
                yield 1

        drain(fill(), self.posterior.plan.tile_count, "Denoising", self._progress)
        return arrays

    def maps(self) -> dict[str, Any]:
        """`mean`, `variance`, `lower` and `upper` by name, from one pass of the network."""
        self._maps = self._maps or self._compute(MAPS, self.level)
        return dict(self._maps)

    @property
    def mean(self) -> Any:
        """The denoised image."""
        return self.maps()["mean"]

    @property
    def variance(self) -> Any:
        """Each pixel's posterior variance. Neighbours are correlated: do not add these up."""
        return self.maps()["variance"]

    @property
    def lower(self) -> Any:
        """The lower end of each pixel's central credible interval at `level`."""
        return self.maps()["lower"]

    @property
    def upper(self) -> Any:
        """The upper end of each pixel's central credible interval at `level`."""
        return self.maps()["upper"]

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

    def methods(self) -> str:
        """A sentence for a paper, with the version and the weights that made this result."""
        return export.methods_text(self.posterior, self.level)

    def _level(self, level: float | None) -> float:
        return self.level if level is None else level

    def _profile(
        self, points: ArrayLike, width: int, plane: PlaneLike, draws: int, seed: int
    ) -> tuple["Profile", str]:
        from napari_prl.measure.profiles import measure_profile

        calibrated = {"Y", "X"} <= self.image.steps.keys()
        scale = np.diag([self.image.steps[axis] if calibrated else 1 for axis in "YX"])
        profile = measure_profile(
            self.posterior,
            self.layout.plane(plane),
            points,
            width,
            to_physical=scale,
            draws=draws,
            seed=seed,
        )
        return profile, "µm" if calibrated else "px"

    def profile(
        self,
        points: ArrayLike,
        width: int = 1,
        *,
        plane: PlaneLike = None,
        band: "Band" = "pointwise",
        level: float | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The intensity along a line or polyline through (y, x) `points`, averaged across `width`.

        A "pointwise" `band` holds the truth at each point with probability `level`; a
        "simultaneous" one holds the whole curve. Points that reach outside the image are NaN.

        Returns
        -------
        DataFrame
            distance, observed, mean, lower, upper, y, x, band. Distance is in micrometres if
            the image is calibrated and in pixels if not, as `attrs["unit"]` says.
        """
        profile, unit = self._profile(points, width, plane, draws, seed)
        table = profile.table(self._level(level), band)
        table.attrs = {"unit": unit, "level": self._level(level), "band": band}
        return table

    def peak(
        self,
        points: ArrayLike,
        width: int = 1,
        *,
        plane: PlaneLike = None,
        level: float | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The highest peak of a profile whose two ends lie on the background.

        Returns
        -------
        DataFrame
            Rows height (above the ends), position and fwhm; columns estimate, lower and upper.
        """
        from napari_prl.measure.peaks import peak_table

        profile, unit = self._profile(points, width, plane, draws, seed)
        table = peak_table(profile, self._level(level))
        table.attrs = {"unit": unit, "level": self._level(level)}
        return table

    def _regions(self, labels: Any, plane: Plane) -> list[Any]:
        from napari_prl.measure.regions import regions_of

        if np.shape(labels) == self.layout.shape:
            labels = self.layout.read(
                labels if hasattr(labels, "dtype") else np.array(labels), plane
            )
        return list(regions_of(np.asarray(labels), self.layout.plane_shape))

    def regions(
        self,
        labels: Any,
        *,
        plane: PlaneLike = None,
        along: int | str | None = None,
        level: float | None = None,
    ) -> "pd.DataFrame":
        """The intensity of each region of `labels`, which has a plane's shape or the image's.

        `along` follows the regions along an axis, given by number or letter; `plane` then
        indexes the axes that remain.

        Returns
        -------
        DataFrame
            label, area (pixels), mean, lower, upper, integrated, integrated_lower,
            integrated_upper, observed; area_um2 if calibrated; and index with `along`.
        """
        import pandas as pd

        from napari_prl.measure.regions import region_table

        planes = [self.layout.plane(plane)] if along is None else self.layout.along(along, plane)
        tables, regions = [], None
        for index, each in enumerate(planes):
            if regions is None or np.ndim(labels) > 2:
                regions = self._regions(labels, each)
            tables.append(region_table(self.posterior, each, regions, self._level(level)))
            if along is not None:
                tables[-1].insert(0, "index", index)
        table = pd.concat([t for t in tables if len(t)] or tables[:1], ignore_index=True)
        if {"Y", "X"} <= self.image.steps.keys():
            table["area_um2"] = table["area"] * math.prod(self.image.steps[axis] for axis in "YX")
        table.attrs = {"level": self._level(level)}
        return table

    def probability_brighter(
        self, labels: Any, a: int, b: int, *, plane: PlaneLike = None
    ) -> float:
        """The probability that the mean intensity of region `a` is above that of region `b`."""
        from napari_prl.measure.regions import probability_brighter

        index = self.layout.plane(plane)
        regions = {region.label: region for region in self._regions(labels, index)}
        if a == b or not {a, b} <= regions.keys():
            raise ValueError(
                f"a is {a!r} and b is {b!r}; expected two different labels of this plane."
            )
        return probability_brighter(self.posterior, index, regions[a], regions[b])

    def _tiles(
        self, names: Sequence[str], level: float, planes: list[Plane] | None
    ) -> Iterator[TileMaps]:
        held = level == self.level and set(names) <= self._maps.keys()
        if not held or is_dask(self.image.pixels):
            yield from ahead(self.posterior.maps(names, level, planes))
            return
        for plane, tile in self.posterior.plan.steps(planes, self.posterior.tiles):
            maps = {n: self.layout.read(self._maps[n], plane, *tile.slices) for n in names}
            yield plane, tile, maps

    def saving(
        self,
        path: Path,
        maps: Sequence[str],
        level: float,
        overwrite: bool,
        *,
        parallel: bool = True,
        planes: list[Plane] | None = None,
    ) -> Iterator[int]:
        """The steps of `save`, each yielding its pixels.

        `parallel` lets dask's workers write. `planes` limits the file to a block of planes.
        """
        names = check_maps(maps)
        export.check_target(path, self.image.files)
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} exists already. Choose another name, or pass overwrite=True."
            )
        image, targets = self.image, {path: names}
        record = export.provenance(self.posterior, level, image)
        if parallel and not planes and is_dask(image.pixels) and path.suffix.lower() == ".zarr":
            return export.write_in_parallel(image, self.posterior, level, targets, record)
        tiles = self._tiles(names, level, planes)
        if planes:
            image = replace(image, pixels=np.broadcast_to(0, self.layout.holding(planes).shape))
            tiles = ((relative(plane, planes[0]), tile, part) for plane, tile, part in tiles)
            record["first_plane"] = " ".join(map(str, planes[0]))
        return export.write_tiles(image, self.posterior, tiles, targets, record)

    def save(
        self, path: str | os.PathLike[str], maps: Sequence[str] = MAPS, *, overwrite: bool = False
    ) -> Path:
        """Write one .ome.tif or .ome.zarr with a series for each map, plane by plane.

        `maps` may also hold "sd", "width" and "noise". The file keeps the input's calibration,
        records the model, level and version, and appears only once it is complete. An input is
        never replaced.
        """
        path = Path(path).expanduser()
        drain(
            self.saving(path, maps, self.level, overwrite),
            self.layout.size,
            "Saving",
            self._progress,
        )
        return path
