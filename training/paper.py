"""Train the `paper` generator at one noise level, by the published recipe."""

from pathlib import Path
from typing import Annotated

import torch
import typer

from napari_prl.inference.device import choose_device
from napari_prl.learn.loop import Recipe, Scores, Trainer
from napari_prl.model.file import Model
from napari_prl.model.generator import Generator
from napari_prl.model.paper import PaperArchitecture, PaperPRL
from training.levels import Level, Photographs
from training.stage import checkpoint_beside, held_out, run_stage, validate


def train_paper(
    data: Annotated[Path, typer.Argument(help="Holds train400/.")],
    output: Path,
    level: Annotated[str, typer.Option(help="Such as poisson-2 or gaussian-25.")],
    steps: int = 279_300,
    seconds: Annotated[float | None, typer.Option(help="Fits the schedule into this time.")] = None,
    batch: int = 128,
    samples: int = 1000,
    seed: int = 0,
    mixed: Annotated[bool, typer.Option(help="bfloat16; slow on CPUs that lack it.")] = True,
    device: str = "auto",
) -> None:
    """Train, then scale the intervals to cover on photographs that were held out."""
    torch.manual_seed(seed)
    noise, place = Level.parse(level), choose_device(device)
    shift = 0.5 * (noise.kind == "poisson")
    network = PaperPRL(PaperArchitecture(scale=noise.top, shift=shift, samples=samples))
    fitting, checking = held_out(Photographs(data, "validation", noise, 64, 48), 2, place)

    def squared_error(network: Generator) -> Scores:
        error = (network(fitting.noisy).mean - fitting.clean).square().mean() / noise.top**2
        return {"loss": float(error), "psnr": float(-10 * error.log10())}

    recipe = Recipe(
        steps=steps, seconds=seconds, seed=seed, rate=1e-3, schedule="paper", clip=100, mixed=mixed
    )
    batches = Photographs(data, "train", noise, 40, batch)
    trainer = Trainer(network, batches, squared_error, recipe, place, checkpoint_beside(output))
    record = run_stage("paper", trainer, level=level, batch=batch, data="Train400")
    network.calibrate(fitting)
    with torch.no_grad():
        record["calibrated"] = validate(network, [checking])
    print(record)
    Model(network, f"paper {level}", [record]).save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(train_paper)
