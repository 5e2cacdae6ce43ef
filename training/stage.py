"""Run one stage of a recipe: validation on held-out patches, a log, and the provenance."""

import platform
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from napari_prl.learn.loop import Batches, Trainer, Validated
from napari_prl.model import losses
from napari_prl.model.generator import Batch, Generator
from napari_prl.model.posterior import Posterior
from training.workers import in_workers


def held_out(batches: Batches, count: int, device: torch.device) -> list[Batch]:
    """Fixed validation batches."""
    drawn = in_workers(
        lambda n: batches(np.random.default_rng([99, n])),
        range(count),
        count // 4 * (device.type != "cpu"),
    )
    return [batch.to(device) for batch in drawn]


def _reaches(posterior: Posterior) -> tuple[Tensor, ...]:
    """From the mean to the lower and to the upper bound of 95%."""
    return posterior.offsets(torch.tensor(stats.norm.interval(0.95)).to(posterior.mean)).unbind(1)


def validate(network: Generator, batches: list[Batch]) -> Validated:
    """The posterior's loss, the gain over the input in dB, and the coverage at 95%."""
    rng, rows = torch.Generator().manual_seed(0), []
    for batch in batches:
        posterior = network(batch.noisy, neighbours=batch.neighbours)
        loss = losses.posterior_loss(posterior, batch, losses.draw_windows(batch.noisy, rng))
        error = (batch.clean - posterior.mean).masked_fill(batch.noisy.isnan(), torch.nan)
        before, after = (e.square().nanmean((1, 2)) for e in (batch.clean - batch.noisy, error))
        lower, upper = _reaches(posterior)
        inside = ((lower <= error) & (error <= upper)).sum() / error.isfinite().sum()
        gain = (10 * (before / after).log10()).clamp(-25, 25).nanmean()
        rows.append([float(loss), float(gain), float(inside)])
    return dict(zip(("loss", "gain_db", "coverage"), np.mean(rows, 0).tolist(), strict=True))


@torch.no_grad()
def calibrate(network: Generator, batches: list[Batch]) -> float:
    """Scale the intervals to hold 95% of these batches' pixels, and return the factor."""
    needed = []
    for batch in batches:
        posterior = network(batch.noisy, joint=False, neighbours=batch.neighbours)
        error, (lower, upper) = batch.clean - posterior.mean, _reaches(posterior)
        needed.append((error / torch.where(error < 0, lower, upper))[~batch.noisy.isnan()].abs())
    factor = float(np.quantile(torch.cat(needed).cpu(), 0.95))
    network.widen(factor)
    return factor


def run_stage(name: str, trainer: Trainer, **details: Any) -> dict[str, Any]:
    """Train to the end of the budget, keep the best weights, and return the stage's record.

    A stage whose rate does not fall to 0 keeps its last weights, for the next stage to anneal:
    until then they validate worse than the annealed ones that it started from.
    """
    for step in trainer.run():
        if trainer.spoiled_steps > 10 + step.step / 20:
            raise FloatingPointError(
                f"The gradient was not finite in {trainer.spoiled_steps} steps, so those patches "
                "teach nothing. If the loss is compiled, train without that; else check the data."
            )
        if step.scores:
            scores = ", ".join(f"{key} {value:.4f}" for key, value in step.scores.items())
            print(f"{name}: step {step.step}, {step.seconds:.0f} s, {scores}", flush=True)
    kept = trainer.history[-1]
    if not trainer.recipe.final_rate:
        kept = min(trainer.history, key=lambda scores: scores["loss"])
        trainer.network.load_state_dict(trainer.best)
    trainer.network.eval()
    hardware = f"{torch.get_num_threads()} {platform.machine()} CPU threads"
    if trainer.device.type == "cuda":
        hardware = torch.cuda.get_device_name(trainer.device)
    return {
        "stage": name,
        "steps": trainer.step,
        "seconds": round(trainer.seconds),
        "hardware": hardware,
        "recipe": trainer.recipe.model_dump(exclude_defaults=True),
        "validation": kept,
        **details,
    }


def checkpoint_beside(output: Path) -> Path:
    """Where a stage keeps its state. Running the same command again resumes from it."""
    return output.with_suffix(".checkpoint")
