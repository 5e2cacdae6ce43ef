"""How often the check objects to processed or harmed images, and to ordinary raw ones."""

import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks.common import counts, show
from benchmarks.troubles import hard_scenes, processed_images, raw_images
from napari_prl import run
from napari_prl.learn.scores import coverage
from napari_prl.results.result import CheckWarning


def _cost() -> None:
    """`run` checks from a megapixel on."""
    image, shares = counts((1024, 1024)), []
    for _ in range(9):
        began = time.perf_counter()
        result = run(image)
        whole, began = time.perf_counter() - began, time.perf_counter()
        del result.photometry
        result.check()
        shares.append((time.perf_counter() - began) / whole)
    print(f"The check takes {np.median(shares):.1%} of run's time at 1,024 x 1,024.")


def check(
    data: Annotated[
        Path | None, typer.Argument(help="Holds fmd/, w2s/, stacks/, unpaired/.")
    ] = None,
    seed: int = 7,
) -> None:
    """A scene counts as harmed if it is 0.3 dB worse than its input, or under 80% covered."""
    warnings.simplefilter("ignore", CheckWarning)
    rng, found = np.random.default_rng(seed), defaultdict(list)
    for group, images in (("raw", raw_images(data, rng)), ("processed", processed_images(rng))):
        for name, pixels in images:
            found[group, name].append(run(pixels).check())
    for (name, *_), noisy, truth in hard_scenes(rng):
        result = run(noisy)
        worse = np.mean((result.mean - truth) ** 2) > 10**0.03 * np.mean((noisy - truth) ** 2)
        if worse or coverage(truth, result.lower, result.upper) < 0.8:
            found["harmed", name].append(result.check())
    table = pd.DataFrame(
        {
            key: {
                "images": len(checks),
                "objected": sum(not one.ok for one in checks),
                "to": dict(Counter(f.kind for one in checks for f in one.details)),
            }
            for key, checks in found.items()
        }
    ).T
    show("Findings", table)
    show("In all", table[["images", "objected"]].groupby(level=0).sum())
    _cost()


if __name__ == "__main__":
    typer.run(check)
