"""How often bands, regions and widths hold a simulated truth."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import typer
from scipy import ndimage
from skimage.measure import block_reduce, profile_line

from benchmarks.common import Pixels, show, simulated
from napari_prl import Model, Result, load_model, run
from napari_prl.measure.peaks import peak_shape

Hits = Iterator[
    tuple[str, float, float]
]  # what, joint coverage, coverage if pixels were independent
_LENGTH = 100


def _bands(result: Result, truth: Pixels, rng: np.random.Generator) -> Hits:
    for width in (1, 5, 15):
        for _ in range(6):
            angle, centre = rng.uniform(0, np.pi), rng.uniform(62, len(truth) - 62, 2)
            line = centre + np.outer([-0.5, 0.5], [np.sin(angle), np.cos(angle)]) * _LENGTH
            profile, _ = result._profile(line, width, None, 1000, 0)
            line = profile.centres[[0, -1]]
            true = np.interp(profile.distance, *_along(truth, line, width))
            # What a user would do with the variance map: average it, and divide by the width.
            naive = 1.96 * np.sqrt(
                np.interp(profile.distance, *_along(result.variance, line, width)) / width
            )
            independent = np.mean(abs(true - profile.averages.mean) <= naive)
            lower, upper = profile.bounds(0.95, "pointwise")
            yield f"band, width {width}", np.mean((lower <= true) & (true <= upper)), independent
            lower, upper = profile.bounds(0.95, "simultaneous")
            yield f"simultaneous, width {width}", np.all((lower <= true) & (true <= upper)), np.nan


def _along(plane: Pixels, line: Pixels, width: int) -> tuple[Pixels, Pixels]:
    # Shortened by a hair, so that rounding cannot add a point.
    values = profile_line(plane, line[0], line[1] + 1e-9 * (line[0] - line[1]), width, order=1)
    return np.linspace(0, _LENGTH, len(values)), values


def _regions(result: Result, truth: Pixels) -> Hits:
    for side in (3, 9, 15, 31):
        count = len(truth) // side
        step = max(1, count // 12)
        numbers = np.zeros((count, count), int)
        numbers[::step, ::step].flat = np.arange(1, numbers[::step, ::step].size + 1)
        labels = np.pad(np.kron(numbers, np.ones((side, side), int)), (0, len(truth) % side))
        table = result.regions(labels)
        true, variance = (
            block_reduce(p, side, np.mean)[:count:step, :count:step].ravel()
            for p in (truth, result.variance)
        )
        independent = abs(true - table["denoised"]) <= 1.96 * np.sqrt(variance) / side
        yield (
            f"region {side} x {side}",
            np.mean((table["denoised_lower"] <= true) & (true <= table["denoised_upper"])),
            independent.mean(),
        )


def _widths(model: Model, photons: float, rng: np.random.Generator) -> Hits:
    """Straight filaments of random width and brightness, crossed by lines 5 wide."""
    truth, places = np.full((256, 256), 0.1 * photons), range(24, 256, 42)
    for column in places:
        ridge = ndimage.gaussian_filter1d(np.eye(256)[column], rng.uniform(1, 3))
        truth += photons * rng.uniform(0.5, 1) * ridge / ridge.max()
    result = run(rng.poisson(truth), model)
    for column in places:
        _, _, left, right = peak_shape(np.arange(37.0), truth[0, column - 18 : column + 19, None])[
            :, 0
        ]
        for row in (32, 96, 160, 224):
            try:
                width = result.peak([(row, column - 18), (row, column + 18)], 5, draws=500).loc[
                    "fwhm"
                ]
            except ValueError:  # no clear peak, so no interval is claimed
                continue
            yield "width at half maximum", width["lower"] <= right - left <= width["upper"], np.nan


def measuring(model: str = "default", images: int = 48) -> None:
    """Coverage of 95% intervals, beside what independent pixels would give."""
    loaded, hits, rng = load_model(model), defaultdict(list), np.random.default_rng(0)
    for photons in (2, 20, 200):
        for noisy, truth in simulated(images, photons):
            result = run(noisy, loaded)
            widths = _widths(loaded, photons, rng)
            for what, *found in (*_bands(result, truth, rng), *_regions(result, truth), *widths):
                hits[what, photons].append(found)
    table = pd.DataFrame(
        {key: 100 * np.mean(v, 0) for key, v in hits.items()}, ["joint", "independent"]
    )
    show("Coverage by peak photons", table.T.unstack(), 1)


if __name__ == "__main__":
    typer.run(measuring)
