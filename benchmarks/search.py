"""A search for the worst case: scenes and detectors from far wider ranges than training's.

The scenes are drawn here, in other ways than `napari_prl.simulate` draws them.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import draw, segmentation
from skimage.measure import block_reduce

from benchmarks.common import Pixels, show
from benchmarks.troubles import DETECTORS
from napari_prl import CheckWarning, load_model, run
from napari_prl.learn.scores import coverage
from napari_prl.simulate.draws import log_uniform

_SIDE = 160
_FINE = 2 * _SIDE
_SQUARE = 8  # the side of the regions that are measured
_SQUARES = np.kron(
    np.arange((_SIDE // _SQUARE) ** 2).reshape(-1, _SIDE // _SQUARE) + 1,
    np.ones((_SQUARE, _SQUARE), int),
)
_LEAST_PHOTONS = 200  # in the whole image: with fewer, an error ratio is mostly chance
Rng = np.random.Generator


def _field(rng: Rng, widest: float = 12) -> Pixels:
    sd = log_uniform(rng, 1, widest)
    smooth = ndimage.gaussian_filter(rng.normal(size=(_FINE, _FINE)), sd * rng.uniform(1, 2, 2))
    return smooth / smooth.std()


def emitters(rng: Rng) -> Pixels:
    return rng.poisson(log_uniform(rng, 2e-4, 2), (_FINE, _FINE)).astype(float)


def speckle(rng: Rng) -> Pixels:
    pupil = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_FINE)] * 2)) < log_uniform(rng, 0.02, 0.2)
    return np.abs(np.fft.ifft2(pupil * np.exp(7j * rng.random(pupil.shape)))) ** 2


def foam(rng: Rng) -> Pixels:
    seeds = rng.random((_FINE, _FINE)) < log_uniform(rng, 3e-4, 0.02)
    cells = segmentation.expand_labels(ndimage.label(seeds)[0], _FINE)
    if rng.random() < 0.5:
        return rng.random(cells.max() + 1)[cells]
    return segmentation.find_boundaries(cells).astype(float)


def labyrinth(rng: Rng) -> Pixels:
    field = _field(rng, 6)
    return (field > ndimage.gaussian_filter(field, 5)).astype(float)


def rods(rng: Rng) -> Pixels:
    image, length = np.zeros((_FINE, _FINE)), int(log_uniform(rng, 5, 300))
    for _ in range(int(log_uniform(rng, 300, 60_000) / length) + 1):
        start = rng.integers(_FINE, size=2)
        rows, columns = draw.line(*start, *(start + rng.integers(-length, length, 2)))
        image[rows % _FINE, columns % _FINE] += 1
    return image


def lattice(rng: Rng) -> Pixels:
    places, period = np.indices((_FINE, _FINE)), log_uniform(rng, 5, 40)
    count, turn = rng.integers(1, 4), rng.choice([0, rng.uniform(0, 3)])
    angles = turn + np.pi * np.arange(count) / count
    waves = np.tensordot(np.stack([np.sin(angles), np.cos(angles)], 1), places, 1)
    return np.prod(1 + np.cos(2 * np.pi * waves / period), 0)


def rings(rng: Rng) -> Pixels:
    radius = np.hypot(*(np.indices((_FINE, _FINE)) - rng.uniform(0, _FINE, (2, 1, 1))))
    return 1 + np.cos(radius**2 / log_uniform(rng, 400, 4000))


def clouds(rng: Rng) -> Pixels:
    return np.exp(sum(_field(rng, 40) for _ in range(3)) * log_uniform(rng, 0.02, 1))


SCENES: list[Callable[[Rng], Pixels]] = [
    *(emitters, speckle, foam, labyrinth, rods, lattice, rings, clouds)
]


def drawn(rng: Rng) -> tuple[dict[str, str | float], Pixels, Pixels]:
    """What was drawn, the noisy image and its truth."""
    scene, psf = SCENES[rng.integers(len(SCENES))], log_uniform(rng, 0.25, 4)
    fine = ndimage.gaussian_filter(scene(rng), 2 * psf, mode="wrap")
    image = fine.reshape(_SIDE, 2, _SIDE, 2).mean((1, 3))
    background = log_uniform(rng, 0.003, 10)
    image = image / np.quantile(image, 0.9995) + background
    photons = log_uniform(rng, _LEAST_PHOTONS / _SIDE**2, 1e6)
    light = photons * image / image.mean()
    detector = list(DETECTORS)[rng.integers(len(DETECTORS))]
    detect, gain, offset = DETECTORS[detector]
    about = {"scene": scene.__name__, "psf": psf, "background": background, "photons": photons}
    return about | {"detector": detector}, detect(rng, light), offset + gain * light


def search(
    count: int = 1000,
    seed: int = 0,
    model: str = "default",
    picture: Annotated[Path | None, typer.Option(help="Draws the most harmed here.")] = None,
) -> None:
    """Rank random inputs by harm and by missed coverage."""
    warnings.simplefilter("ignore", CheckWarning)
    loaded, rows = load_model(model), []
    for number in range(count):
        about, noisy, truth = drawn(np.random.default_rng([seed, number]))
        result = run(noisy, loaded)
        gain = 10 * np.log10(np.mean((noisy - truth) ** 2) / np.mean((result.mean - truth) ** 2))
        covered = 100 * coverage(truth, result.lower, result.upper)
        regions, true = result.regions(_SQUARES), block_reduce(truth, _SQUARE, np.mean).ravel()
        held = 100 * coverage(true, regions["lower"].to_numpy(), regions["upper"].to_numpy())
        rows.append(about | {"gain dB": gain, "coverage": covered, "of regions": held})
    table = pd.DataFrame(rows)
    show("Most harmed", worst := table.nsmallest(12, "gain dB"))
    show("Least covered", table.nsmallest(12, "coverage"))
    table["% harmed by 0.3 dB"] = 100.0 * (table["gain dB"] < -0.3)
    table["% covered under 85%"] = 100.0 * (table["coverage"] < 85)
    table["% of regions under 85%"] = 100.0 * (table["of regions"] < 85)
    scores = table.columns[-6:]
    for by in ("scene", "detector"):
        show(f"Means by {by}", table.groupby(by)[scores].mean())
    show("All", table[scores].agg(["mean", "min"]))
    if picture:
        figure = Figure((18, 4.6), layout="constrained")
        for column, number in zip(figure.subplots(3, len(worst)).T, worst.index, strict=True):
            _, noisy, truth = drawn(np.random.default_rng([seed, number]))
            for axes, plane in zip(column, (noisy, run(noisy, loaded).mean, truth), strict=True):
                axes.imshow(plane[:64, :64], "gray", vmin=noisy.min(), vmax=noisy.max())
                axes.set(xticks=[], yticks=[])
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    typer.run(search)
