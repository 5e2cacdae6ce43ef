"""Time and memory as the job grows."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import tifffile
import typer
from scipy import ndimage

from benchmarks.common import COMMAND, counts, seconds, show, watch
from napari_prl import run
from napari_prl.inference.engine import Engine
from napari_prl.measure.evidence import sample_places
from napari_prl.results.batch import FileBatch

_IN_MEMORY = "import napari_prl, sys, tifffile; napari_prl.run(tifffile.imread(sys.argv[1])).maps()"
_TIMED_COMMAND = """
import sys, time
from napari_prl import cli
from napari_prl.model.calibrated import CalibratedPRL

forward, report, inside = CalibratedPRL.forward, sys.argv.pop(1), []

def timed(*arguments):
    began = time.perf_counter()
    posterior = forward(*arguments)
    inside.append(time.perf_counter() - began)
    return posterior

CalibratedPRL.forward = timed
try:
    cli.main()
finally:
    open(report, "w").write(str(sum(inside)))
"""


def _command(folder: Path, pixels: int, *options: str) -> dict[str, float]:
    """`napari-prl denoise` on a folder, with its start, beside the time inside the network."""
    report = folder / "seconds.txt"
    words = ("denoise", folder, "-o", folder / "out", "--device", "cpu", *options)
    took, peak = watch(sys.executable, "-c", _TIMED_COMMAND, report, *words)
    over = took / float(report.read_text())
    return {
        "s": took,
        "s a megapixel": took / pixels * 1e6,
        "over the network": over,
        "peak GB": peak,
    }


def files(folder: Path) -> None:
    for number, image in enumerate(images := counts((100, 512, 512))):
        tifffile.imwrite(folder / f"{number}.tif", image)
    show("100 files of 512 x 512", pd.Series(_command(folder, images.size)))


def movies(folder: Path, lengths: list[int]) -> None:
    rows = {}
    for frames in lengths:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            tifffile.imwrite(
                Path(name, "a.tif"),
                counts((frames, 512, 512)).astype("f4"),
                imagej=True,
                metadata={"axes": "TYX"},
            )
            rows[frames] = _command(Path(name), frames * 512**2)
        show("Movies of 512 x 512 with context, from a file to four", pd.DataFrame(rows).T)


def planes(folder: Path, side: int = 8192) -> None:
    tifffile.imwrite(file := folder / "a.tif", counts((side, side)), tile=(512, 512))
    rows = {
        f"{side}, to Zarr": watch(
            *COMMAND, "denoise", file, "-o", folder / "out", "--format", "zarr"
        )
    }
    tifffile.imwrite(file, counts((4096, 4096)))
    rows["run() on 4096"] = watch(sys.executable, "-c", _IN_MEMORY, file)
    show("Large planes", pd.DataFrame(rows, ["s", "peak GB"]).T)


def context(_: Path) -> None:
    movie = counts((30, 512, 512))
    times = [
        [seconds(lambda c=c: run(movie, context=c), 1) / 30 for c in (None, "auto")]
        for _ in range(3)
    ]
    table = pd.DataFrame(times, columns=["alone", "with context"])
    show(
        "Seconds a plane through run", table.assign(ratio=table["with context"] / table["alone"]), 3
    )


def traces(_: Path) -> None:
    movie, labels = counts((1000, 512, 512)), np.zeros((16, 32, 16, 32), int)
    labels[:, :15, :, :15] = np.arange(1, 257).reshape(16, 1, 16, 1)
    labels = np.where(labels > 200, 0, labels).reshape(512, 512)
    began = time.perf_counter()
    for frame in movie:
        ndimage.mean(frame, labels, range(1, 201))
    times = {"scipy.ndimage.mean": time.perf_counter() - began}
    posterior, began = run(movie).posterior, time.perf_counter()
    for (index,), _ in sample_places(posterior, (0,)):  # each with the next, for their difference
        list(posterior.sweep([(index,), (index + 1,)], joint=True))
    times["the sample through the network"], began = (
        time.perf_counter() - began,
        time.perf_counter(),
    )
    run(movie).regions(labels, along=0)
    times["run and regions"] = time.perf_counter() - began
    show("Seconds for 200 regions in 1,000 frames of 512 x 512", pd.Series(times))


def planning(folder: Path) -> None:
    times, image = {}, counts((16, 16))
    for count in (1000, 10_000):
        (inputs := folder / str(count)).mkdir()
        for number in range(count):
            tifffile.imwrite(inputs / f"{number}.tif", image)
        began = time.perf_counter()
        FileBatch([inputs], folder / "out", Engine(), overwrite=True)
        times[count] = time.perf_counter() - began
    show("Seconds to plan a batch of so many files, with --overwrite", pd.Series(times))


def scale(
    only: Annotated[list[str] | None, typer.Option(help="The names of some parts.")] = None,
    frames: Annotated[list[int] | None, typer.Option(help="The lengths of the movies.")] = None,
) -> None:
    """A movie of 2,000 frames is 2.1 GB in float32, and needs 11 GB of temporary disk space."""
    parts: dict[str, Callable[[Path], None]] = {
        f.__name__: f for f in (context, traces, planning, files, planes)
    }
    parts["movies"] = lambda folder: movies(folder, frames or [200, 2000])
    for name in only or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    typer.run(scale)
