"""Overlapping one stage of a pipeline with the next."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def ahead[T](items: Iterable[T]) -> Iterator[T]:
    """The same items, none of which may be None, each made in a thread while the last is used."""
    source = iter(items)
    with ThreadPoolExecutor(1, "napari-prl") as thread:
        coming = thread.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield item
