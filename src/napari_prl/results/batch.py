"""Denoising many files: a plan made before any work, and a run that can be repeated."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.background import ahead
from napari_prl.errors import USERS_ERRORS
from napari_prl.files import recover
from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import MAPS, check_level, check_maps
from napari_prl.inference.plan import ContextLike
from napari_prl.io.image import Image
from napari_prl.io.read import provenance_of
from napari_prl.io.sources import Overrides, close_files
from napari_prl.io.stamps import require_unchanged
from napari_prl.results import provenance
from napari_prl.results.check import PassingCheck
from napari_prl.results.export import Export
from napari_prl.results.inputs import Input, Summary, open_inputs
from napari_prl.results.targets import (
    INTENSITIES,
    SUFFIXES,
    Format,
    Target,
    check_replacing,
    require_room,
    resolved,
)

_PRELOADED_PIXELS = 2048**2


@dataclass(eq=False)
class Job:
    """One series, and those of its files that are still to be written."""

    image: Image
    targets: list[Target]
    record: provenance.Record = field(default_factory=dict)  # filled in when it starts
    findings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    error: Exception | None = None

    @property
    def pixels(self) -> int:
        return math.prod(self.image.pixels.shape)


def _output_names(inputs: list[Input]) -> Iterator[tuple[Input, Image, Path]]:
    """Each series with the start of its outputs' paths, below the output folder."""
    wanted = Counter((one.place.parent, i.name.casefold()) for one in inputs for i in one.images)
    owners: dict[str, Path] = {}
    for one in inputs:
        for image in one.images:
            name = one.place.with_name(image.name)
            if wanted[one.place.parent, image.name.casefold()] > 1:  # they keep their extensions
                name = one.place.with_name(
                    one.path.name + f"_s{image.series}" * (len(one.images) > 1)
                )
            if (other := owners.setdefault(str(name).casefold(), one.path)) != one.path:
                raise FileExistsError(
                    f"{other} and {one.path} would give the same outputs. Rename one."
                )
            yield one, image, name


class FileBatch:
    """Plans on creation, from the headers and any earlier results. `run` does the work."""

    def __init__(
        self,
        paths: Sequence[Path],
        output: Path,
        engine: Engine,
        *,
        level: float = 0.95,
        context: ContextLike = "auto",
        maps: Sequence[str] = MAPS,
        format: Format = "tiff",
        dtype: str = "float32",
        overrides: Overrides | None = None,
        stack: bool = False,
        overwrite: bool = False,
    ) -> None:
        if output.is_file():
            raise NotADirectoryError(f"{output} is a file; give a folder for the results.")
        self.engine, self.level, self.context = engine, check_level(level), context
        self.overwrite, self.summary, self.jobs = overwrite, Summary(), list[Job]()
        inputs = list(open_inputs(paths, overrides or Overrides(), self.summary, stack))
        self._inputs = resolved(image for one in inputs for image in one.images)
        for one, image, name in _output_names(inputs):
            targets = [
                Target.of(
                    output / f"{name}_{map}{SUFFIXES[format]}",
                    [map],
                    image,
                    format,
                    dtype if map in INTENSITIES else "float32",
                )
                for map in check_maps(maps)
            ]
            try:
                self._posterior(image)  # it must have the axis that is asked for
            except ValueError as error:
                self.summary.fail(one.path, error)
                continue
            if targets := [target for target in targets if not self._is_done(image, target)]:
                self.jobs.append(Job(image, targets))
            else:
                self.summary.done_before.append(image.name)
        require_room(output, self._growth())

    def _posterior(self, image: Image) -> ImagePosterior:
        layout = Layout.of(image.pixels.shape, image.axes)
        return ImagePosterior(image.pixels, layout, self.engine, self.context)

    def _record(self, image: Image) -> provenance.Record:
        return provenance.of_settings(self._posterior(image), self.level) | provenance.of_source(
            image
        )

    def _is_done(self, image: Image, target: Target) -> bool:
        """Refuses a target that is in the way."""
        recover(path := target.path)
        if self.overwrite or not path.exists() or path.resolve() in self._inputs:
            check_replacing(path, self._inputs, self.overwrite)
            return False
        if not provenance.made_alike(
            provenance_of(path), self._record(image) | {"dtype": target.dtype}
        ):
            raise FileExistsError(
                f"{path} exists, and was not made from this input with this model, level and "
                "context. Choose another output folder, or pass --overwrite."
            )
        return True

    @property
    def pixels(self) -> int:
        """The total of what `run` yields."""
        return sum(job.pixels for job in self.jobs)

    @property
    def size(self) -> int:
        """The bytes that it will write, before any compression."""
        return sum(target.size(job.image) for job in self.jobs for target in job.targets)

    def _growth(self) -> int:
        """The room that it needs. An earlier result goes only once the new one is complete."""
        replaced = [
            sum(t.size(job.image) for t in job.targets if t.path.exists()) for job in self.jobs
        ]
        return self.size - sum(replaced) + max(replaced, default=0)

    def _posteriors(self, preload: bool) -> Iterator[tuple[Job, ImagePosterior]]:
        for job in self.jobs:
            image = job.image
            try:
                job.record = self._record(image)
                if preload and job.pixels <= _PRELOADED_PIXELS:
                    image = replace(image, pixels=np.asarray(image.pixels))
                require_unchanged(image.stamp, image.files)
            except USERS_ERRORS as error:
                job.error = error
            yield job, self._posterior(image)

    def _tiles(self, job: Job, posterior: ImagePosterior) -> Iterator[TileMaps]:
        check = PassingCheck(posterior)
        names = dict.fromkeys([*(target.maps[0] for target in job.targets), "mean", "variance"])
        for tile in posterior.maps(list(names), self.level, keep=False):
            check.see(*tile)
            yield tile
            if job.error:  # its writer gave up
                return
        checked = check.finish(job.image)
        job.findings, job.notices = checked.findings, checked.notices

    def _computed(self) -> Iterator[tuple[tuple[Job, ImagePosterior], TileMaps | None]]:
        """Each job's tiles, then None."""
        for job, posterior in ahead(self._posteriors(preload=True)):
            try:
                for tile in () if job.error else self._tiles(job, posterior):
                    yield (job, posterior), tile
            except Exception as error:
                job.error = error
            yield (job, posterior), None

    def _settle(self, job: Job, export: Export, writing: Iterator[int]) -> Iterator[int]:
        left, name = job.pixels, job.image.name
        try:
            if job.error:
                raise job.error
            for pixels in writing:
                left -= pixels
                yield pixels
            self.summary.written.append(name)
            self.summary.notices += [f"{name}: {export.notice}"] * bool(export.notice)
            self.summary.notices += [f"{name}: {notice}" for notice in job.notices]
            self.summary.findings += [f"{name}: {finding}" for finding in job.findings]
        except Exception as error:
            job.error = error
            self.summary.fail(job.image.files[0], error)
            yield left
        finally:
            writing.close()  # type: ignore[attr-defined]
            close_files(job.image)

    def _export(self, job: Job, posterior: ImagePosterior) -> Export:
        tile = posterior.tiles[0].shape
        return Export(job.image, job.targets, job.record, tile, self._inputs, self.overwrite, True)

    def run(self, client: Any = None) -> Iterator[int]:
        """Work, yielding pixels done. Reading, the network and writing overlap.

        With a dask `client`, its workers do all three. A file that fails stops no other.
        """
        if client is not None:
            for job, posterior in self._posteriors(preload=False):
                export = self._export(job, posterior)
                yield from self._settle(job, export, export.write_in_parallel(posterior, client))
            return
        for (job, posterior), items in itertools.groupby(ahead(self._computed()), lambda i: i[0]):
            export, tiles = self._export(job, posterior), (tile for _, tile in items)
            yield from self._settle(job, export, export.write(_unless_failed(job, tiles)))


def _unless_failed(job: Job, tiles: Iterable[TileMaps | None]) -> Iterator[TileMaps]:
    yield from filter(None, tiles)
    if job.error:
        raise job.error
