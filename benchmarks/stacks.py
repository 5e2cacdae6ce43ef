"""What neighbouring planes are worth, on real stacks and on events, through `run`."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from numpy.typing import NDArray
from scipy import ndimage, special

from benchmarks.common import read, show, watch
from napari_prl import Model, load_model, run
from napari_prl.learn.scores import coverage, psnr

Stack = NDArray[Any]
PEAKS = (4, 8, 16)


def stacks_in(data: Path, folder: str) -> Iterator[tuple[str, Stack]]:
    for path in sorted((data / "stacks" / folder).glob("*.tif")):
        yield path.stem, read(path)


def halves(counts: Stack, rng: np.random.Generator) -> tuple[Stack, Stack]:
    """Two independent movies of one specimen, each with about half of the photons."""
    aside = rng.binomial(counts.astype(int), 0.5)
    return counts.astype(int) - aside, aside


def _error(mean: Stack, aside: Stack) -> float:
    """The squared error from the truth: that from the other half, less that half's own noise."""
    return float(np.mean((mean - aside) ** 2 - aside))


def _truth(stack: Stack) -> Stack:
    """Blurred by a pixel to rid it of its own noise, with its brightest parts at 1."""
    low, high = np.quantile(stack, [0.01, 0.999])
    return ndimage.gaussian_filter((stack - low) / (high - low), (0, 1, 1)).clip(0) + 0.03


def light(data: Path, model: Model, earlier: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for name, counts in stacks_in(data, "counts"):
        kept, aside = halves(counts, rng)
        before = _error(run(kept, earlier, axes="TYX").mean, aside)
        rows[name] = {"photons": kept.mean(), "earlier error": before}
        for share in (1, 10, 16):
            mean = share * run(rng.binomial(kept, 1 / share), model, axes="TYX").mean
            rows[name][f"1/{share} of the light"] = _error(mean, aside) / before
    show("Photon counts: squared error over the earlier model's", pd.DataFrame(rows).T, 4)


def moving(data: Path, model: Model, earlier: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for name, stack in stacks_in(data, "test"):
        for peak in PEAKS:
            noisy = rng.poisson(truth := peak * _truth(stack))
            old, alone = (run(noisy, one, axes="TYX", context=None) for one in (earlier, model))
            new = run(noisy, model, axes="TYX")
            middle = [len(stack) // 2 - 2, len(stack) // 2 + 2]
            rows[peak, name] = {
                "earlier dB": psnr(old.mean, truth, peak),
                "gain": psnr(new.mean, truth, 1) - psnr(old.mean, truth, 1),
                "in two middle planes": psnr(new.mean[middle], truth[middle], 1)
                - psnr(old.mean[middle], truth[middle], 1),
                "over planes alone": psnr(new.mean, truth, 1) - psnr(alone.mean, truth, 1),
                "earlier coverage": 100 * coverage(truth, old.lower, old.upper),
                "coverage": 100 * coverage(truth, new.lower, new.upper),
            }
    show("Moving specimens and z-stacks, by peak photons", table := pd.DataFrame(rows).T)
    show("Their means", table.groupby(level=0).mean())


def still(data: Path, model: Model, earlier: Model) -> None:
    rows = {}
    for name, stack in stacks_in(data, "still"):
        window, reference = stack[:15], stack[15:].mean(0)
        found = {"raw": window[7], "mean of 15": window.mean(0)}
        found["earlier"] = run(window[7], earlier).mean
        found["context"] = run(window, model, axes="TYX").mean[7]
        rows[name] = {key: psnr(one, reference, np.ptp(reference)) for key, one in found.items()}
    show("Still specimens, dB against the frames outside the window", pd.DataFrame(rows).T)


def _event_scenes() -> Iterator[tuple[str, float, Stack, Stack]]:
    """A name, the background, and each frame's shape and height. All start in frame 10."""
    rows, columns = np.indices((256, 256)) % 32 - 16
    age = np.arange(24) - 10
    spot = np.exp(-(rows**2 + columns**2) / (2 * 1.5**2))
    cell = special.expit(2 * (5 - np.hypot(rows, columns)))
    for height in (15, 5):
        yield f"blink, {height} on 3", 3, np.stack([spot] * 24), height * (age == 0)
    for rest, background in ((0.5, 0.5), (2, 5), (20, 20)):
        course = rest * (1 + 1.3 * (age >= 0) * np.exp(-age.clip(0) / 4))
        yield f"calcium, {rest} on {background}", background, np.stack([cell] * 24), course
    for speed in (1, 4):
        path = np.stack([np.roll(spot, (0, speed * step), (0, 1)) for step in age])
        yield f"vesicle, 15 on 3, {speed} px a frame", 3, path, np.full(24, 15.0)


def _rise_time(course: Stack) -> float:
    """Frames from 10 to 90% of the step from rest to the top. An instant step takes 0.8."""
    rise = (course - course[:4].mean()) / (course.max() - course[:4].mean())
    rising = np.maximum.accumulate(rise[: course.argmax() + 1]) + 1e-9 * np.arange(
        course.argmax() + 1
    )
    return float(np.diff(np.interp([0.1, 0.9], rising, np.arange(len(rising))))[0])


def events(model: Model) -> None:
    rng, rows = np.random.default_rng(0), {}
    for name, background, shapes, heights in _event_scenes():
        noisy = rng.poisson(truth := background + shapes * heights[:, None, None])
        for context in ("T", None):
            result, on = run(noisy, model, axes="TYX", context=context), shapes > 0.5
            near = shapes > 0.05
            course = ((result.mean - background) * near).sum((1, 2)) / (shapes * near).sum((1, 2))
            inside = (result.lower <= truth) & (truth <= result.upper)
            rows[name, "context" if context else "alone"] = {
                "peak kept": 100 * course[10] / heights[10],
                "excess before": 100 * (course[9] - heights[9]) / heights[10],
                "excess after": 100 * (course[11] - heights[11]) / heights[10],
                "rise, frames": _rise_time(course) if np.ptp(heights) else np.nan,
                "covered at the peak": 100 * inside[10][on[10]].mean(),
                "before it": 100 * inside[9][on[9]].mean(),
            }
    show("Events, in per cent of the true peak", pd.DataFrame(rows).T, 1)


def rivals(data: Path, model: Model, earlier: Model, peers: Path, seconds: float) -> None:
    """On the middle 24 x 128 x 128 of one slow movie and one moving stack."""

    def middle(stack: Stack) -> Stack:
        starts = (
            (max(0, n - most) // 2, most)
            for n, most in zip(stack.shape, (24, 128, 128), strict=True)
        )
        return stack[tuple(slice(start, start + most) for start, most in starts)]

    def peer(name: str, counts: Stack) -> Stack:
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "in.npy"), counts)
            words = ("-m", "benchmarks.peers", "stack", name, "in.npy", "out.npy", seconds)
            watch(peers.absolute(), *words, cwd=folder)
            return np.load(Path(folder, "out.npy"))

    rng, rows = np.random.default_rng(0), {}
    kept, aside = halves(middle(next(stacks_in(data, "counts"))[1]), rng)
    truth = 8 * middle(_truth(dict(stacks_in(data, "test"))["t_lysosomes_10"]))
    cases = {
        "photon counts": (kept, lambda mean: _error(mean, aside)),
        "lysosomes, peak 8": (rng.poisson(truth), lambda mean: np.mean((mean - truth) ** 2)),
    }
    for case, (noisy, error) in cases.items():

        def running_mean(counts: Stack, error: Any = error) -> Stack:
            """Of the length that turns out best, which no user could know."""
            mean = run(counts, earlier, axes="TYX").mean
            return min((ndimage.uniform_filter1d(mean, n, 0) for n in range(1, 24, 2)), key=error)

        contenders = {
            "earlier": lambda counts: run(counts, earlier, axes="TYX").mean,
            "context": lambda counts: run(counts, model, axes="TYX").mean,
            "running mean": running_mean,
            "BM4D": lambda counts: peer("bm4d", counts),
            "3-D N2V": lambda counts: peer("n2v", counts),
        }
        for name, denoise in contenders.items():
            began = time.perf_counter()
            mean = denoise(noisy)
            rows[case, name] = {"seconds": time.perf_counter() - began, "error": error(mean)}
            rows[case, name]["over earlier"] = error(mean) / rows[case, "earlier"]["error"]
    show("Side by side", pd.DataFrame(rows).T, 4)


def stacks(
    data: Annotated[Path, typer.Argument(help="Holds stacks/.")],
    earlier: Annotated[Path, typer.Argument(help="The model file of 0.2.0.")],
    model: str = "default",
    peers: Annotated[
        Path | None, typer.Option(help="The Python of an environment with careamics and bm4d.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long N2V trains on each stack.")] = 600,
) -> None:
    """With --peers, only the comparison with them runs."""
    models = load_model(model), load_model(earlier)
    if peers:
        rivals(data, *models, peers, seconds)
        return
    for part in (light, moving, still):
        part(data, *models)
    events(models[0])


if __name__ == "__main__":
    typer.run(stacks)
