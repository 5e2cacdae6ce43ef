"""Whether region means, net means, dF/F and ratios are unbiased, and their intervals hold."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from scipy import ndimage, special
from skimage import filters, measure

from benchmarks.common import Pixels, fitted, real_pairs, show
from benchmarks.stacks import halves, stacks_in
from benchmarks.troubles import DETECTORS
from napari_prl import Result
from napari_prl.inference.engine import Engine
from napari_prl.io.sources import as_images

_SIDE, _PITCH = 384, 16
_BACKGROUND = 10**6


def lazily(pixels: Pixels, axes: str | None = None) -> Result:
    """A result that runs the network only where it is asked to."""
    return Result(as_images(pixels, axes)[0], Engine(), 0.95)


def _means(plane: Pixels, labels: Any, table: pd.DataFrame) -> Pixels:
    return ndimage.mean(plane, labels, table["label"])


def _scores(table: pd.DataFrame, truth: Any, names: str = "mean lower upper") -> Pixels:
    """For each row: whether it is covered, and its error."""
    value, lower, upper = table[names.split()].to_numpy().T
    return np.stack([(lower <= truth) & (truth <= upper), value - truth], 1)


def _summed_up(scores: dict[Any, list[Pixels]]) -> pd.DataFrame:
    rows = {}
    for key, parts in scores.items():
        covered, error = np.concatenate(parts).T
        rows[key] = {"covered": 100 * covered.mean(), "bias / SD": error.mean() / error.std()}
        rows[key]["regions"] = len(error)
    return pd.DataFrame(rows).T


def cells(rng: np.random.Generator, side: int = _SIDE) -> tuple[Pixels, Any]:
    """Cells about 10 pixels wide, 1 high, on a jittered grid. A bare strip is the background."""
    rows, columns = np.indices((side, side))
    number = rows // _PITCH * (side // _PITCH) + columns // _PITCH
    down, across, size = rng.uniform(-1, 1, (3, number.max() + 1))[:, number]
    distance = np.hypot(rows % _PITCH - 7.5 - down, columns % _PITCH - 7.5 - across)
    shape = special.expit(2 * (5 + size / 2 - distance)) * (rows >= 3 * _PITCH)
    labels = np.where(shape > 0.5, number + 1, 0)
    labels[: 2 * _PITCH] = _BACKGROUND
    return shape, labels


def _filaments(rng: np.random.Generator) -> tuple[Pixels, Any]:
    """Curved, with an SD of 1 pixel, and outlined at half maximum in lengths of 32."""
    rows, columns = np.indices((_SIDE, _SIDE))
    across = columns + 6 * np.sin(rows / 20 + rng.uniform(0, 7))
    shape = np.exp(-((across % 16 - 8) ** 2) / 2)
    return shape, measure.label((shape > 0.5) * (1 + rows // 32 % 2))


def _from_another_channel(rng: np.random.Generator, shape: Pixels) -> Any:
    marker = ndimage.gaussian_filter(rng.poisson(2 + 10 * shape).astype(float), 1)
    return measure.label(ndimage.binary_opening(marker > 7))


def single_planes(images: int) -> None:
    rng, scores = np.random.default_rng(0), defaultdict(list)
    for name, (detect, gain, offset) in DETECTORS.items():
        for height, floor in ((0.5, 0.5), (2, 5), (5, 20), (30, 5)):
            for _ in range(images):
                shape, labels = cells(rng)
                result = lazily(detect(rng, floor + height * shape))
                truth, case = (
                    offset + gain * (floor + height * shape),
                    (name, f"{height} on {floor}"),
                )
                for kind, outlines in (
                    ("mean", labels),
                    ("other", _from_another_channel(rng, shape)),
                ):
                    table = result.regions(outlines, denoised=False)
                    scores[kind, *case].append(_scores(table, _means(truth, outlines, table)))
    show("Cells, on true outlines and on those of another channel", _summed_up(scores).unstack(0))
    scores.clear()
    for photons in (3, 30):
        for _ in range(2 * images):
            shape, labels = _filaments(rng)
            table = lazily(rng.poisson(truth := 0.3 + photons * shape)).regions(labels)
            true = _means(truth, labels, table)
            scores[f"filaments of {photons}"].append(_scores(table, true))
            posterior = _scores(table, true, "denoised denoised_lower denoised_upper")
            scores[f"filaments of {photons}, denoised"].append(posterior)
    for photons in (0.003, 0.01, 0.03, 0.1):
        for _ in range(images):
            table = lazily(rng.poisson(photons, (_SIDE, _SIDE))).regions(
                cells(rng)[1], denoised=False
            )
            scores[f"{photons} photons"].append(_scores(table, photons))
    for _ in range(8 * images):  # as a row of cells shares its offsets
        shape, labels = cells(rng)
        banded = rng.poisson(truth := 5 + 5 * shape) + rng.normal(0, 6**0.5, (_SIDE, 1))
        table = lazily(banded).regions(labels, denoised=False)
        scores["row offsets"].append(_scores(table, _means(truth, labels, table)))
    for height, floor in ((2, 5), (5, 20), (30, 5)):
        for _ in range(images):
            noisy = rng.poisson(truth := floor + height * cells(rng)[0])
            smooth = ndimage.gaussian_filter(noisy.astype(float), 1)
            labels = measure.label(ndimage.binary_opening(smooth > filters.threshold_otsu(smooth)))
            table = lazily(noisy).regions(labels, denoised=False)
            scores[f"own threshold, {height} on {floor}"].append(
                _scores(table, _means(truth, labels, table))
            )
    show("Filaments, few photons, banding, and outlines from the same pixels", _summed_up(scores))


def movies(repeats: int) -> None:
    """Cells with a dF/F of 1.3 from frame 10, and a second channel at twice their rest."""
    rng, scores, gains = np.random.default_rng(1), defaultdict(list), defaultdict(list)
    course = np.where(np.arange(20) < 10, 0, 1.3)
    for name, (detect, gain, _) in DETECTORS.items():
        for height, floor in ((0.5, 0.5), (2, 5), (5, 20)):
            for number in range(repeats):
                shape, labels = cells(rng, 192)
                if number % 2:
                    labels = np.where(
                        labels == _BACKGROUND, labels, _from_another_channel(rng, shape)
                    )
                heights = height * np.stack([1 + course, 2 + 0 * course], 1)[..., None, None]
                result, case = (
                    lazily(detect(rng, floor + heights * shape), "TCYX"),
                    (name, f"{height} on {floor}"),
                )
                options = {"along": "T", "background": _BACKGROUND}
                table = result.regions(
                    labels, plane=0, baseline=slice(10), denoised=False, **options
                )
                rise = course[table["index"]]
                net = gain * height * (1 + rise) * _means(shape, labels, table)
                scores["net", *case].append(_scores(table, net))
                scores["dF/F", *case].append(_scores(table, rise, "dff dff_lower dff_upper"))
                ratios = result.ratio(labels, 0, 1, **options)
                scores["ratio", *case].append(_scores(ratios, (1 + rise) / 2, "ratio lower upper"))
                gains[case].append(result.check().gain[0] / gain)
    table = _summed_up(scores)
    show(
        f"Movies; at least {table['regions'].min():.0f} rows each",
        table.drop(columns="regions").unstack(0),
    )
    show("Their fitted gain over the true one", pd.DataFrame(gains).agg(["min", "max"]).T)


def _squares(shape: tuple[int, ...], side: int) -> Any:
    rows, columns = np.indices(shape)
    pitch = max(side + 3, 16)
    inside = (rows % pitch < side) & (columns % pitch < side)
    return (1 + rows // pitch * shape[1] + columns // pitch) * inside


def _real_cases(data: Path) -> Iterator[tuple[str, Result, Any, Pixels, float]]:
    """A name, a result, a plane of it, its reference, and how their difference's variance
    compares with the plane's own. A reference that includes the frame makes it smaller.
    """
    for folder, frames in (("w2s", 400), ("fmd", 50)):
        for name, noisy, clean in real_pairs(data / folder):
            kind = "W2S" if folder == "w2s" else "FMD " + name.split("_")[0]
            kind += ", BPAE" * name.startswith("Confocal_BPAE")  # which bleach unevenly
            yield kind, lazily(noisy), None, fitted(noisy, clean), 1 - 1 / frames
    for _, stack in stacks_in(data, "still"):
        result = lazily(stack, "TYX")
        for index in range(0, len(stack), 4):
            others = np.delete(stack, index, 0).mean(0)
            yield "still", result, index, fitted(stack[index], others), 1 + 1 / (len(stack) - 1)
    for _, counts in stacks_in(data, "counts"):
        kept, aside = halves(counts, np.random.default_rng(0))
        print(f"Gain of real photon counts: {(result := lazily(kept, 'TYX')).check().gain:.3f}")
        for index in range(0, len(kept), 3):
            yield "counts", result, index, aside[index], 2


def real(data: Path) -> None:
    scores = defaultdict(list)
    for name, result, plane, reference, variance in _real_cases(data):
        for side in (3, 9, 21):
            labels = _squares(reference.shape, side)
            table = result.regions(labels, plane=plane, denoised=False)
            table = table[table["saturated"] == 0]
            error = _means(reference, labels, table) - table["mean"]
            if variance == 2:  # the reference is as noisy and skewed, so that skew cancels
                half = (
                    (table["upper"] - table["lower"])
                    / 2
                    * np.sqrt(2 + error / table["mean"].clip(0.1))
                )
                scores[name, side].append(np.stack([abs(error) <= half, -error], 1))
            else:
                scores[name, side].append(_scores(table, table["mean"] + error / variance**0.5))
    show("Squares on real images", _summed_up(scores))


def regions(
    data: Annotated[Path | None, typer.Argument(help="Holds fmd/, w2s/ and stacks/.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="planes, movies or real.")] = None,
    images: int = 4,
) -> None:
    """Coverage of 95% intervals, and bias in the figure's own SD."""
    only = only or ["planes", "movies", "real"]
    if "planes" in only:
        single_planes(images)
    if "movies" in only:
        movies(images)
    if data and "real" in only:
        real(data)


if __name__ == "__main__":
    typer.run(regions)
