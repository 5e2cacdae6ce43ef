"""Kill `napari-prl denoise` at random moments, and see that nothing is lost. It forks."""

import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import torch
import typer

from benchmarks.common import show
from napari_prl import read_images
from napari_prl.cli import app

_FILES = 3
_PROCESSES = multiprocessing.get_context("forkserver")  # so that the imports are paid for once
_PROCESSES.set_forkserver_preload(
    ["benchmarks.common", "napari_prl.cli", "napari_prl.results.batch", "napari_prl.io.write_zarr"]
)

Contents = dict[str, bytes]


def _contents(path: Path) -> Contents:
    files = (file for file in [path, *path.rglob("*")] if file.is_file())
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def _command(source: Path, output: Path, format: str, overwrite: bool, last_step: int) -> None:
    """Dies at the `last_step`-th thing that it does in the output folder, unless that is 0."""
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    steps = iter(range(1, sys.maxsize))

    def count(event: str, arguments: tuple[object, ...]) -> None:
        touching = event == "open" or event.startswith(("os.", "shutil."))
        if touching and arguments and str(output) in str(arguments[0]) and next(steps) == last_step:
            os.kill(os.getpid(), 9)

    sys.addaudithook(count)
    options = ["--format", format, "--maps", "mean,upper", *["--overwrite"] * overwrite]
    app(["denoise", str(source), "-o", str(output), *options])


def _start(
    source: Path, output: Path, format: str, overwrite: bool, last_step: int = 0
) -> BaseProcess:
    process = _PROCESSES.Process(
        target=_command, args=(source, output, format, overwrite, last_step)
    )
    process.start()
    return process


def _results(output: Path) -> dict[str, Contents]:
    return {path.name: _contents(path) for path in output.glob("[!.]*")}


def trials(folder: Path, format: str, writers: int, count: int, timed: bool) -> Iterator[bool]:
    """Whether each trial killed a writer. Raises an AssertionError if anything was lost.

    Two writers have inputs of the same names and other pixels. Kills come at a random step of the
    writing or, if `timed`, as often at a random time.
    """
    rng, sources = np.random.default_rng([writers, len(format)]), [folder / "a", folder / "b"]
    for source, level in zip(sources, (5, 50), strict=True):
        source.mkdir()
        for number in range(_FILES):
            pixels = rng.poisson(level + number, (2, 48, 64)).astype("u2")
            tifffile.imwrite(
                source / f"{number}.tif", pixels, imagej=True, metadata={"axes": "TYX"}
            )
    inputs, whole, output = list(map(_contents, sources)), [], folder / "out"
    for source in sources:
        began = time.perf_counter()
        _start(source, output, format, True).join()
        whole.append(_results(output))
        seconds = time.perf_counter() - began
    assert np.mean(read_images(next(output.glob("0_mean*")))[0].pixels) > 45
    steps = _FILES * (30 if format == "tiff" else 100)

    for trial in range(count):
        if not (replacing := writers > 1 or trial % 4 > 1):
            shutil.rmtree(output)
        by_time = timed and trial % 2
        running = [
            _start(
                source,
                output,
                format,
                replacing,
                0 if by_time or n else int(rng.integers(1, steps)),
            )
            for n, source in enumerate(sources[:writers])
        ]
        if by_time:
            time.sleep(rng.uniform(0, seconds))
            running[0].kill()
        for process in running:
            process.join()
        assert all(process.exitcode == 0 for process in running[1:]), "the other writer failed"
        assert list(map(_contents, sources)) == inputs, "an input was changed"
        for name, found in _results(output).items():
            assert found in (one[name] for one in whole), f"{name} is not whole"
        (rerun := _start(sources[0], output, format, replacing)).join()
        assert rerun.exitcode == 0, "the rerun failed"
        assert _results(output) == whole[0], "the rerun did not finish the job"
        assert not list(output.glob(".*")), "the rerun left a hidden file"
        yield running[0].exitcode != 0


def kills(count: int = 100) -> None:
    """COUNT trials for each format and number of writers."""
    rows = {}
    for format in ("tiff", "zarr"):
        for writers in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                killed = Counter(trials(Path(folder), format, writers, count, timed=True))
            rows[format, writers] = {"killed": killed[True], "ended first": killed[False]}
    show("Trials in which nothing was lost, by format and writers", pd.DataFrame(rows).T)


if __name__ == "__main__":
    typer.run(kills)
