"""Test data and tables that the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import block_reduce

from napari_prl import read_images
from napari_prl.learn.scores import coverage
from napari_prl.simulate.specimens import specimen

Pixels = NDArray[np.float64]
COMMAND = (sys.executable, "-m", "napari_prl")
_FRAMES = {"fmd": 50, "w2s": 400}
_TEST_SEED = 3  # training uses 1 and validation 2


def read(path: Path) -> Pixels:
    return np.asarray(read_images(path)[0].pixels, float)


def real_pairs(folder: Path, pattern: str = "*") -> Iterator[tuple[str, Pixels, Pixels]]:
    for path in sorted((folder / "noisy").glob(pattern)):
        yield path.name, read(path), read(folder / "clean" / path.name)


def fitted(noisy: Pixels, reference: Pixels) -> Pixels:
    """The reference at the noisy frame's gain and offset, by least squares on 8 x 8 means."""
    blocks = (block_reduce(plane, 8, np.mean).ravel() for plane in (reference, noisy))
    return np.polyval(np.polyfit(*blocks, 1), reference)


def reference_variance(noisy: Pixels, reference: Pixels, folder: str) -> Pixels:
    """The noise that is left in a fitted reference, which is a mean of frames like `noisy`."""
    return ndimage.uniform_filter((noisy - reference) ** 2, 9).clip(0) / _FRAMES[folder]


def allowing(truth: Pixels, mean: Pixels, bounds: Sequence[Pixels], variance: Pixels) -> float:
    """Coverage of a reference that has noise of its own, by intervals with that variance added."""
    down, up = (np.hypot(bound - mean, 1.96 * np.sqrt(variance)) for bound in bounds)
    return 100 * coverage(truth, mean - down, mean + up)


def simulated(count: int, photons: float, side: int = 256) -> Iterator[tuple[Pixels, Pixels]]:
    """Counts and truth of unseen specimens, whose brightest parts have `photons`."""
    for index in range(count):
        rng = np.random.default_rng([_TEST_SEED, index])
        truth = photons * (0.05 + specimen(rng, side).astype(float))
        yield rng.poisson(truth).astype(float), truth


def counts(shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """Photon counts of any shape, for timing."""
    ((_, truth),), rng = simulated(1, 20, 512), np.random.default_rng(0)
    rows = (truth[row % 512].take(range(shape[-1]), mode="wrap") for row in range(512))
    band, total = np.array(list(rows)), int(np.prod(shape[:-1]))
    bands = [rng.poisson(band).astype(np.uint16) for _ in range(0, total, 512)]
    return np.concatenate(bands)[:total].reshape(shape)


# A child's peak memory starts from its parent's, so a small go-between starts it.
_WATCHER = """
import pathlib, resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
pathlib.Path(sys.argv[1]).write_text(f"{time.perf_counter() - began} {peak}")
"""


def watch(*command: object, cwd: str | None = None) -> tuple[float, float]:
    """Run a command, on Linux or macOS. Returns its seconds and its peak memory in GB."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.NamedTemporaryFile("r") as report:
        words = [sys.executable, "-c", _WATCHER, report.name, *map(str, command)]
        done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        took, peak = map(float, report.read().split())
    return took, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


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
