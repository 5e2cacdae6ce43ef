"""From a posterior to files: atomic, streamed, and with their provenance."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_prl import __version__
from napari_prl.files import atomic
from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior, TileMaps
from napari_prl.inference.patch import Map
from napari_prl.inference.tiles import Box
from napari_prl.io.image import Image
from napari_prl.io.ome_layout import OmeLayout
from napari_prl.model.library import default_model
from napari_prl.model.neighbours import WINDOW_REACH

if TYPE_CHECKING:
    from napari_prl.io.write_zarr import ZarrMaps

Targets = Mapping[Path, Sequence[str]]  # each file, and the maps that go into it
_HASHED_BYTES = 2**26


def _fingerprint(paths: Iterable[Path]) -> str:
    """Tells a changed input from its earlier self: by content or, if it is large, by its dates."""
    stats = {f: f.stat() for path in paths for f in sorted([path, *path.rglob("*")]) if f.is_file()}
    return _digest(tuple((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()))


@lru_cache(1)  # for the next series of the same file
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    small, digest = sum(size for _, size, _ in files) <= _HASHED_BYTES, hashlib.sha256()
    for file, size, date in files:
        digest.update(file.read_bytes() if small else b"%d %d," % (size, date))
    return f"sha256:{digest.hexdigest()[:16]}"


def provenance(
    posterior: ImagePosterior, level: float, image: Image | None = None
) -> dict[str, str]:
    """What a result records of how it was made."""
    model, context = posterior.engine.model, posterior.plan.context_name
    record = {
        "model": model.name,
        "weights": model.digest,
        "level": str(level),
        "context": "none" if context is None else str(context),
        "version": __version__,
    }
    if image is not None and image.files:
        record |= {"source": image.files[0].name, "source_id": _fingerprint(image.files)}
    return record


def methods_text(posterior: ImagePosterior, level: float) -> str:
    """The provenance, as a sentence for a paper."""
    model, axis, how = posterior.engine.model, posterior.plan.context, "plane by plane"
    if axis is not None:
        planes = {"T": "frames", "Z": "slices"}.get(posterior.layout.axes[axis], "planes")
        how = f"using up to {WINDOW_REACH} neighbouring {planes} on each side as context,"
    tuned = any(stage.get("stage") == "fine-tuning" for stage in model.provenance)
    # Fine-tuning that gains nothing hands the shipped weights back under the user's name.
    name = "default" if model.digest == default_model().digest else model.name
    return (
        f"Images were denoised {how} with napari-prl {__version__}, which builds on "
        f"Probabilistic Residual Learning (Zhang and Jin, 2019), using the {'fine-tuned ' * tuned}"
        f"model '{name}' (weights {model.digest}). Values are posterior means with "
        f"{100 * level:g}% credible intervals, which describe the uncertainty due to noise and "
        "allow for correlated errors between pixels."
    )


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path of no known format, or one that would replace or alter an input."""
    if path.suffix.lower() not in (".tif", ".tiff", ".zarr"):
        raise ValueError(f"Cannot tell a format from {path}; end it in .ome.tif or .ome.zarr.")
    target = path.resolve()
    for source in (source.resolve() for source in inputs):
        nested = source in target.parents or target in source.parents
        if nested or (target.exists() and source.exists() and os.path.samefile(target, source)):
            raise FileExistsError(
                f"Writing {path} would change the input {source}. Choose another name."
            )


@contextmanager
def _writers(
    image: Image, posterior: ImagePosterior, targets: Targets, record: Mapping[str, str]
) -> Iterator[list[Any]]:
    """Writers to hidden drafts, which take their final names only once all are complete."""
    layout = OmeLayout.of(image)
    with ExitStack() as drafts, ExitStack() as opened:
        writers: list[Any] = []
        for path, maps in targets.items():
            draft = drafts.enter_context(atomic(path))
            if path.suffix.lower() == ".zarr":
                from napari_prl.io.write_zarr import ZarrMaps

                writers.append(ZarrMaps(draft, layout, maps, record, posterior.tiles[0].shape))
            else:
                from napari_prl.io.write_tiff import TiffMaps

                writers.append(TiffMaps(draft, layout, maps, record))
            opened.enter_context(closing(writers[-1]))
        yield writers


def write_tiles(
    image: Image,
    posterior: ImagePosterior,
    tiles: Iterable[TileMaps],
    targets: Targets,
    record: Mapping[str, str],
) -> Iterator[int]:
    """Write tiles as they come, yielding each one's number of pixels."""
    with _writers(image, posterior, targets, record) as writers:
        for plane, tile, maps in tiles:
            for writer in writers:
                writer.write(plane, tile.slices, maps)
            yield tile.area


def _write_block(
    names: Sequence[str], plane: Plane, tile: Box, writers: "list[ZarrMaps]", *blocks: Map
) -> int:
    maps = {name: block.reshape(tile.shape) for name, block in zip(names, blocks, strict=True)}
    for writer in writers:
        writer.write(plane, tile.slices, maps)
    return tile.area


def write_in_parallel(
    image: Image,
    posterior: ImagePosterior,
    level: float,
    targets: Targets,
    record: Mapping[str, str],
    client: Any = None,
) -> Iterator[int]:
    """As `write_tiles`, to OME-Zarr only, with dask's workers computing and writing."""
    import dask
    import dask.array as da

    from napari_prl.inference.lazy import lazy_maps

    names = list(itertools.chain(*targets.values()))
    maps = lazy_maps(posterior, names, level).values()
    blocks = [da.moveaxis(m, posterior.layout.yx, (-2, -1)).to_delayed(False).ravel() for m in maps]
    places = itertools.product(posterior.layout.planes(), posterior.tiles)
    with _writers(image, posterior, targets, record) as writers:
        shared = dask.delayed(writers, traverse=False)
        tasks = [
            dask.delayed(partial(_write_block, names, plane, tile))(shared, *parts)
            for (plane, tile), *parts in zip(places, *blocks, strict=True)
        ]
        if client is None:
            yield sum(dask.compute(*tasks))
            return
        from distributed import as_completed

        futures = client.compute(tasks)
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            client.cancel(futures)
