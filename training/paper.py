"""Train the `paper` generator at one noise level, by the published recipe."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from napari_prl.inference.device import choose_device
from napari_prl.learn.loop import Batches, Recipe, Trainer, Validated
from napari_prl.model.file import Model
from napari_prl.model.generator import Generator
from napari_prl.model.paper import PaperArchitecture, PaperPRL
from training.levels import Level, Photographs
from training.stage import checkpoint_beside, held_out, run_stage, validate
from training.warm_start import Regression, pass_through
from training.workers import Replay

_PATCH = 40


def train_paper(
    data: Annotated[Path, typer.Argument(help="Holds train400/.")],
    output: Path,
    level: Annotated[str, typer.Option(help="Such as poisson-2 or gaussian-25.")],
    steps: int = 279_300,
    seconds: Annotated[float | None, typer.Option(help="Fits the schedule into this time.")] = None,
    batch: int = 128,
    warm_steps: Annotated[
        int, typer.Option(help="First train D alone by regression, and use Muon. Not as published.")
    ] = 0,
    workers: Annotated[int, typer.Option(help="For a GPU: processes that cut patches.")] = 0,
    samples: int = 1000,
    seed: int = 0,
    mixed: Annotated[bool, typer.Option(help="bfloat16; slow on CPUs that lack it.")] = True,
    device: str = "auto",
) -> None:
    """Train, then scale the intervals to cover on photographs that were held out."""
    torch.manual_seed(seed)
    noise, place = Level.parse(level), choose_device(device)
    shift = 0.5 * (noise.kind == "poisson")
    network = PaperPRL(
        PaperArchitecture(scale=noise.top, shift=shift, samples=samples, patch=_PATCH)
    )
    fitting, checking = held_out(Photographs(data, "validation", noise, 64, 48), 2, place)
    batches: Batches = Photographs(data, "train", noise, _PATCH, batch)
    if workers:
        batches = Replay(batches, batch, kept=100 * batch, workers=workers, device=place)
    records = []
    details = {"level": level, "batch": batch, "data": "Train400"}

    def squared_error(network: Generator) -> Validated:
        error = (network(fitting.noisy).mean - fitting.clean).square().mean() / noise.top**2
        return {"loss": float(error), "psnr": float(-10 * error.log10())}

    schedule: dict[str, Any] = {"rate": 1e-3, "schedule": "paper"}
    if warm_steps:
        warm = Regression(network.architecture)
        recipe = Recipe(steps=warm_steps, seed=seed + 1, rate=1e-3, muon_rate=1e-2, mixed=mixed)
        kept = checkpoint_beside(output.with_stem(f"{output.stem}-warm"))
        trainer = Trainer(warm, batches, lambda _: warm.score(fitting), recipe, place, kept)
        records.append(run_stage("regression", trainer, **details))
        network.load_state_dict(warm.state_dict())
        pass_through(network)
        schedule = {"rate": 5e-5, "muon_rate": 1e-3}
    recipe = Recipe(steps=steps, seconds=seconds, seed=seed, clip=100, mixed=mixed, **schedule)
    trainer = Trainer(network, batches, squared_error, recipe, place, checkpoint_beside(output))
    records.append(run_stage("paper", trainer, **details))
    network.calibrate(fitting)
    with torch.no_grad():
        records[-1]["calibrated"] = validate(network, [checking])
    print(records)
    Model(network, f"paper {level}", records).save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(train_paper)
