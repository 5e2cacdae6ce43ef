"""Test data and tables that the benchmarks share."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from skimage.measure import block_reduce

from napari_prl import read_images
from napari_prl.specimens import specimen

Plane = NDArray[np.float64]
_TEST_SEED = 3  # training uses 1 and validation 2


def read(path: Path) -> Plane:
    return np.asarray(read_images(path)[0].pixels, float)


def real_pairs(folder: Path, pattern: str = "*") -> Iterator[tuple[str, Plane, Plane]]:
    for path in sorted((folder / "noisy").glob(pattern)):
        yield path.name, read(path), read(folder / "clean" / path.name)


def fitted(noisy: Plane, reference: Plane) -> Plane:
    """The reference at the noisy frame's gain and offset, by least squares on 8 x 8 means."""
    blocks = (block_reduce(plane, 8, np.mean).ravel() for plane in (reference, noisy))
    return np.polyval(np.polyfit(*blocks, 1), reference)


def simulated(count: int, photons: float, side: int = 256) -> Iterator[tuple[Plane, Plane]]:
    """Counts and truth of unseen specimens, whose brightest parts have `photons`."""
    for index in range(count):
        rng = np.random.default_rng([_TEST_SEED, index])
        truth = photons * (0.05 + specimen(rng, side).astype(float))
        yield rng.poisson(truth).astype(float), truth


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of several calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:]))


def show(title: str, table: Any, digits: int = 2) -> None:
    print(f"\n{title}\n{pd.DataFrame(table).round(digits).to_string()}", flush=True)
