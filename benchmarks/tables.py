"""The paper's two tables and its figures, for any model."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer
from matplotlib.figure import Figure

from benchmarks.common import Pixels, read, show
from napari_prl import Model, load_model, run
from napari_prl.learn.scores import coverage, psnr, ssim
from napari_prl.model.paper import PaperPRL
from training.levels import LEVELS, Level

_SAMPLES = 200


def _draw(model: Model, level: Level, noisy: Pixels, truth: Pixels, path: Path) -> None:
    """Panels; row slices with 0.95 bands; histograms of the samples' PSNR and SSIM."""
    result = run(noisy, model)
    figure = Figure((13, 9), layout="constrained")
    figure.suptitle(f"{model.name}, {level}")
    panels, slices, histograms = (
        f.subplots(1, n) for f, n in zip(figure.subfigures(3), (4, 2, 2), strict=True)
    )
    for axes, (title, plane) in zip(
        panels, {"truth": truth, "noisy": noisy, "mean": result.mean}.items(), strict=False
    ):
        axes.imshow(plane, cmap="gray", vmin=0, vmax=level.top)
        axes.set(title=title, xticks=[], yticks=[])
    panels[3].figure.colorbar(panels[3].imshow(result.variance, cmap="magma"))
    panels[3].set(title="variance", xticks=[], yticks=[])
    for axes, row in zip(slices, (len(truth) // 3, 2 * len(truth) // 3), strict=True):
        axes.fill_between(
            range(truth.shape[1]),
            result.lower[row],
            result.upper[row],
            alpha=0.3,
            label="0.95 band",
        )
        axes.plot(result.mean[row], label="mean")
        axes.plot(truth[row], "k", linewidth=0.8, label="truth")
        axes.set(title=f"row {row}", xlabel="column")
    slices[0].legend()
    if isinstance(model.network, PaperPRL):
        with torch.no_grad():
            drawn = model.network.published_samples(torch.from_numpy(noisy)[None], _SAMPLES)
            samples = [sample[0].numpy() for sample in drawn]
    else:
        samples = result.sample(_SAMPLES)
    for axes, score in zip(histograms, (psnr, ssim), strict=True):
        axes.hist([score(sample, truth, level.top) for sample in samples], 25)
        own = score(result.mean, truth, level.top)
        axes.set(xlabel=f"{score.__name__.upper()} of samples (of the mean: {own:.3f})")
    figure.savefig(path, dpi=90)


def tables(
    data: Annotated[Path, typer.Argument(help="Holds set12/ and bsd68/.")],
    model: str = "default",
    level: Annotated[
        list[str] | None, typer.Option(help="Such as poisson-2; all by default.")
    ] = None,
    sets: Annotated[list[str] | None, typer.Option("--set", help="set12, bsd68 or both.")] = None,
    figures: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path(
        "runs/figures"
    ),
) -> None:
    """Print SSIM, PSNR and 95% coverage, and draw a figure for each level."""
    loaded, rows = load_model(model), {"poisson": {}, "gaussian": {}}
    figures.mkdir(parents=True, exist_ok=True)
    for noise in [Level.parse(text) for text in level] if level else LEVELS:
        for name in sets or ["set12", "bsd68"]:
            rng, scores = np.random.default_rng(0), []
            for path in sorted((data / name).glob("*.png")):
                noisy, truth = noise.observe(read(path) / 255, rng)
                result = run(noisy, loaded)
                quality = [score(result.mean, truth, noise.top) for score in (ssim, psnr)]
                scores.append([*quality, 100 * coverage(truth, result.lower, result.upper)])
                if (name, path.stem) == ("set12", "01"):
                    _draw(loaded, noise, noisy, truth, figures / f"{noise}.png")
            rows[noise.kind][name, noise.amount] = np.mean(scores, 0)
    for kind, table in rows.items():
        if table:
            show(kind.title(), pd.DataFrame(table, ["SSIM", "PSNR", "coverage"]).T.sort_index(), 4)


if __name__ == "__main__":
    typer.run(tables)
