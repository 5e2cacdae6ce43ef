"""Simulating in other processes, so that a GPU does not wait for one core."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from napari_prl.learn.loop import Batches
from napari_prl.model.generator import Batch
from napari_prl.model.neighbours import Neighbours

_FOREVER = 10**9


def in_workers(
    work: Callable[[int], Any], numbers: Sequence[int], workers: int, pin: bool = False
) -> Iterator[Any]:
    """`work` for each number, in order. On Linux, forked workers share the images and do it."""
    workers = min(workers, (os.cpu_count() or 1) - 1) if sys.platform == "linux" else 0
    loader = DataLoader(
        numbers,
        batch_size=None,
        collate_fn=work,
        num_workers=workers,
        pin_memory=pin,
        multiprocessing_context="fork" if workers else None,
    )
    return iter(loader)


class Replay:
    """Batches drawn from a store on the device, into which each step puts one of `fresh`.

    A patch is used about as often as `batch` holds batches of `fresh`, flipped at random. The
    store is not saved, so a resumed run does not end exactly as an unbroken one does.
    """

    def __init__(
        self, fresh: Batches, batch: int, kept: int, workers: int, device: torch.device
    ) -> None:
        self._fresh, self._batch, self._kept = fresh, batch, kept
        self._workers, self._device = workers, device
        self._stream: Iterator[Batch] | None = None
        self._store: list[Tensor] = []
        self._added = 0

    def __call__(self, rng: np.random.Generator) -> Batch:
        if self._stream is None:
            seed = int(rng.integers(2**62))
            self._stream = in_workers(
                lambda number: self._fresh(np.random.default_rng([seed, number])),
                range(_FOREVER),
                self._workers,
                pin=self._device.type == "cuda",
            )
        self._add(next(self._stream))
        chosen = torch.from_numpy(
            rng.integers(min(self._added, len(self._store[0])), size=self._batch)
        )
        chosen = chosen.to(self._device, non_blocking=True)
        flipped = [axis for axis in (-2, -1) if rng.random() < 0.5]
        noisy, clean, *neighbours = (part[chosen].flip(flipped) for part in self._store)
        return Batch(noisy, clean, Neighbours(*neighbours) if neighbours else None)

    def _add(self, batch: Batch) -> None:
        parts, count = (batch.noisy, batch.clean, *(batch.neighbours or ())), len(batch.noisy)
        if not self._store:
            length = max(1, self._kept // count) * count
            self._store = [p.new_empty(length, *p.shape[1:], device=self._device) for p in parts]
        first = self._added % len(self._store[0])
        for store, part in zip(self._store, parts, strict=True):
            store[first : first + count].copy_(part, non_blocking=True)
        self._added += count
