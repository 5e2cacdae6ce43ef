"""Denoising many files: a plan made before any work, and a run that can be repeated."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_prl.background import ahead
from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import MAPS, check_level, check_maps
from napari_prl.inference.plan import ContextLike
from napari_prl.io.image import Image
from napari_prl.io.read import find_images, provenance_of, stem
from napari_prl.io.sources import as_images, close_files
from napari_prl.results.export import check_target, provenance, write_in_parallel, write_tiles

Format = Literal["tiff", "zarr"]
_PRELOADED_PIXELS = 2048**2


@dataclass(eq=False)
class Job:
    """One series, and those of its files that are still to be written."""

    image: Image
    targets: dict[Path, list[str]]
    record: dict[str, str] = field(default_factory=dict)  # filled in when it starts
    error: Exception | None = None

    @property
    def pixels(self) -> int:
        return math.prod(self.image.pixels.shape)


@dataclass
class Summary:
    """What became of each input."""

    written: list[str] = field(default_factory=list)
    done_before: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts: dict[str, Sequence[object]] = {
            "done before": self.done_before,
            "earlier outputs passed over": self.passed_over,
            "failed": self.failed,
        }
        parts = [f"{len(items)} {what}" for what, items in counts.items() if items]
        return "\n".join([", ".join([f"{len(self.written)} denoised", *parts]) + ".", *self.failed])


def _inputs(paths: Sequence[Path]) -> tuple[list[Path], Path]:
    """The files, and the folder whose tree the outputs mirror."""
    files, roots = [], []
    for path in (Path(os.path.abspath(path.expanduser())) for path in paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        found = list(find_images(path)) if path.is_dir() else [path]
        files += found
        roots.append(path.parent if found == [path] else path)
    return list(dict.fromkeys(files)), Path(os.path.commonpath(roots))


class Batch:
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
        overwrite: bool = False,
    ) -> None:
        check_level(level)
        if output.is_file():
            raise NotADirectoryError(f"{output} is a file; give a folder for the results.")
        self.engine, self.level, self.summary, self.jobs = engine, level, Summary(), list[Job]()
        self.context = context
        files, root = _inputs(paths)
        opened = dict(self._open(files))
        if not opened and not self.summary.failed:
            raise FileNotFoundError(
                f"There is no image to denoise in {', '.join(map(str, paths))}. Expected TIFF, "
                "PNG, ND2, LIF, CZI or OME-Zarr files that are not earlier results."
            )
        suffix = {"tiff": ".ome.tif", "zarr": ".ome.zarr"}[format]
        stems = Counter((file.parent, stem(file).casefold()) for file in opened)
        owners: dict[str, Path] = {}
        for file, images in opened.items():
            # Files that differ only in their extension keep it.
            base = stem(file) if stems[file.parent, stem(file).casefold()] == 1 else file.name
            for image in images:
                name = file.parent.relative_to(root) / (base + image.name.removeprefix(stem(file)))
                if (other := owners.setdefault(str(name).casefold(), file)) != file:
                    raise FileExistsError(
                        f"{other} and {file} would give the same outputs. Rename one."
                    )
                targets = {output / f"{name}_{map}{suffix}": [map] for map in check_maps(maps)}
                self._plan(Job(image, targets), opened, overwrite)

    def _open(self, files: list[Path]) -> Iterator[tuple[Path, list[Image]]]:
        covered: set[Path] = set()  # each file of a multi-file set opens the whole set
        for file in files:
            if file in covered:
                continue
            try:
                images = as_images(file)
                if not images[0].provenance:
                    for image in images:  # each must have the axis that is asked for
                        self._posterior(image.pixels, image)
            except (OSError, ValueError, TypeError, ImportError) as error:
                self._fail(file, error)
                continue
            covered.update(*(image.files for image in images))
            if images[0].provenance:
                self.summary.passed_over.append(file)
            else:
                yield file, images

    def _posterior(self, pixels: Any, image: Image) -> ImagePosterior:
        return ImagePosterior(
            pixels, Layout.of(pixels.shape, image.axes), self.engine, self.context
        )

    def _record(self, image: Image) -> dict[str, str]:
        return provenance(self._posterior(image.pixels, image), self.level, image)

    def _fail(self, file: Path, error: Exception) -> None:
        self.summary.failed.append(str(error) if str(file) in str(error) else f"{file}: {error}")

    def _plan(self, job: Job, inputs: dict[Path, list[Image]], overwrite: bool) -> None:
        for path in list(job.targets):
            check_target(path, inputs if path.exists() and overwrite else job.image.files)
            if path.exists() and not overwrite:
                if not _made_as(path, self._record(job.image)):
                    raise FileExistsError(
                        f"{path} exists, and was not made from this input with this model, "
                        "level and context. Choose another output folder, or pass --overwrite."
                    )
                del job.targets[path]
        if job.targets:
            self.jobs.append(job)
        else:
            self.summary.done_before.append(job.image.name)

    @property
    def pixels(self) -> int:
        """The total of what `run` yields."""
        return sum(job.pixels for job in self.jobs)

    def _posteriors(self, preload: bool) -> Iterator[tuple[Job, ImagePosterior]]:
        for job in self.jobs:
            pixels = job.image.pixels
            try:
                job.record = self._record(job.image)
                if preload and job.pixels <= _PRELOADED_PIXELS:
                    pixels = np.asarray(pixels)
            except (OSError, ValueError) as error:
                job.error = error
            yield job, self._posterior(pixels, job.image)

    def _computed(self) -> Iterator[tuple[tuple[Job, ImagePosterior], TileMaps | None]]:
        """Each job's tiles, then None."""
        for job, posterior in ahead(self._posteriors(preload=True)):
            names = [name for (name,) in job.targets.values()]
            try:
                for tile in () if job.error else posterior.maps(names, self.level, keep=False):
                    yield (job, posterior), tile
                    if job.error:  # its writer gave up
                        break
            except Exception as error:
                job.error = error
            yield (job, posterior), None

    def _settle(self, job: Job, writing: Iterator[int]) -> Iterator[int]:
        left = job.pixels
        try:
            for pixels in writing:
                left -= pixels
                yield pixels
            self.summary.written.append(job.image.name)
        except Exception as error:
            job.error = error
            self._fail(job.image.files[0], error)
            yield left
        finally:
            writing.close()  # type: ignore[attr-defined]
            close_files(job.image)

    def run(self, client: Any = None) -> Iterator[int]:
        """Work, yielding pixels done. Reading, the network and writing overlap.

        With a dask `client`, its workers do all three. A file that fails stops no other.
        """
        if client is not None:
            for job, posterior in self._posteriors(preload=False):
                arguments = (job.image, posterior, self.level, job.targets, job.record, client)
                yield from self._settle(job, write_in_parallel(*arguments))
            return
        for (job, posterior), items in itertools.groupby(ahead(self._computed()), lambda i: i[0]):
            tiles = _unless_failed(job, (tile for _, tile in items))
            yield from self._settle(
                job, write_tiles(job.image, posterior, tiles, job.targets, job.record)
            )


def _unless_failed(job: Job, tiles: Iterable[TileMaps | None]) -> Iterator[TileMaps]:
    yield from filter(None, tiles)
    if job.error:
        raise job.error


def _made_as(path: Path, record: dict[str, str]) -> bool:
    found = {"context": "none", **provenance_of(path)}  # 0.2.0 used none, and did not say so
    return all(
        found.get(key) == record[key] for key in ("weights", "level", "context", "source_id")
    )
