"""PSNR and coverage on real microscopes and on simulated truth."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from scipy import ndimage

from benchmarks.common import (
    Pixels,
    allowing,
    fitted,
    real_pairs,
    reference_variance,
    show,
    simulated,
)
from napari_prl import Model, Result, load_model, run
from napari_prl.learn.scores import psnr


def _inside(result: Result, truth: Pixels, level: float = 0.95) -> Pixels:
    lower, upper = result.interval(level)
    return 100.0 * ((lower <= truth) & (truth <= upper))


def _by_decile(inside: Pixels, brightness: Pixels) -> list[float]:
    order = np.argsort(brightness, None, kind="stable")
    return [part.mean() for part in np.array_split(inside.ravel()[order], 10)]


def real(data: Path, model: Model) -> None:
    rows, deciles = [], {}
    for folder in ("fmd", "w2s"):
        for name, noisy, reference in real_pairs(data / folder):
            result, matched = run(noisy, model), fitted(noisy, reference)
            group = name.split("_")[0] if folder == "fmd" else "W2S"
            # FMD is scored as published. W2S's files were each stretched, so it must be fitted.
            target, span = (reference, 255) if folder == "fmd" else (matched, np.ptp(matched))
            inside = _inside(result, matched)
            scores = [psnr(plane, target, span) for plane in (noisy, result.mean)]
            bounds, noise = (result.lower, result.upper), reference_variance(noisy, matched, folder)
            scores += [inside.mean(), allowing(matched, result.mean, bounds, noise)]
            scores += [_inside(result, matched, level).mean() for level in (0.5, 0.8)]
            rows += [(label, *scores) for label in [group, "FMD, all"][: 1 + (folder == "fmd")]]
            for by, brightness in (("reference", matched), ("mean", result.mean)):
                deciles.setdefault((group, by), []).append(_by_decile(inside, brightness))
    columns = ["set", "input dB", "dB", "95% coverage", "with the reference's noise", "50%", "80%"]
    table = pd.DataFrame(rows, columns=columns)
    show("Real pairs", table.groupby("set").mean())
    means = {key: np.mean(values, 0) for key, values in deciles.items()}
    show("Their coverage by decile of brightness, dimmest first", pd.DataFrame(means).T, 1)


def levels(model: Model) -> None:
    overall, deciles = {}, {}
    for photons in (2, 20, 200):
        runs = [(run(noisy, model), truth) for noisy, truth in simulated(48, photons)]
        overall[photons] = {
            level: np.mean([_inside(*pair, level) for pair in runs])
            for level in (0.5, 0.8, 0.95, 0.99)
        }
        deciles[photons, "truth"] = np.mean([_by_decile(_inside(r, t), t) for r, t in runs], 0)
        deciles[photons, "mean"] = np.mean([_by_decile(_inside(r, t), r.mean) for r, t in runs], 0)
    show("Simulated truth: coverage by level and photons", overall, 1)
    show("95% coverage by decile of brightness", pd.DataFrame(deciles).T, 1)


def _spots(rng: np.random.Generator, count: int, side: int = 512) -> Pixels:
    """Gaussian spots of SD 1.5 pixels and height 1."""
    centres = np.zeros((side, side))
    centres[tuple(rng.integers(6, side - 6, (2, count)))] = 2 * np.pi * 1.5**2
    return ndimage.gaussian_filter(centres, 1.5)


def spots(model: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for photons in (1, 2, 3, 5, 10, 30, 100):
        found = []
        for shape in (_spots(rng, 300) for _ in range(3)):
            result, on = run(rng.poisson(truth := 1 + photons * shape), model), shape > 0.5
            kept = 100 * (result.mean - 1)[on].sum() / (truth - 1)[on].sum()
            found.append([photons / (1 + photons) ** 0.5, kept, _inside(result, truth)[on].mean()])
        rows[photons] = np.mean(found, 0)
    table = pd.DataFrame(rows, ["peak SNR", "% kept", "coverage"]).T
    show("Spots over a background of 1, within their half maximum", table, 1)


def harm(model: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for photons in (0.05, 1, 30, 1000, 10_000, 30_000, 100_000):
        shape = _spots(rng, 150)
        counts = rng.poisson(truth := min(5, photons) + photons * shape)
        scenes = [(counts, truth, shape > 0.01), (counts, truth, shape <= 0.01)]
        scenes += [(*pair, ...) for pair in simulated(12, photons)]
        ratios = [
            np.sqrt(np.mean((run(x, model).mean - y)[where] ** 2) / np.mean((x - y)[where] ** 2))
            for x, y, where in scenes
        ]
        rows[photons] = [*ratios[:2], max(ratios[2:])]
    table = pd.DataFrame(rows, ["on beads", "between", "worst of 12 specimens"]).T
    show("RMS error over the input's, by peak photons", table, 3)


def flat(model: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for photons in (0.02, 0.05, 0.2, 2, 20, 200):
        result = run(counts := rng.poisson(photons, (512, 512)), model)
        inside = _inside(result, np.full(counts.shape, photons)).mean()
        rows[photons] = [
            100 * result.mean.sum() / counts.sum(),
            100 * np.mean(result.lower < 0),
            inside,
        ]
    show("Flat fields", pd.DataFrame(rows, ["% kept", "% negative bounds", "coverage"]).T)


def quality(data: Annotated[Path | None, typer.Argument()] = None, model: str = "default") -> None:
    """DATA holds fmd/ and w2s/. Without it, only the simulations run."""
    loaded = load_model(model)
    if data:
        real(data, loaded)
    for part in (levels, spots, harm, flat):
        part(loaded)


if __name__ == "__main__":
    typer.run(quality)
