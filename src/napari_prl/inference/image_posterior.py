"""The posterior of a whole image, computed tile by tile as it is needed."""

import functools
import itertools
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray

from napari_prl.background import ahead
from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.engine import Engine, Window
from napari_prl.inference.patch import Map, Patch
from napari_prl.inference.sampling import draw_samples
from napari_prl.inference.survey import Limits, combine, survey
from napari_prl.inference.tiles import Box, split

KEPT_BYTES = 400 * 2**20  # holds the joint posterior of a 2,048 x 2,048 plane
KEPT_PIXELS = 2048**2
_BATCH_PIXELS = 512**2
READ_PIXELS = 4096**2  # a larger plane is read in bands

Piece = tuple[Plane, Box, Patch]
TileMaps = tuple[Plane, Box, dict[str, Map]]


class ImagePosterior:
    """Runs `engine` over the planes of `source`, and keeps the latest tiles' posteriors."""

    def __init__(self, source: Any, layout: Layout, engine: Engine) -> None:
        self.source, self.layout, self.engine = source, layout, engine
        self.bounds = Box(0, 0, *layout.plane_shape)
        self.tiles = split(self.bounds, engine.tile, engine.network.multiple)
        self._limits: dict[Plane, Limits] = {}
        self._kept = LRUCache[tuple[Plane, Box], Patch](KEPT_BYTES, _size_of)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Any, Layout, Engine]]:
        return ImagePosterior, (self.source, self.layout, self.engine)

    @property
    def tile_count(self) -> int:
        return len(self.tiles) * math.prod(self.layout.stack_shape)

    def _cached(self, plane: Plane, tile: Box, joint: bool) -> Patch | None:
        with self._lock:
            patch = self._kept.get((plane, tile))
        return patch if patch is not None and patch.joint >= joint else None

    def is_ready(self, plane: Plane, box: Box) -> bool:
        """Whether measuring inside `box` needs no pass of the network."""
        return all(self._cached(plane, tile, True) for tile in self.touching(box))

    def touching(self, box: Box) -> list[Box]:
        return [tile for tile in self.tiles if (tile & box).area]

    def _read(
        self, plane: Plane, whole: NDArray[Any] | None, boxes: Iterable[Box]
    ) -> Iterator[NDArray[Any]]:
        """The pixels of each box, with one read for each row of them."""
        for _, group in itertools.groupby(boxes, lambda box: box.top):
            row = list(group)
            band = functools.reduce(Box.__or__, row)
            if whole is None:
                pixels = self.layout.read(self.source, plane, *band.slices)
            else:
                pixels = whole[band.slices]
            yield from (pixels[box.inside(band).slices] for box in row)

    def _windows(self, plane: Plane, tiles: Sequence[Box]) -> Iterator[Window]:
        """Read tiles of a plane, with their context."""
        small = self.bounds.area <= READ_PIXELS
        whole = self.layout.read(self.source, plane) if small else None
        if plane not in self._limits:
            surveys = map(survey, self._read(plane, whole, self.tiles), self.tiles)
            self._limits[plane] = combine(surveys, self.bounds.shape)
        boxes = [tile.grown(self.engine.network.margin) & self.bounds for tile in tiles]
        for pixels, box, tile in zip(self._read(plane, whole, boxes), boxes, tiles, strict=True):
            yield Window(pixels, box, tile, self._limits[plane])

    def sweep(
        self,
        planes: Iterable[Plane] | None = None,
        box: Box | None = None,
        *,
        joint: bool = False,
        keep: bool | None = None,
    ) -> Iterator[Piece]:
        """Yield the tiles that touch `box`, plane after plane.

        By default their posteriors are kept only if the whole image's would fit. A kept plane
        gets its loadings, which add a twentieth to the pass and spare measuring a second one.
        """
        keep = self.layout.size <= KEPT_PIXELS if keep is None else keep
        joint = joint or (keep and self.bounds.area <= KEPT_PIXELS)
        tiles = self.tiles if box is None else self.touching(box)
        # Small planes share a pass. All their windows have one shape, as each is one tile.
        at_once = max(1, _BATCH_PIXELS // self.bounds.area) if len(self.tiles) == 1 else 1
        work = self._work(self.layout.planes() if planes is None else planes, tiles, joint)
        batches = iter(lambda: list(itertools.islice(work, at_once)), [])
        if planes is None and not isinstance(self.source, np.ndarray):
            batches = ahead(batches)
        for batch in batches:
            windows = [item for _, _, item in batch if isinstance(item, Window)]
            fresh = iter(self.engine.predict(windows, joint) if windows else ())
            for plane, tile, item in batch:
                patch = item if isinstance(item, Patch) else next(fresh)
                if keep and patch is not item and _size_of(patch) <= KEPT_BYTES:
                    with self._lock:
                        self._kept[plane, tile] = Patch(patch.channels.cpu(), patch.floor)
                yield plane, tile, patch

    def _work(
        self, planes: Iterable[Plane], tiles: list[Box], joint: bool
    ) -> Iterator[tuple[Plane, Box, Patch | Window]]:
        """Each tile's kept posterior, or else its pixels."""
        for plane in planes:
            kept = {tile: self._cached(plane, tile, joint) for tile in tiles}
            windows = self._windows(plane, [tile for tile in tiles if kept[tile] is None])
            for tile in tiles:
                yield plane, tile, kept.pop(tile) or next(windows)

    def maps(
        self,
        names: Sequence[str],
        level: float,
        planes: Iterable[Plane] | None = None,
        *,
        samples: int = 0,
        seed: int = 0,
        keep: bool | None = None,
    ) -> Iterator[TileMaps]:
        """Yield each tile's maps. With `samples`, there is also "samples", (samples, H, W)."""
        for plane, tile, patch in self.sweep(planes, joint=samples > 0, keep=keep):
            maps = patch.maps(names, level)
            if samples:
                maps["samples"] = draw_samples(patch, tile, samples, (seed, *plane))
            yield plane, tile, maps

    def store(self, arrays: dict[str, Map], plane: Plane, tile: Box, maps: dict[str, Map]) -> None:
        """Put one tile's maps into arrays of the image's shape."""
        where: Any = (..., *plane, *tile.slices)
        for name, values in maps.items():
            self.layout.planar(arrays[name])[where] = values

    def crop(self, plane: Plane, box: Box) -> Patch:
        """The joint posterior inside a box."""
        channels = None
        for _, tile, patch in self.sweep([plane], box, joint=True, keep=True):
            part = patch.channels[:, *(tile & box).inside(tile).slices].cpu()
            if tile & box == box:
                return Patch(part, patch.floor)
            if channels is None:
                channels = torch.empty(len(part), *box.shape)
            channels[:, *(tile & box).inside(box).slices] = part
        assert channels is not None
        return Patch(channels, patch.floor)

    def gather(self, plane: Plane, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Patch:
        """The joint posterior of scattered pixels, as a patch of one row."""
        channels = None
        for tile in self.tiles:
            within = (rows >= tile.top) & (rows < tile.bottom)
            within &= (columns >= tile.left) & (columns < tile.right)
            if within.any():
                patch = self.crop(plane, tile)
                if channels is None:
                    channels = np.empty((len(patch.channels), 1, len(rows)), np.float32)
                place = (rows[within] - tile.top, columns[within] - tile.left)
                channels[:, 0, within] = patch.channels.numpy()[:, *place]
        return Patch(torch.from_numpy(channels), patch.floor)


def _size_of(patch: Patch) -> int:
    return patch.channels.nbytes
