"""The same maps as dask arrays, with a task for each tile."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from napari_prl.inference.axes import Plane
from napari_prl.inference.engine import Engine, Window
from napari_prl.inference.image_posterior import READ_PIXELS, ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.inference.sampling import draw_samples
from napari_prl.inference.survey import Limits, Survey, as_float, combine, survey
from napari_prl.inference.tiles import Box


def _survey(tile: Box, block: NDArray[Any]) -> Survey:
    return survey(block.reshape(tile.shape), tile)


def _denoise(
    request: tuple[Sequence[str], float, int, int],
    plane: Plane,
    tile: Box,
    box: Box,
    neighbours: list[Box],
    engine: Engine,
    limits: Limits,
    *blocks: NDArray[Any],
) -> Map:
    names, level, samples, seed = request
    pixels = np.empty(box.shape)
    for other, block in zip(neighbours, blocks, strict=True):
        part = block.reshape(other.shape)[(other & box).inside(other).slices]
        pixels[(other & box).inside(box).slices] = as_float(part)
    (patch,) = engine.predict([Window(pixels, box, tile, limits)], joint=samples > 0)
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
    blocks, request = _tiled(image), (tuple(names), level, samples, seed)
    # No tile can start until its whole plane is surveyed, so a file's large plane is read twice
    # instead of being held in memory meanwhile.
    surveyed = _tiled(image) if image.bounds.area > READ_PIXELS else blocks
    # As a key of its own, the engine reaches each worker once.
    engine = dask.delayed(image.engine, traverse=False)
    token = tokenize(blocks, engine.key, request)
    name = f"denoise-{token}"

    place = dict(zip(image.tiles, np.ndindex(blocks.numblocks[-2:]), strict=True))
    boxes = {tile: tile.grown(image.engine.network.margin) & image.bounds for tile in place}
    near = {tile: image.touching(box) for tile, box in boxes.items()}
    tasks: dict[Any, Any] = {}
    for plane, tile in itertools.product(image.layout.planes(), image.tiles):
        limits, index = (f"limits-{token}", *plane, 0), (*plane, *place[tile])
        if limits not in tasks:
            tasks[limits] = (partial(combine, shape=image.bounds.shape), [])
        tasks[f"survey-{token}", *index] = (partial(_survey, tile), (surveyed.name, *index))
        tasks[limits][1].append((f"survey-{token}", *index))
        work = partial(_denoise, request, plane, tile, boxes[tile], near[tile])
        around = [(blocks.name, *plane, *place[other]) for other in near[tile]]
        tasks[name, 0, *index] = (work, engine.key, limits, *around)

    graph = HighLevelGraph.from_collections(name, tasks, [blocks, surveyed, engine])
    stacked = da.Array(graph, name, ((len(names) + samples,), *blocks.chunks), np.float32)
    stacked = da.moveaxis(stacked, (-2, -1), [axis + 1 for axis in image.layout.yx])
    maps = {name: stacked[index] for index, name in enumerate(names)}
    return maps | ({"samples": stacked[len(names) :]} if samples else {})
