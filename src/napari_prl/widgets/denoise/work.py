"""The Denoise dock's background work."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_prl.inference.axes import Plane, relative
from napari_prl.results.batch import FileBatch
from napari_prl.results.check import Check
from napari_prl.results.targets import Target
from napari_prl.widgets.common.runs import Run
from napari_prl.widgets.common.values import Work
from napari_prl.widgets.denoise.on_demand import OnDemand, PlaneStore
from napari_prl.widgets.denoise.settings import Settings

_BY_LEVEL = ("lower", "upper", "width")


@dataclass(frozen=True)
class Ready:
    """The viewed planes are done, so `arrays` can be shown."""

    run: Run
    level: float
    arrays: dict[str, Any]


@dataclass(frozen=True)
class Checked:
    run: Run
    check: Check


def _fill(run: Run, level: float) -> Work:
    """Compute the run's planes into arrays that start as NaN, the viewed ones first.

    Of a complete run, only the maps that depend on the level.
    """
    names = [name for name in run.maps if not run.complete or name in _BY_LEVEL]
    posterior, samples = run.result.posterior, 0 if run.complete else run.samples
    arrays = posterior.layout.holding(run.planes).blank_maps(names, samples)
    pending = dict.fromkeys(run.planes or posterior.plan.planes())
    total = len(pending) * len(posterior.tiles)
    opening = [plane for plane in run.viewed if plane in pending] or [run.corner]

    def order() -> Iterator[Plane]:
        while pending:
            plane = next((p for p in (*opening, *run.viewed) if p in pending), next(iter(pending)))
            del pending[plane]
            yield plane

    # Keeping the posterior of what is on show makes a change of level instant.
    tiles = posterior.maps(names, level, order(), samples=samples, keep=bool(run.planes) or None)
    for done, (plane, tile, maps) in enumerate(tiles, 1):
        posterior.store(arrays, relative(plane, run.corner), tile, maps)
        if done == len(opening) * len(posterior.tiles):
            yield Ready(run, level, arrays)
        elif plane in run.viewed and plane not in opening and tile == posterior.tiles[-1]:
            yield run
        yield done / total


def _first_planes(run: Run, level: float) -> Work:
    """As `_fill`, but only the viewed planes are computed now, and others when they are wanted."""
    store, opening = PlaneStore(run.result.posterior, run.maps, level, run.samples), run.viewed
    steps = [store.computing(plane) for plane in opening or [run.corner]]
    total = len(steps) * len(store.posterior.tiles)
    for done, _ in enumerate(itertools.chain(*steps), 1):
        yield done / total if done < total else None
    names = [*run.maps, *["samples"] * bool(run.samples)]
    yield Ready(run, level, {name: OnDemand(store, name, run.samples) for name in names})


def denoise(runs: Sequence[Run], level: float) -> Work:
    """The channels take turns. Yields `Ready` for each, and a run whose viewed plane has come."""
    shares = dict.fromkeys(runs, 0.0)
    working = {run: (_first_planes if run.on_demand else _fill)(run, level) for run in runs}
    while working:
        for run, work in list(working.items()):
            for step in work:
                if isinstance(step, float):
                    shares[run] = step
                    yield sum(shares.values()) / len(shares)
                    break
                yield step
            else:
                del working[run]


def check(runs: Sequence[Run]) -> Work:
    for run in runs:
        yield Checked(run, run.result.check())


def save(runs: Sequence[Run], path: Path, overwrite: bool) -> Work:
    """One run goes to `path`. Several are numbered, and replace nothing, as nobody was asked."""
    paths = [path]
    if len(runs) > 1:
        base, dot, suffix = path.name.partition(".")
        paths = [path.with_name(f"{base}_c{n}{dot}{suffix}") for n in range(len(runs))]
    hyperstack = path.suffixes[-2:] != [".ome", path.suffix] and path.suffix == ".tif"
    done, total = 0, sum(run.result.layout.holding(run.planes).size for run in runs)
    for run, own in zip(runs, paths, strict=True):
        maps, format = (["mean"], "imagej") if hyperstack else (run.maps, None)
        target = Target.of(own, maps, run.result.image, format, "float32")
        for pixels in run.result.saving(
            target, run.level, overwrite and own == path, parallel=False, planes=run.planes
        ):
            yield (done := done + pixels) / total
    return f"Saved {', '.join(map(str, paths))}."


def denoise_folder(folder: Path, output: Path, settings: Settings) -> Work:
    batch = FileBatch(
        [folder],
        output,
        settings.engine(),
        level=settings.level,
        context=settings.context,
        maps=settings.maps,
        format=settings.format,
    )
    for done in itertools.accumulate(batch.run()):
        yield done / batch.pixels
    return str(batch.summary)
