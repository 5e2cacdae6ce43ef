"""One stage of pretraining for the `calibrated` generator. See README.md in this folder."""

from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from napari_prl.inference.device import choose_device
from napari_prl.learn.loop import Batches, Recipe, Trainer
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL
from napari_prl.model.file import Model, read_model
from napari_prl.model.guarded import without_guard
from napari_prl.model.neighbours import WINDOW_REACH
from training import corpus
from training.farther import farther
from training.large import WithLargePlanes
from training.revive import revive
from training.stacks import StackMixture
from training.stage import calibrate, checkpoint_beside, held_out, run_stage, validate
from training.workers import Replay


def _with_every_layer(start: Model | None) -> Model:
    """Layers that `start` lacks begin with no effect. A guard is left off: it is fitted afresh."""
    architecture = start.network.architecture if start else CalibratedArchitecture()
    every = dict.fromkeys(("context", "noise_floor", "grain"), True)
    changes = {"guard": False, "pooled_odds": False, "reach": WINDOW_REACH}
    network = CalibratedPRL(architecture.model_copy(update=every | changes))
    if start:
        weights = without_guard(start.network).state_dict()
        if start.network.context_reach == 7:
            weights = farther(weights)
        network.load_state_dict(weights, strict=False)
    return Model(network, "default", start.provenance if start else [])


def pretrain(
    data: Annotated[Path, typer.Argument(help="Holds train400/, micrographs/ and stacks/.")],
    output: Path,
    start: Annotated[Path | None, typer.Option(help="A model file to go on from.")] = None,
    seconds: float | None = None,
    steps: int | None = None,
    rate: Annotated[float, typer.Option(help="Scales both learning rates.")] = 1.0,
    outer_rate: Annotated[
        float | None, typer.Option(help="Instead of that, for the first and last layers.")
    ] = None,
    final_rate: float = 0.0,
    patch: int = 96,
    batch: int = 20,
    alone: Annotated[float, typer.Option(help="The share of patches with no context.")] = 0.4,
    reuse: Annotated[
        int,
        typer.Option(help="For a GPU: other cores simulate, and each patch is used this often."),
    ] = 0,
    specimens: int = 1500,
    seed: int = 0,
    mixed: Annotated[bool, typer.Option(help="bfloat16; slow on CPUs that lack it.")] = True,
    compile: Annotated[bool, typer.Option(help="Needs a C++ compiler.")] = True,
    device: str = "auto",
) -> None:
    """Train from scratch, or from an earlier stage."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    model = _with_every_layer(read_model(start) if start else None)
    recipe = Recipe(
        seconds=seconds,
        steps=steps,
        seed=seed,
        rate=1e-3 * (rate if outer_rate is None else outer_rate),
        muon_rate=6e-3 * rate,
        final_rate=final_rate,
        warmup=100,
        # One patch in thirty has a gradient ten times the usual. It must not drown a whole batch.
        **({} if reuse else {"clip_patches": 4, "clip": 15}),
        mixed=mixed,
        compile=compile,
        validations=8,
    )
    place = choose_device(device)
    validation = StackMixture(
        data, "validation", 128, min(batch, 64), max(1, specimens // 12), alone
    )
    batches: Batches = StackMixture(data, "train", patch, batch // max(1, reuse), specimens, alone)
    if reuse:
        batches = Replay(batches, batch, kept=100 * batch, workers=batch, device=place)
    batches = WithLargePlanes(batches, corpus.Shelf(corpus.specimens(specimens, "train"), 128))
    held = held_out(validation, min(2 * batch, 24), place)
    if start and alone < 1 and not checkpoint_beside(output).exists():
        print(f"{revive(model.network.to(place), held[:8])} dead units start afresh")
    trainer = Trainer(
        model.network,
        batches,
        partial(validate, batches=held),
        recipe,
        place,
        checkpoint_beside(output),
    )
    sources = f"Train400, public micrographs and stacks, and {specimens} simulated specimens"
    record = run_stage("pretraining", trainer, patch=patch, batch=batch, reuse=reuse, data=sources)
    if not final_rate:
        record["widened"] = calibrate(model.network, held)
    model.provenance.append(record)
    model.save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(pretrain)
