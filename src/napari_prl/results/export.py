"""From tiles of maps to files: streamed, atomic, and with their provenance."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_prl.files import atomic
from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import Map
from napari_prl.io.image import Image
from napari_prl.io.ome_layout import OmeLayout
from napari_prl.io.read import provenance_of
from napari_prl.io.sources import in_memory
from napari_prl.io.stamps import require_unchanged
from napari_prl.model.tiles import Box
from napari_prl.results.provenance import Record, made_alike, way_to_source
from napari_prl.results.targets import Target, check_replacing

if TYPE_CHECKING:
    from napari_prl.io.write_zarr import ZarrMaps


@dataclass
class Export:
    """One image's files, which take their names only once all are complete.

    With `resuming`, a file may be replaced by its equal, which another process has just written.
    """

    image: Image
    targets: Sequence[Target]
    record: Record
    tile: tuple[int, int]
    inputs: Collection[Path]
    overwrite: bool
    resuming: bool = False
    clipped: int = 0

    @property
    def notice(self) -> str:
        """What was lost to an integer type, if anything."""
        lost = f"{self.clipped:,} values did not fit the source's integer type"
        return f"{lost}, and were clipped to it (missing ones to 0)." * bool(self.clipped)

    def _writer(self, target: Target, draft: Path) -> Any:
        layout, record = OmeLayout.of(self.image), self.record | {"dtype": target.dtype}
        record |= way_to_source(self.image, target.path)
        equal = self.resuming and made_alike(provenance_of(target.path), record)
        check_replacing(target.path, self.inputs, self.overwrite or equal)
        if target.format == "zarr":
            from napari_prl.io.write_zarr import ZarrMaps

            return ZarrMaps(draft, layout, target.maps, record, self.tile)
        from napari_prl.io.write_tiff import TiffMaps

        return TiffMaps(draft, layout, target.maps, record, target.dtype, target.format == "imagej")

    @contextmanager
    def _writers(self) -> Iterator[list[Any]]:
        with ExitStack() as drafts, ExitStack() as opened:
            # In one order, so that two processes cannot each hold a file that the other waits for.
            writers = [
                opened.enter_context(
                    closing(self._writer(target, drafts.enter_context(atomic(target.path))))
                )
                for target in sorted(self.targets, key=lambda target: target.path)
            ]
            yield writers
            if not in_memory(self.image.pixels):
                require_unchanged(self.image.stamp, self.image.files)
            self.clipped = sum(writer.clipped for writer in writers)

    def write(self, tiles: Iterable[TileMaps]) -> Iterator[int]:
        """Write tiles as they come, yielding each one's number of pixels."""
        with self._writers() as writers:
            for plane, tile, maps in tiles:
                for writer in writers:
                    writer.write(plane, tile.slices, maps)
                yield tile.area

    def write_in_parallel(self, posterior: ImagePosterior, client: Any = None) -> Iterator[int]:
        """As `write`, to OME-Zarr only, with dask's workers computing and writing."""
        import dask
        import dask.array as da

        from napari_prl.inference.lazy import lazy_maps

        names = [name for target in self.targets for name in target.maps]
        maps, yx = lazy_maps(posterior, names, float(self.record["level"])), posterior.layout.yx
        blocks = [da.moveaxis(m, yx, (-2, -1)).to_delayed(False).ravel() for m in maps.values()]
        places = itertools.product(posterior.layout.planes(), posterior.tiles)
        with self._writers() as writers:
            shared = dask.delayed(writers, traverse=False)
            tasks = [
                dask.delayed(partial(_write_block, names, plane, tile))(shared, *parts)
                for (plane, tile), *parts in zip(places, *blocks, strict=True)
            ]
            if client is None:
                yield sum(dask.compute(*tasks, callbacks=()))
                return
            from distributed import as_completed

            futures = client.compute(tasks)
            try:
                yield from (future.result() for future in as_completed(futures))
            finally:
                client.cancel(futures)


def _write_block(
    names: Sequence[str], plane: Plane, tile: Box, writers: "list[ZarrMaps]", *blocks: Map
) -> int:
    maps = {name: block.reshape(tile.shape) for name, block in zip(names, blocks, strict=True)}
    for writer in writers:
        writer.write(plane, tile.slices, maps)
    return tile.area
