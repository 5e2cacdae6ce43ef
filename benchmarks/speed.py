"""Our interfaces beside the peers, timed one after another in one run."""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tifffile
import torch
import typer
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import COMMAND, counts, seconds, show, watch
from napari_prl import load_model

SHAPES = [(256, 256), (512, 512), (733, 1021), (200, 64, 64), (2048, 2048), (4096, 4096)]
STACKS = [(200, 64, 64), (16, 384, 384)]


def _command_line(files: list[Path]) -> dict[str, float]:
    """A new process for each file, with its imports, and with four maps written."""
    runs = {
        file.stem: watch(*COMMAND, "denoise", file, "-o", file.parent / "out", "--device", "cpu")
        for file in files
    }
    peak = max(gigabytes for _, gigabytes in runs.values())
    return {**{name: took for name, (took, _) in runs.items()}, "peak GB": peak}


def _arithmetic_seconds() -> float:
    """What one pixel's operations would take at the machine's float32 matrix-product rate."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        load_model().network(torch.rand(1, 256, 256), False)
    operations, matrix = counter.get_total_flops() / 256**2, torch.rand(2048, 2048)
    products = (lambda: matrix @ matrix, lambda: matrix.numpy() @ matrix.numpy())
    rate = 2 * 2048**3 / min(map(seconds, products))
    print(
        f"{operations / 2:,.0f} multiply-adds a pixel; matrix products at {rate / 1e9:.0f} GFLOPS"
    )
    return operations / rate


def _saved(shapes: list[Any], folder: str) -> list[Path]:
    files = [Path(folder, " x ".join(map(str, shape)) + ".tif") for shape in shapes]
    for file, shape in zip(files, shapes, strict=True):
        tifffile.imwrite(file, counts(shape))
    return files


def _timed(name: str, python: object, files: list[Path], patience: float) -> dict[str, float]:
    report = files[0].with_name("report.json")
    command = (python, "-m", "benchmarks.contender", name, patience, report, *files)
    _, peak = watch(*command, cwd=str(report.parent))
    return {**json.loads(report.read_text()), "peak GB": peak}


def speed(
    peers: Annotated[
        Path | None, typer.Option(help="The Python of an environment with careamics and bm3d.")
    ] = None,
    patience: Annotated[
        float, typer.Option(help="Leave out longer calls, except run's and CAREamics'.")
    ] = 10,
) -> None:
    """Median seconds on the CPU, and their ratios to `run`'s. The widget needs a display."""
    with tempfile.TemporaryDirectory() as folder:
        files, stacks = _saved(SHAPES, folder), _saved(STACKS, folder)
        found = {"run": _timed("run", sys.executable, files, math.inf)}
        if peers:
            found["careamics"] = _timed("careamics", peers.absolute(), files, math.inf)
            found["bm3d"] = _timed("bm3d", peers.absolute(), files, patience)
        for name in ("widget", "widget_again", "paper"):
            found[name] = _timed(name, sys.executable, files, patience)
        found["command"] = _command_line(files)
        deep = {"run": _timed("run_with_context", sys.executable, stacks, math.inf)}
        if peers:
            deep["careamics"] = _timed("careamics_3d", peers.absolute(), stacks, math.inf)
    show("With context, beside a 3-D network: seconds", deep, 3)
    table = pd.DataFrame(found)
    show("Seconds, and the peak memory of each process", table, 3)
    times = table.drop("peak GB")
    show("Time over run's", times.div(times["run"], axis=0))
    pixels = [torch.Size(shape).numel() for shape in SHAPES]
    share = 100 * _arithmetic_seconds() / (times["run"] / pixels)
    show("run's share of the matrix-product rate, %", share, 0)


if __name__ == "__main__":
    typer.run(speed)
