"""A TIFF's pixels, read when they are indexed, and the checks that they are all there."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_prl.io.frames import Frames
from napari_prl.io.image import check_claim

INCOMPLETE = "it is truncated, or a file of its set is missing or renamed"
# Fiji scales an image that holds infinity to black, so a result stores it as this one NaN.
UNBOUNDED_BITS = 0x7FC01DAF
_WHOLE_BYTES = 2**25  # a page up to this size is decoded whole


def require_whole(file: Any) -> None:
    """tifffile only logs a chain of pages that breaks off, and carries on with fewer."""
    place, tiff = file.pages.next_page_offset, file.tiff
    pointer = b""
    if place is not None:
        file.filehandle.seek(place)
        pointer = file.filehandle.read(tiff.offsetsize)
    if len(pointer) < tiff.offsetsize or struct.unpack(tiff.offsetformat, pointer)[0]:
        raise ValueError(f"{INCOMPLETE} (its pages break off after {len(file.pages)})")


def _require_page(page: Any) -> None:
    ends = np.add(page.dataoffsets, page.databytecounts)
    if not 0 < max(ends, default=0) <= page.parent.filehandle.size:
        raise ValueError(f"{INCOMPLETE} (its last page is incomplete)")


def of_pages(pages: Sequence[Any], lengths: Sequence[int], axes: str) -> Frames:
    """Pages along axes of these `lengths`. Planes that have no page, or None, are NaN."""
    present = [page for page in pages if page is not None]
    first, shape = present[0].keyframe, (*lengths, *present[0].keyframe.shape)
    check_claim(shape, axes, first.nbytes)
    _require_page(present[-1])
    whole = len(present) >= math.prod(lengths)
    dtype = first.dtype if whole else np.result_type(first.dtype, np.float32)

    def decoded(index: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
        number = int(np.ravel_multi_index(index, lengths)) if lengths else 0
        if number >= len(pages) or pages[number] is None:
            return np.full(first.shape, np.nan, dtype)[key]
        handle = pages[number].parent.filehandle
        with ExitStack() as opened:
            if handle.closed:  # another file of the set
                handle.open()
                opened.callback(handle.close)
            return pages[number].asarray().reshape(first.shape)[key].astype(dtype, copy=False)

    return Frames(shape, dtype, len(lengths), decoded)


def of_series(file: Any, series: Any, stack: ExitStack) -> Any:
    """A series that has all its pages."""
    shape, dtype, page = series.shape, series.dtype, series.keyframe
    if (offset := series.dataoffset) is not None:
        check_claim(shape, series.axes, 0)
        holder = series.pages[0].parent.filehandle
        if offset + series.nbytes > holder.size:
            raise ValueError(
                f"it is truncated: it has {holder.size:,} of {offset + series.nbytes:,} bytes"
            )

        def mapped(_: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
            # Mapped anew each time, so that pages already read do not pile up in memory.
            stored = np.memmap(holder.path, dtype.newbyteorder(file.byteorder), "r", offset, shape)
            return np.array(stored[key], dtype)

        return Frames(shape, dtype, 0, mapped)

    leading = len(shape) - len(page.shape)
    if page.nbytes <= _WHOLE_BYTES and shape[leading:] == page.shape and not series.transform:
        return of_pages(series.pages, shape[:leading], series.axes)
    import zarr

    check_claim(shape, series.axes, math.prod(page.chunks) * dtype.itemsize)
    _require_page(series.pages[-1])
    return zarr.open_array(stack.enter_context(series.aszarr(level=0)), mode="r")


def converted(pixels: Any, dtype: Any, convert: Callable[[NDArray[Any]], NDArray[Any]]) -> Frames:
    def read(_: tuple[int, ...], key: tuple[Any, ...]) -> NDArray[Any]:
        return convert(np.asarray(pixels[key])).astype(dtype, copy=False)

    return Frames(pixels.shape, np.dtype(dtype), 0, read)


def with_infinities(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(values.view(np.uint32) == UNBOUNDED_BITS, np.float32(np.inf), values)
