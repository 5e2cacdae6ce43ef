"""Scenes that a denoiser is apt to take for noise, or to harm, through `run`."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import typer
from scipy import ndimage

from benchmarks.common import Pixels, show
from benchmarks.troubles import hard_scenes
from napari_prl import CheckWarning, Model, load_model, run

_SIDE = 192
_TEXTURES = ("texture", "speckle", "mesh")


def _scores(model: Model, noisy: Pixels, truth: Pixels, where: Any = ...) -> dict[str, float]:
    result = run(noisy, model, axes="TYX"[-noisy.ndim :])
    before, after = (np.mean((plane - truth)[where] ** 2) for plane in (noisy, result.mean))
    inside = (result.lower <= truth) & (truth <= result.upper)
    return {
        "gain dB": 10 * np.log10(before / after),
        "coverage": 100 * inside[where].mean(),
        "% of the total": 100 * result.mean.sum() / noisy.sum(),
    }


def _lines(rng: np.random.Generator) -> Iterator[tuple[Pixels, Pixels, Pixels]]:
    """Of SD 0.5 pixels over 1 photon, upright and slanted, with the pixels that lie on them."""
    rows, columns = np.indices((_SIDE, _SIDE))
    for photons, slant in product((2, 5, 10), (0, 0.45)):
        across = (columns * (1 - slant**2) ** 0.5 + rows * slant) % 24.3 - 12
        truth = 1 + photons * (line := np.exp(-2 * across**2))
        yield rng.poisson(truth).astype(float), truth, line > 0.5


def _movies(rng: np.random.Generator) -> Iterator[tuple[str, Pixels, Pixels]]:
    """Five frames of each texture: still, and new in every frame."""
    for frames in zip(*(list(hard_scenes(rng)) for _ in range(5)), strict=True):
        if (name := frames[0][0][0]) in _TEXTURES:
            truths = np.array([truth[:128, :128] for _, _, truth in frames])
            for kind, truth in (("still", truths[[0] * len(truths)]), ("changing", truths)):
                yield f"{name}, a {kind} movie", rng.poisson(truth).astype(float), truth


def _tiny_spots(model: Model, rng: np.random.Generator) -> None:
    rows = {}
    for sd in (0.3, 0.35, 0.4):
        down, across = (np.indices((_SIDE, _SIDE)) % 16).astype(float)
        shifts = np.kron(rng.uniform(7, 8, (2, _SIDE // 16, _SIDE // 16)), np.ones((16, 16)))
        spots = np.exp(-((down - shifts[0]) ** 2 + (across - shifts[1]) ** 2) / (2 * sd**2))
        labels = np.kron(
            np.arange((_SIDE // 16) ** 2).reshape(-1, _SIDE // 16) + 1, spots[:16, :16] >= 0
        )
        spots *= 3000 / np.bincount(labels.ravel(), spots.ravel())[labels]
        labels[np.maximum(abs(down - 7.5), abs(across - 7.5)) > 2] = 0
        table = run(rng.poisson(5 + spots), model).regions(labels)
        true = np.bincount(labels.ravel(), (5 + spots).ravel())[1:] / table["area"]
        inside = table["denoised_lower"].le(true) & table["denoised_upper"].ge(true)
        kept = 100 * table["denoised"] / true
        rows[sd] = {"least % kept": kept.min(), "% within their interval": 100 * inside.mean()}
    show("Spots of 3,000 photons, by their SD in pixels", pd.DataFrame(rows).T, 1)


def scenes(model: str = "default", seed: int = 0) -> None:
    """The least and the mean score of each kind of scene."""
    warnings.simplefilter("ignore", CheckWarning)
    loaded, rng, rows = load_model(model), np.random.default_rng(seed), []
    for (name, *settings), noisy, truth in hard_scenes(rng):
        where: Any = ...
        if name == "burnt-in text":  # what lies around it
            where = ndimage.binary_dilation(text := noisy == noisy.max(), iterations=6) & ~text
        elif name in _TEXTURES:
            name += f", SD {settings[1]}"
        elif name == "flat field":
            name += f", {settings[0]:g}"
        rows.append({"scene": name, **_scores(loaded, noisy, truth, where)})
    rows += [{"scene": "on thin lines", **_scores(loaded, *line)} for line in _lines(rng)]
    rows += [{"scene": name, **_scores(loaded, *pair)} for name, *pair in _movies(rng)]
    show("Hard scenes", pd.DataFrame(rows).groupby("scene").agg(["min", "mean"]), 1)
    _tiny_spots(loaded, rng)


if __name__ == "__main__":
    typer.run(scenes)
