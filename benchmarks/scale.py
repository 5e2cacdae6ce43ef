"""Time and memory as the job grows, through the command line."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import torch
import typer

from benchmarks.common import COMMAND, counts, show, watch
from napari_prl import load_model
from napari_prl.inference.engine import Engine
from napari_prl.results.batch import Batch

_IN_MEMORY = "import napari_prl, sys, tifffile; napari_prl.run(tifffile.imread(sys.argv[1]))"


def growth(folder: Path, planes: int, side: int) -> None:
    jobs = {
        "20 planes of 1024, to TIFF": ((20, 1024, 1024), "tiff"),
        f"{planes} planes of 1024, to TIFF": ((planes, 1024, 1024), "tiff"),
        f"one plane of {side}, to Zarr": ((side, side), "zarr"),
    }
    rows, file = {}, folder / "image.tif"
    for name, (shape, format) in jobs.items():
        tifffile.imwrite(file, counts(shape), tile=(512, 512))
        with tempfile.TemporaryDirectory() as output:
            took, peak = watch(*COMMAND, "denoise", file, "-o", output, "--format", format)
        rows[name] = took, took / np.prod(shape) * 1e6, peak
    tifffile.imwrite(file, counts((4096, 4096)))
    took, peak = watch(sys.executable, "-c", _IN_MEMORY, file)
    rows["run() on one plane of 4096"] = took, took / 4096**2 * 1e6, peak
    show("Whole processes", pd.DataFrame(rows, ["s", "s a megapixel", "peak GB"]).T)


def many_files(folder: Path) -> None:
    images = counts((100, 512, 512))
    for number, image in enumerate(images):
        tifffile.imwrite(folder / f"{number}.tif", image)
    network, began = load_model().network, time.perf_counter()
    with torch.no_grad():
        for image in images:
            network(torch.from_numpy(image.astype(np.float32))[None], False)
    times = {"the network alone": time.perf_counter() - began}
    began = time.perf_counter()
    sum(Batch([folder], folder.with_name("batch"), Engine(device="cpu")).run())
    times["the batch"] = time.perf_counter() - began
    times["the command, with its start"], _ = watch(
        *COMMAND, "denoise", folder, "-o", folder.with_name("command"), "--device", "cpu"
    )
    table = pd.DataFrame({"s": times})
    show("100 files of 512 x 512", table.assign(ratio=table["s"] / table["s"].iloc[0]))


def scale(planes: int = 200, side: int = 16_384) -> None:
    """Needs about 5 GB of temporary disk space."""
    with tempfile.TemporaryDirectory() as name:
        (images := Path(name, "images")).mkdir()
        many_files(images)
        growth(Path(name), planes, side)


if __name__ == "__main__":
    typer.run(scale)
