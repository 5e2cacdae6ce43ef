"""The posterior of a whole image, computed tile by tile as it is needed."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl.background import ahead
from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.engine import Engine
from napari_prl.inference.patch import Map, Patch
from napari_prl.inference.pixels.flaws import Flaws
from napari_prl.inference.pixels.prepared import Prepared
from napari_prl.inference.plan import ContextLike, Plan
from napari_prl.inference.sampling import draw_samples
from napari_prl.inference.windows import Window, Windows
from napari_prl.model.tiles import Box
from napari_prl.recent import Recent

KEPT_BYTES = 400 * 2**20  # holds the joint posterior of a 2,048 x 2,048 plane
KEPT_PIXELS = 2048**2
_FLAWS_BYTES = 2**27
_BATCH_PIXELS = 512**2
_PREPARING_REACH = 48  # pixels around it that decide whether one is padding or hot

Piece = tuple[Plane, Box, Patch]
_Step = tuple[Plane, Box, Patch | None]
TileMaps = tuple[Plane, Box, dict[str, Map]]


class ImagePosterior:
    """Runs `engine` over the planes of `source`, and keeps the latest tiles' posteriors."""

    def __init__(
        self, source: Any, layout: Layout, engine: Engine, context: ContextLike = "auto"
    ) -> None:
        self.source, self.layout, self.engine = source, layout, engine
        self.plan = plan = Plan.of(layout, engine.network, engine.tile, context)
        self.bounds, self.tiles = plan.bounds, plan.tiles
        # Small planes share a pass. All their windows have one shape, as each is one tile.
        in_a_pass = _BATCH_PIXELS * (8 if engine.spares_cpu else 1)
        self._at_once = max(1, in_a_pass // self.bounds.area) if len(self.tiles) == 1 else 1
        self._windows = Windows(source, plan, look_ahead=2 * self._at_once)
        self._kept = Recent[Patch](KEPT_BYTES, lambda patch: patch.channels.nbytes)
        self._flaws = Recent[Flaws](_FLAWS_BYTES, lambda flaws: flaws.nbytes)

    def __reduce__(self) -> tuple[type, tuple[Any, Layout, Engine, ContextLike]]:
        return ImagePosterior, (self.source, self.layout, self.engine, self.plan.context)

    def _cached(self, plane: Plane, tile: Box, joint: bool) -> Patch | None:
        patch = self._kept.get((plane, tile))
        return patch if patch is not None and patch.joint >= joint else None

    def is_ready(self, plane: Plane, box: Box) -> bool:
        """Whether measuring inside `box` needs no pass of the network."""
        return all(self._cached(plane, tile, True) for tile in self.plan.touching(box))

    def sweep(
        self,
        planes: Iterable[Plane] | None = None,
        box: Box | None = None,
        *,
        joint: bool = False,
        keep: bool | None = None,
    ) -> Iterator[Piece]:
        """Yield the tiles that touch `box`, of `planes` in their order or of all in the plan's.

        By default their posteriors are kept only if the whole image's would fit. A kept plane
        gets its loadings, which add a tenth to the pass and spare measuring a second one.
        """
        keep = self.layout.size <= KEPT_PIXELS if keep is None else keep
        joint = joint or (keep and self.bounds.area <= KEPT_PIXELS)
        steps = self.plan.steps(planes, self.tiles if box is None else self.plan.touching(box))
        batches = itertools.batched(self._read(steps, joint), self._at_once)
        if planes is None and self.engine.spares_cpu:  # it prepares while the device works
            ready = ahead(map(self._with_windows, batches))
        elif planes is None and not isinstance(self.source, np.ndarray):
            ready = map(self._with_windows, ahead(batches))
        else:
            ready = map(self._with_windows, batches)
        for batch, windows in ready:
            fresh = iter(self.engine.predict(self.plan, windows, joint) if windows else ())
            windows.clear()
            for plane, tile, kept in batch:
                patch = kept or next(fresh)
                if keep and not kept:
                    self._kept.put((plane, tile), Patch(patch.channels.cpu(), patch.floor))
                yield plane, tile, patch
        if planes is None:
            self._windows.release()

    def _with_windows(self, batch: Sequence[_Step]) -> tuple[Sequence[_Step], list[Window]]:
        return batch, [self._windows.get(plane, tile) for plane, tile, kept in batch if not kept]

    def _read(self, steps: Iterable[tuple[Plane, Box]], joint: bool) -> Iterator[_Step]:
        """Each tile with its kept posterior, or else with its pixels read."""
        for plane, tile in steps:
            if (kept := self._cached(plane, tile, joint)) is None:
                self._windows.read(plane, tile)
            yield plane, tile, kept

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

    def raw(self, plane: Plane, box: Box) -> NDArray[Any]:
        """The source's own pixels."""
        return self._windows.raw(plane, box)

    def prepared(self, plane: Plane, box: Box) -> Prepared:
        """The pixels of a box with padding, hot pixels and saturation found. No network runs."""
        around = box.grown(_PREPARING_REACH) & self.bounds
        top, left = (start - start % self.plan.multiple for start in around[:2])
        around = around._replace(top=top, left=left)
        return self._windows.prepared(plane, around).crop(*box.inside(around).slices)

    def flaws(self, plane: Plane, box: Box) -> Flaws:
        """What `prepared` finds, kept so that measuring again needs only the raw pixels."""
        found = self._flaws.get((plane, box))
        return found or self._flaws.put((plane, box), Flaws.of(self.prepared(plane, box)))

    def part(self, plane: Plane, box: Box) -> Patch:
        """As `crop`, for a box that starts as a tile may. No more than that box is computed."""
        if self.is_ready(plane, box) or box in self.tiles:
            return self.crop(plane, box)
        if (patch := self._kept.get((plane, box))) is None:
            (patch,) = self.engine.predict(self.plan, [self._windows.get(plane, box)], joint=True)
        return self._kept.put((plane, box), Patch(patch.channels.cpu(), patch.floor))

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
