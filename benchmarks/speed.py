"""Our interfaces beside the peers, timed one after another in one run."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import pandas as pd
import tifffile
import torch
import typer
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import COMMAND, counts, seconds, show, watch
from napari_prl import load_model

SHAPES = [(256, 256), (512, 512), (733, 1021), (500, 64, 64), (2048, 2048)]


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


def speed(
    peers: Annotated[
        Path | None, typer.Option(help="The Python of an environment with careamics and bm3d.")
    ] = None,
    patience: Annotated[float, typer.Option(help="Leave out calls longer than this.")] = 20,
) -> None:
    """Median seconds on the CPU, and their ratios to `run`'s. The widget needs a display."""
    contenders = {name: [sys.executable] for name in ("run", "widget", "widget_again", "paper")}
    if peers:
        contenders |= {name: [str(peers.absolute())] for name in ("careamics", "bm3d")}
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, " x ".join(map(str, shape)) + ".tif") for shape in SHAPES]
        for file, shape in zip(files, SHAPES, strict=True):
            tifffile.imwrite(file, counts(shape))
        found, report = {"command": _command_line(files)}, Path(name, "report.json")
        for contender, python in contenders.items():
            command = (
                *python,
                "-m",
                "benchmarks.contender",
                contender,
                patience,
                report,
            )
            _, peak = watch(*command, *files, cwd=name)
            found[contender] = {**json.loads(report.read_text()), "peak GB": peak}
    table = pd.DataFrame(found)
    show("Seconds, and the peak memory of each process", table, 3)
    times = table.drop("peak GB")
    show("Time over run's", times.div(times["run"], axis=0))
    pixels = [torch.Size(shape).numel() for shape in SHAPES]
    share = 100 * _arithmetic_seconds() / (times["run"] / pixels)
    show("run's share of the matrix-product rate, %", share, 0)


if __name__ == "__main__":
    typer.run(speed)
