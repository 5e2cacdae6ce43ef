"""The same maps as dask arrays, with a task for each tile."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from napari_prl.inference.axes import Plane
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.inference.pixels.prepared import Prepared
from napari_prl.inference.pixels.survey import Limits, Survey, as_float, combine, survey
from napari_prl.inference.plan import WHOLE_READ_PIXELS, Plan
from napari_prl.inference.sampling import draw_samples
from napari_prl.inference.windows import assemble
from napari_prl.model.tiles import Box


def _survey(tile: Box, block: NDArray[Any]) -> Survey:
    return survey(block.reshape(tile.shape), tile)


def _prepare(box: Box, tiles: list[Box], limits: Limits, *blocks: NDArray[Any]) -> Prepared:
    """From the blocks of the `tiles` that touch `box`."""
    pixels = np.empty(box.shape)
    for tile, block in zip(tiles, blocks, strict=True):
        part = block.reshape(tile.shape)[(tile & box).inside(tile).slices]
        pixels[(tile & box).inside(box).slices] = as_float(part)
    return Prepared.of(pixels, box, limits)


def _denoise(
    request: tuple[Sequence[str], float, int, int],
    plane: Plane,
    tile: Box,
    plan: Plan,
    engine: Engine,
    *prepared: Prepared,
) -> Map:
    names, level, samples, seed = request
    by_plane = dict(zip(plan.window(plane).values(), prepared, strict=True))
    (patch,) = engine.predict(plan, [assemble(plan, plane, tile, by_plane)], joint=samples > 0)
    maps = list(patch.maps(names, level).values())
    if samples:
        maps.extend(draw_samples(patch, tile, samples, (seed, *plane)))
    return np.stack(maps).reshape(len(maps), *[1] * len(plane), *tile.shape)


def _tiled(image: ImagePosterior) -> da.Array:
    """The source with Y and X last, and a block for each tile."""
    layout, source, step = image.layout, image.source, image.tiles[0].shape
    if not isinstance(source, da.Array):
        chunks = [{"Y": step[0], "X": step[1]}.get(letter, 1) for letter in layout.axes]
        meta = np.empty((0,) * len(chunks), source.dtype)
        source = da.from_array(source, chunks, name=False, meta=meta, fancy=False)
    return da.moveaxis(source, layout.yx, (-2, -1)).rechunk((*[1] * len(layout.others), *step))


def lazy_maps(
    image: ImagePosterior, names: Sequence[str], level: float, *, samples: int = 0, seed: int = 0
) -> dict[str, da.Array]:
    """Lazy maps, and "samples" if any are asked for, that share one pass of the network."""
    plan, blocks, request = image.plan, _tiled(image), (tuple(names), level, samples, seed)
    # No tile can start until its whole plane is surveyed, so a file's large plane is read twice
    # instead of being held in memory meanwhile.
    surveyed = _tiled(image) if plan.bounds.area > WHOLE_READ_PIXELS else blocks
    # As keys of their own, these reach each worker once.
    shared = [
        dask.delayed(thing, name=f"{type(thing).__name__}-{uuid4().hex}", traverse=False)
        for thing in (plan, image.engine)
    ]
    token = tokenize(blocks, [thing.key for thing in shared], request)
    name = f"denoise-{token}"

    place = dict(zip(plan.tiles, np.ndindex(blocks.numblocks[-2:]), strict=True))
    near = {tile: plan.touching(plan.box(tile)) for tile in place}
    tasks: dict[Any, Any] = {}
    for plane in plan.planes():
        limits, window = (f"limits-{token}", *plane, 0), plan.window(plane).values()
        surveys = [(f"survey-{token}", *plane, *place[tile]) for tile in plan.tiles]
        tasks[limits] = (partial(combine, shape=plan.bounds.shape), surveys)
        for tile, surveying in zip(plan.tiles, surveys, strict=True):
            index = (*plane, *place[tile])
            tasks[surveying] = (partial(_survey, tile), (surveyed.name, *index))
            around = [(blocks.name, *plane, *place[other]) for other in near[tile]]
            preparing = partial(_prepare, plan.box(tile), near[tile])
            tasks[f"prepare-{token}", *index] = (preparing, limits, *around)
            prepared = [(f"prepare-{token}", *other, *place[tile]) for other in window]
            denoising = partial(_denoise, request, plane, tile)
            tasks[name, 0, *index] = (denoising, *(thing.key for thing in shared), *prepared)

    graph = HighLevelGraph.from_collections(name, tasks, [blocks, surveyed, *shared])
    stacked = da.Array(graph, name, ((len(names) + samples,), *blocks.chunks), np.float32)
    stacked = da.moveaxis(stacked, (-2, -1), [axis + 1 for axis in image.layout.yx])
    maps = {name: stacked[index] for index, name in enumerate(names)}
    return maps | ({"samples": stacked[len(names) :]} if samples else {})
