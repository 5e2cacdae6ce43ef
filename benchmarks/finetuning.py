"""Fine-tuning: an unknown detector, plain pairs beside CARE, and noisy references."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from skimage.measure import block_reduce

from benchmarks.common import (
    Pixels,
    allowing,
    fitted,
    real_pairs,
    reference_variance,
    show,
    simulated,
    watch,
)
from napari_prl import Model, finetune, load_model, run
from napari_prl.learn.scores import coverage, psnr

Pairs = Sequence[tuple[Pixels, Pixels]]
_COLUMNS = ["dB", "squared error", "as it is", "pixel coverage", "9 x 9 coverage"]


def _errors(mean: Pixels, truth: Pixels) -> list[float]:
    return [psnr(mean, truth, np.ptp(truth)), np.mean((mean - truth) ** 2)]


def _scores(model: Model, pairs: Pairs, noise: Sequence[Pixels] | None = None) -> Pixels:
    """`noise` is each reference's own variance."""
    rows = []
    for index, (noisy, truth) in enumerate(pairs):
        variance = noise[index] if noise else np.zeros_like(truth)
        result, count = run(noisy, model), len(truth) // 18
        labels = np.zeros(truth.shape, int)
        numbers = np.arange(1, count**2 + 1).reshape(count, count)
        labels[: 18 * count, : 18 * count] = np.kron(numbers, np.pad(np.ones((9, 9), int), (0, 9)))
        table = result.regions(labels)
        means, variances = (
            block_reduce(plane, 9, np.mean)[: 2 * count : 2, : 2 * count : 2].ravel()
            for plane in (truth, variance / 81)
        )
        centres, *ends = table[["denoised", "denoised_lower", "denoised_upper"]].to_numpy().T
        coverages = [
            100 * coverage(truth, result.lower, result.upper),
            allowing(truth, result.mean, (result.lower, result.upper), variance),
            allowing(means, centres, ends, variances),
        ]
        rows.append([*_errors(result.mean, truth), *coverages])
    return np.mean(rows, 0)


def _tuned(pairs: Pairs, seconds: float, start: Model) -> Model:
    model = finetune(*map(list, zip(*pairs, strict=True)), seconds, model=start)
    print(model.report.message)
    return model


def _rippled(pairs: Pairs, rng: np.random.Generator) -> Pairs:
    """Slanted pick-up with a period of 7 pixels, twice as strong as the noise, at any phase."""
    rippled = []
    for noisy, clean in pairs:
        rows, columns = np.indices(noisy.shape)
        wave = np.sin(2 * np.pi * ((columns + 0.3 * rows) / 7.3 + rng.random()))
        rippled.append((noisy + 2 * np.std(noisy - fitted(noisy, clean)) * wave, clean))
    return rippled


def _care(peers: Path, training: Pairs, test: Pairs, seconds: float) -> Pixels:
    """CARE gets references at the noisy frames' gain, which it could not fit itself."""
    with tempfile.TemporaryDirectory() as name:
        noisy, clean = zip(*((x, fitted(x, y)) for x, y in training), strict=True)
        np.savez(Path(name, "in.npz"), noisy=noisy, clean=clean, test=[x for x, _ in test])
        watch(
            peers.absolute(),
            "-m",
            "benchmarks.peers",
            "care",
            "in.npz",
            seconds,
            "out.npy",
            cwd=name,
        )
        means = np.load(Path(name, "out.npy"))
    rows = [_errors(mean, truth) for mean, (_, truth) in zip(means, test, strict=True)]
    return np.append(np.mean(rows, 0), [np.nan] * 3)


def finetuning(
    data: Annotated[Path, typer.Argument(help="Holds w2s/.")],
    peers: Annotated[Path | None, typer.Option(help="The Python that has careamics.")] = None,
    seconds: float = 120,
    model: str = "default",
    only: Annotated[list[str] | None, typer.Option(help="plain, ripple or references.")] = None,
) -> None:
    """W2S fields 001 to 006 train, and 007 and 008 test."""
    start, rng, rows = load_model(model), np.random.default_rng(0), {}
    only = only or ["plain", "ripple", "references"]
    pairs = [(noisy, clean) for _, noisy, clean in real_pairs(data / "w2s")]
    training, test = pairs[:18], [(noisy, fitted(noisy, clean)) for noisy, clean in pairs[18:]]
    noise = [reference_variance(x, y, "w2s") for x, y in test]
    rows["W2S", "shipped"] = _scores(start, test, noise)
    if "plain" in only:
        rows["W2S", "fine-tuned"] = _scores(_tuned(training, seconds, start), test, noise)
    if peers:
        rows["W2S", "CARE"] = _care(peers, training, test, seconds)
    if "ripple" in only:
        rippled = _rippled(test, rng)
        rows["with a ripple", "shipped"] = _scores(start, rippled, noise)
        tuned = _tuned(_rippled(training, rng), seconds, start)
        rows["with a ripple", "fine-tuned"] = _scores(tuned, rippled, noise)
    if "references" in only:
        specimens = list(simulated(48, 20))
        averaged = [(noisy, rng.poisson(8 * truth) / 8) for noisy, truth in specimens[:24]]
        # With a ripple, so that there is something to learn and the weights do change.
        unseen = _rippled(specimens[24:], rng)
        rows["8-frame references", "shipped"] = _scores(start, unseen)
        tuned = _tuned(_rippled(averaged, rng), seconds, start)
        rows["8-frame references", "fine-tuned"] = _scores(tuned, unseen)
    show("On test images", pd.DataFrame(rows, _COLUMNS).T)


if __name__ == "__main__":
    typer.run(finetuning)
