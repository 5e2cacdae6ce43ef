"""The Denoise dock's background work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from napari_prl.inference.axes import Plane, relative
from napari_prl.widgets.on_demand import OnDemand, PlaneStore
from napari_prl.widgets.outputs import corner_of
from napari_prl.widgets.panel import Work
from napari_prl.widgets.runs import Run


@dataclass(frozen=True)
class Ready:
    """The viewed planes are done: `arrays` can be shown. `first` holds those planes' maps."""

    arrays: dict[str, Any]
    first: dict[str, NDArray[Any]]


def fill(run: Run, names: Sequence[str], samples: int, level: float, viewed: list[Plane]) -> Work:
    """Compute the run's planes into arrays that start as NaN, those in `viewed` first.

    The caller may change `viewed` meanwhile. Yields progress, `Ready` once, and then each
    viewed plane that is done.
    """
    posterior, corner = run.result.posterior, corner_of(run)
    layout = posterior.layout.holding(run.planes)
    arrays = layout.blank_maps(names, samples)
    pending = dict.fromkeys(run.planes or posterior.plan.planes())
    total = len(pending) * len(posterior.tiles)
    opening = [plane for plane in viewed if plane in pending] or [corner]

    def order() -> Iterator[Plane]:
        while pending:
            plane = next((p for p in (*opening, *viewed) if p in pending), next(iter(pending)))
            del pending[plane]
            yield plane

    # Keeping the posterior of what is on show makes a change of level instant.
    keep = True if run.planes else None
    tiles = posterior.maps(names, level, order(), samples=samples, keep=keep)
    for done, (plane, tile, maps) in enumerate(tiles, 1):
        posterior.store(arrays, relative(plane, corner), tile, maps)
        yield done / total
        if done == len(opening) * len(posterior.tiles):
            first = relative(opening[0], corner)
            yield Ready(arrays, {name: layout.planar(arrays[name])[first] for name in names})
        elif plane in viewed and plane not in opening and tile == posterior.tiles[-1]:
            yield plane


def first_planes(
    run: Run, names: Sequence[str], samples: int, level: float, viewed: list[Plane]
) -> Work:
    """As `fill`, but only the viewed planes are computed now, and others when they are wanted."""

    def work(store: PlaneStore, opening: list[Plane]) -> Work:
        steps = (step for plane in opening for step in store.computing(plane))
        for done, _ in enumerate(steps, 1):
            yield done / (len(opening) * len(store.posterior.tiles))
        arrays = {
            name: OnDemand(store, name, samples) for name in [*names, *["samples"] * bool(samples)]
        }
        yield Ready(arrays, store.get(opening[0]))

    # The store belongs to the GUI thread, so it is made here and not in the generator.
    return work(
        PlaneStore(run.result.posterior, names, level, samples), list(viewed) or [corner_of(run)]
    )
