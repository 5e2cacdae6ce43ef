"""The Denoise dock's background work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.axes import Layout, Plane
from napari_prl.result import Result
from napari_prl.widgets.on_demand import OnDemand, PlaneStore
from napari_prl.widgets.outputs import corner_of
from napari_prl.widgets.panel import Work
from napari_prl.widgets.runs import Run


@dataclass(frozen=True)
class Ready:
    """The viewed planes are done: `arrays` can be shown. `first` holds those planes' maps."""

    arrays: dict[str, Any]
    first: dict[str, NDArray[Any]]


def held_layout(layout: Layout, planes: list[Plane] | None) -> Layout:
    """The layout of only `planes`, which keeps every axis."""
    shape = list(layout.shape)
    for axis, indices in zip(layout.others, np.transpose(planes or []), strict=False):
        shape[axis] = int(np.ptp(indices)) + 1
    return Layout(tuple(shape), layout.axes)


def fill(run: Run, names: Sequence[str], samples: int, level: float, viewed: list[Plane]) -> Work:
    """Compute the run's planes into arrays that start as NaN, those in `viewed` first.

    The caller may change `viewed` meanwhile. Yields progress, `Ready` once, and then each
    viewed plane that is done.
    """
    posterior, corner = run.result.posterior, corner_of(run)
    layout = held_layout(posterior.layout, run.planes)
    arrays = layout.blank_maps(names, samples)
    pending = dict.fromkeys(run.planes or posterior.layout.planes())
    total = len(pending) * len(posterior.tiles)
    opening = [plane for plane in viewed if plane in pending] or [corner]

    def order() -> Iterator[Plane]:
        while pending:
            plane = next((p for p in (*opening, *viewed) if p in pending), next(iter(pending)))
            del pending[plane]
            yield plane

    def held(plane: Plane) -> Plane:
        return tuple(np.subtract(plane, corner).astype(int).tolist())

    # Keeping the posterior of what is on show makes a change of level instant.
    keep = True if run.planes else None
    tiles = posterior.maps(names, level, order(), samples=samples, keep=keep)
    for done, (plane, tile, maps) in enumerate(tiles, 1):
        posterior.store(arrays, held(plane), tile, maps)
        yield done / total
        if done == len(opening) * len(posterior.tiles):
            yield Ready(
                arrays, {name: layout.planar(arrays[name])[held(opening[0])] for name in names}
            )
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


def shown_result(run: Run) -> Result:
    """The part of the run that its layers show, for saving."""
    if run.planes is None:
        return run.result
    layout = run.result.layout
    held = held_layout(layout, run.planes)
    pixels = np.ma.stack([layout.read(run.result.image.pixels, plane) for plane in run.planes])
    pixels = np.moveaxis(pixels.reshape(*held.stack_shape, *held.plane_shape), (-2, -1), held.yx)
    return Result(replace(run.result.image, pixels=pixels), run.result.posterior.engine, run.level)
