"""Fine-tune a `calibrated` model to one of the paper's noise levels."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from napari_prl.inference.device import choose_device
from napari_prl.learn.loop import Recipe, Trainer
from napari_prl.model.guarded import without_guard
from napari_prl.model.library import load_model
from training.levels import Level, Photographs
from training.stage import checkpoint_beside, held_out, run_stage, validate


def specialise(
    data: Annotated[Path, typer.Argument(help="Holds train400/.")],
    output: Path,
    level: Annotated[str, typer.Option(help="Such as poisson-2 or gaussian-25.")],
    start: str = "default",
    seconds: float = 120,
    mixed: Annotated[bool, typer.Option(help="bfloat16; slow on CPUs that lack it.")] = True,
    device: str = "auto",
) -> None:
    """The paper trains a network for each level; this is the like-for-like of ours."""
    noise, place, model = Level.parse(level), choose_device(device), load_model(start)
    model.network = without_guard(model.network)
    validation = held_out(Photographs(data, "validation", noise, 112, 16), 3, place)
    trainer = Trainer(
        model.network,
        Photographs(data, "train", noise, 96, 8),
        partial(validate, batches=validation),
        Recipe(seconds=seconds, rate=2e-4, muon_rate=1e-3, mixed=mixed, validations=3),
        place,
        checkpoint_beside(output),
    )
    model.provenance.append(run_stage("specialising", trainer, level=level, data="Train400"))
    model.name = f"{model.name} {level}"
    model.save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(specialise)
