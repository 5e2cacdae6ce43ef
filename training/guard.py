"""Fit a guard to a model's own mistakes. See README.md in this folder."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
import typer
from safetensors.torch import load_file, save
from torch import Tensor, nn

from napari_prl.files import atomic
from napari_prl.model.file import Model
from napari_prl.model.generator import Batch
from napari_prl.model.guard import LEVELS, Guard
from napari_prl.model.guarded import GuardedPRL, with_guard, without_guard
from napari_prl.model.library import load_model
from napari_prl.model.losses import pinball
from training.corpus import Split
from training.guard_cases import SHARES, STACK_SHARES, Cases, gauge_cases, verdict_cases
from training.stacks import StackMixture

_SIDE, _BATCH, _PART, _BATCHES_IN_A_FILE = 128, 20, 4, 25
_MOST_GAIN, _BENEFIT_OF_DOUBT = 4.0, 0.01
_MOST_COST, _HARM_WEIGHT = 8.0, 2.0
_DECAY, _JITTER = 0.05, 0.03

Drawing = Callable[[GuardedPRL, Batch, np.random.Generator], Cases]
Loss = Callable[[Tensor, Cases], Tensor]


def _balanced(miss: Tensor, level: Tensor | float) -> Tensor:
    return pinball(miss, level) / (level * (1 - level)) ** 0.5


def gauge_loss(quantiles: Tensor, cases: Cases) -> Tensor:
    return _balanced(cases["noise"][:, None] - quantiles, torch.tensor(LEVELS)).mean()


def verdict_loss(verdict: Tensor, cases: Cases) -> Tensor:
    """A logistic loss whose best odds are the expected gain over the expected harm, and pinballs.

    Harm counts by its amplitude and not in dB, as a few ruined cells ruin an image.
    """
    odds, harm = verdict[:, 0], cases["harm"]
    gain = (-harm).clamp(0, _MOST_GAIN) + _BENEFIT_OF_DOUBT
    cost = (harm / 2).expm1().clamp(0, _MOST_COST) * _HARM_WEIGHT
    choice = gain * F.softplus(-odds) + cost * F.softplus(odds)
    return choice.mean() + 0.65 * _balanced(cases["stretches"] - verdict[:, 1:, None], 0.95).mean()


def fit(
    layers: nn.Sequential,
    loss: Loss,
    training: Cases,
    held_out: Cases,
    steps: int,
    fitted: bool = False,
) -> float:
    """Train `layers` on the cases' "cues", and return the loss on the held-out ones.

    Layers that are `fitted` already go on gently from where they are.
    """
    centre, scale = held_out["cues"].float().mean(0), held_out["cues"].float().std(0) + 0.05
    weight, bias = layers[0].parameters()
    if fitted:
        with torch.no_grad():
            bias += weight @ centre
            weight *= scale
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=_DECAY, fused=True)
    rate = 1e-3 if fitted else 3e-3
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.05)
    for _ in range(steps):
        chosen = torch.randint(len(training["cues"]), (512,))
        cases = {name: rows[chosen].float() for name, rows in training.items()}
        cues = (cases["cues"] - centre) / scale + _JITTER * torch.randn_like(cases["cues"])
        optimiser.zero_grad()
        loss(layers(cues), cases).backward()
        nn.utils.clip_grad_norm_(layers.parameters(), 1)
        optimiser.step()
        schedule.step()
    with torch.no_grad():  # the first layer takes over the centring and scaling
        bias -= weight.div_(scale) @ centre
        return float(loss(layers(held_out["cues"].float()), held_out))


def _gathered(folder: Path, count: int, draw: Callable[[int], Cases]) -> Cases:
    """The cases of `count` batches. They are kept in files, so that a run resumes."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = []
    for first in range(0, count, _BATCHES_IN_A_FILE):
        last = min(count, first + _BATCHES_IN_A_FILE)
        if not (path := folder / f"{first}-{last}.safetensors").exists():
            with atomic(path) as draft:
                draft.write_bytes(save(_joined([draw(number) for number in range(first, last)])))
        parts.append(load_file(path))
    return _joined(parts)


def _joined(parts: list[Cases]) -> Cases:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _for_gauge(cases: Cases) -> Cases:
    return {"cues": cases["plane"], "noise": cases["noise"]}


@torch.no_grad()
def _for_verdict(guard: Guard, cases: Cases) -> Cases:
    pieces = zip(cases.pop("plane").split(2**14), cases.pop("removal").split(2**14), strict=True)
    return cases | {"cues": torch.cat([guard.evidence(a.float(), b.float()) for a, b in pieces])}


def fit_guard(
    data: Annotated[Path, typer.Argument(help="Holds train400/, micrographs/ and stacks/.")],
    output: Path,
    start: Annotated[str, typer.Option(help="Any guard that it has is replaced.")] = "default",
    gauge_patches: int = 128_000,
    verdict_patches: Annotated[int, typer.Option(help="These must be denoised.")] = 39_000,
    steps: int = 30_000,
    specimens: int = 1200,
    seed: int = 0,
    like: Annotated[
        str | None,
        typer.Option(help="A guarded model. Its gauge is kept, and its verdict is fitted further."),
    ] = None,
) -> None:
    """Fit the gauge, and then the verdict. The rest of the model stays as it is."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    model = load_model(start)
    earlier = load_model(like).network if like else None
    if not isinstance(earlier, GuardedPRL | None):
        raise typer.BadParameter(f"{like} has no guard. Leave --like out to fit a new one.")
    network = with_guard(without_guard(model.network), earlier).eval()
    kept = output.with_name(f"{output.stem}-cases") / f"{model.digest[-8:]}-{seed}-{specimens}"

    @cache
    def mixture(split: Split, alone: float) -> StackMixture:
        count = specimens if split == "train" else max(1, specimens // 8)
        return StackMixture(data, split, _SIDE, _BATCH, count, alone, SHARES, STACK_SHARES)

    def gathered(cases: Drawing, alone: float, patches: int) -> Iterator[Cases]:
        """For training, and for validation."""

        def draw(split: Split, number: int) -> Cases:
            rng = np.random.default_rng([seed, split == "train", alone == 1, number])
            parts = mixture(split, alone)(rng).split(_PART)
            return _joined([cases(network, part, rng) for part in parts])

        for split, count in (("train", patches), ("validation", patches // 16)):
            folder = kept / f"{cases.__name__}-{split}"
            yield _gathered(folder, max(1, count // _BATCH), partial(draw, split))

    guard, losses, patches, done = network.guard, {}, {"verdict": verdict_patches}, steps // 2
    if not earlier:  # the gauge never sees D's result, so it suits any weights
        training, held_out = map(_for_gauge, gathered(gauge_cases, 1, gauge_patches))
        losses["gauge"] = fit(guard.gauge, gauge_loss, training, held_out, steps)
        patches["gauge"], done = gauge_patches, done + steps
    training, held_out = (
        _for_verdict(guard, c) for c in gathered(verdict_cases, 0.6, verdict_patches)
    )
    losses["verdict"] = fit(
        guard.verdict, verdict_loss, training, held_out, steps // 2, fitted=bool(earlier)
    )
    record = {"stage": "guard", "steps": done, "patches": patches, "validation": losses}
    print(record)
    Model(network, model.name, [*model.provenance, record]).save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(fit_guard)
