"""A GPU against the CPU: agreement, speed, fine-tuning and running out of memory."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

from benchmarks.common import counts, seconds, show, simulated
from napari_prl import CheckWarning, Result, finetune, run

_SHAPES = [(512, 512), (4096, 4096), (2000, 64, 64), (60, 512, 512), (15, 1024, 1024)]


def _difference(one: Result, other: Result) -> float:
    """The largest difference of the mean or a bound, in per cent of the posterior SD."""
    gaps = [abs(one.maps()[name] - other.maps()[name]) for name in ("mean", "lower", "upper")]
    return float(np.nanmax(100 * np.max(gaps, 0) / np.sqrt(other.variance)))


def agreement(device: str) -> None:
    rng, rows = np.random.default_rng(0), {}
    for photons in (2, 200, 20_000):
        stacks = [rng.poisson(truth, (6, *truth.shape)) for _, truth in simulated(2, photons, 128)]
        rows[photons] = {
            name: max(
                _difference(*(run(stack, device=on, context=context) for on in (device, "cpu")))
                for stack in stacks
            )
            for name, context in (("alone", None), ("context", "auto"))
        }
    show("Largest difference from the CPU, % of the SD, by photons", pd.DataFrame(rows).T, 3)


def speed(device: str) -> None:
    rows = {}
    for shape in _SHAPES:
        image = counts(shape)
        for context in (None, "auto")[: len(shape) - 1]:

            def work(image: np.ndarray = image, context: str | None = context) -> None:
                run(image, device=device, context=context).maps()

            rows[str(shape), str(context)] = image.size / 1e6 / seconds(work, 2)
    show("Megapixels a second through run, for four maps", pd.Series(rows), 1)


class _StopError(Exception):
    """Stands for a user's interruption."""


def tuning(device: str) -> None:
    noisy, clean = np.stack(list(simulated(12, 20)), 1)
    noisy += 4 * np.sin(np.arange(256) + np.random.default_rng(0).uniform(0, 7, (12, 256, 1)))

    def stop_halfway(done: float, total: float) -> None:
        if done > 0.6 * total:
            raise _StopError

    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "checkpoint")
        try:
            finetune(
                noisy,
                clean,
                steps=150,
                context=None,
                device=device,
                checkpoint=kept,
                progress=stop_halfway,
            )
        except _StopError:
            print("\nFine-tuning was stopped, and resumes.")
        model = finetune(noisy, clean, steps=150, context=None, device=device, checkpoint=kept)
    print(model.report, model.provenance[-1], sep="\n")


def memory(device: str) -> None:
    image = counts((3, 1024, 1024))
    roomy, total = run(image, axes="TYX", device=device), torch.cuda.mem_get_info()[1]
    for megabytes in (400, 150, 20):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(megabytes * 1e6 / total)
        try:
            found = (
                f"{_difference(run(image, axes='TYX', device=device), roomy):.2f}% of the SD off"
            )
        except MemoryError as error:
            found = str(error)
        print(f"With {megabytes} MB: {found}")
    torch.cuda.set_per_process_memory_fraction(1.0)


def device(name: str = "cuda") -> None:
    """Needs no data. The memory limits need CUDA."""
    warnings.simplefilter("ignore", CheckWarning)
    for part in (agreement, speed, tuning, *[memory] * name.startswith("cuda")):
        part(name)


if __name__ == "__main__":
    typer.run(device)
