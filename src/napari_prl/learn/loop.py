"""The one training loop, for pretraining and for fine-tuning."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, Field, model_validator
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from napari_prl.files import atomic
from napari_prl.learn.muon import Muon
from napari_prl.model.generator import Batch, Generator

Batches = Callable[[np.random.Generator], Batch]
Validated = dict[str, float]  # "loss", lower is better, chooses between checkpoints


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """How to train. It ends when `seconds` or `steps` is spent, whichever comes first."""

    seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    steps: int | None = Field(None, gt=0)
    seed: int = 0
    rate: float = 5e-4  # AdamW's
    muon_rate: float = 0.0  # if not 0, Muon trains the hidden filters
    schedule: Literal["linear", "paper"] = "linear"
    final_rate: float = 0.0  # where the linear schedule ends, relative to its start
    warmup: int = 20
    clip: float = 1.0  # the most that a gradient's norm counts for
    clip_patches: int | None = None  # clip this many together, and not the whole batch
    mixed: bool | None = None  # bfloat16 convolutions; by default on CUDA only
    compile: bool = False
    validations: int = 10
    checkpoint_seconds: float = 45

    @model_validator(mode="after")
    def _has_budget(self) -> Self:
        if self.seconds is None and self.steps is None:
            raise ValueError("training needs a budget: give seconds or steps")
        return self

    def rate_factor(self, step: int, spent: float) -> float:
        """The learning rate relative to its peak, with `spent` of the budget gone."""
        if self.schedule == "paper":
            return 0.1 ** sum(spent >= drop for drop in (0.2, 0.4, 0.53))
        decay = self.final_rate + (1 - self.final_rate) * min(1, (1 - spent) / 0.8)
        return decay * min(1, (step + 1) / self.warmup)


@dataclass(frozen=True)
class Step:
    """Where training stands. `scores` is there on the steps that were validated."""

    step: int
    seconds: float
    spent: float
    loss: float
    scores: Validated | None


def drafted(network: Generator, validate: Callable[[Generator], Validated]) -> Validated:
    """Validate with the network's cheaper posterior."""
    network.draft = True
    with torch.no_grad():
        scores = validate(network.eval())
    network.draft = False
    return scores


class Trainer:
    """Trains `network` in place, and keeps the weights that validated best.

    Each step's randomness follows from the seed and the step's number alone, so a run with
    a budget of steps that resumes from `checkpoint` ends as an unbroken one does.
    """

    def __init__(
        self,
        network: Generator,
        batches: Batches,
        validate: Callable[[Generator], Validated],
        recipe: Recipe,
        device: torch.device,
        checkpoint: Path | None = None,
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batches, self.validate, self.recipe = batches, validate, recipe
        self.device, self.checkpoint = device, checkpoint
        self.step, self.seconds = 0, 0.0
        self.spoiled_steps = 0  # with a gradient that was not finite, and so was left out
        self.history: list[Validated] = []
        self.best = self._weights()

        hidden = network.hidden_filters() if recipe.muon_rate else []
        others = [p for p in network.parameters() if p not in set(hidden)]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, recipe.rate, (0.9, 0.99), weight_decay=0, fused=True)
        ]
        if hidden:
            self._optimisers.append(Muon(hidden, recipe.muon_rate))
        self._loss = torch.compile(network.loss, dynamic=False) if recipe.compile else network.loss
        if checkpoint is not None and checkpoint.exists():
            self._resume(checkpoint)

    @property
    def spent(self) -> float:
        """The share of the budget that is gone."""
        seconds, steps = self.recipe.seconds or math.inf, self.recipe.steps or math.inf
        return min(1.0, max(self.seconds / seconds, self.step / steps))

    def run(self) -> Iterator[Step]:
        """Train, yielding after each step. The starting weights are validated first."""
        origin, saved = time.perf_counter() - self.seconds, self.seconds
        if not self.history:
            yield Step(0, 0.0, 0.0, math.nan, self.score())
        while self.spent < 1:
            stage = int(self.spent * self.recipe.validations)
            loss = self._train_step()
            self.seconds = time.perf_counter() - origin
            due = int(self.spent * self.recipe.validations) > stage
            scores = self.score() if due else None
            if self.checkpoint and (due or self.seconds - saved > self.recipe.checkpoint_seconds):
                self._save(self.checkpoint)
                saved = self.seconds
            yield Step(self.step, self.seconds, self.spent, loss, scores)

    def score(self) -> Validated:
        """Validate the present weights, and keep them if they are the best so far."""
        scores = drafted(self.network, self.validate)
        if self.history and scores["loss"] < min(past["loss"] for past in self.history):
            self.best = self._weights()
        self.history.append({"step": self.step, "seconds": self.seconds, **scores})
        return scores

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.network.state_dict().items()}

    def _train_step(self) -> float:
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, self.step])
        batch = self.batches(rng).to(self.device)
        parts = list(batch.split(recipe.clip_patches)) if recipe.clip_patches else [batch]
        parameters = list(self.network.train().parameters())
        losses, gradients = zip(*(self._clipped(part, rng) for part in parts), strict=True)
        self.spoiled_steps += any(some is None for some in gradients)
        if finite := [some for some in gradients if some is not None]:
            for parameter, *some in zip(parameters, *finite, strict=True):
                reached = [gradient for gradient in some if gradient is not None]
                parameter.grad = reduce(Tensor.add_, reached) if reached else None
            factor = recipe.rate_factor(self.step, self.spent)
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * factor
                optimiser.step()
        self.step += 1
        return float(np.mean(losses))

    def _clipped(
        self, batch: Batch, rng: np.random.Generator
    ) -> tuple[float, list[Tensor | None] | None]:
        """The loss, and each parameter's clipped gradient unless one is not finite."""
        recipe, network = self.recipe, self.network
        mixed = self.device.type == "cuda" if recipe.mixed is None else recipe.mixed
        network.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
            loss = self._loss(batch, torch.Generator().manual_seed(int(rng.integers(2**62))))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
        return loss.item(), [p.grad for p in network.parameters()] if norm.isfinite() else None

    def _save(self, path: Path) -> None:
        parts = {"now": self.network.state_dict(), "best": self.best}
        for number, optimiser in enumerate(self._optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                parts[f"{number}/{index}"] = state
        tensors = {
            f"{part}:{name}": value.contiguous()
            for part, values in parts.items()
            for name, value in values.items()
        }
        with atomic(path) as draft:
            run = json.dumps([self.step, self.seconds, self.history])
            draft.write_bytes(save(tensors, {"run": run}))  # so that a full disk is an OSError

    def _resume(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        with safe_open(path, "pt") as file:
            self.step, self.seconds, self.history = json.loads(file.metadata()["run"])
            for key in file.keys():  # noqa: SIM118 (the file is not iterable)
                part, name = key.split(":")
                # A copy, or the file would stay mapped, and Windows could not replace it.
                parts.setdefault(part, {})[name] = file.get_tensor(key).to(self.device, copy=True)
        self.network.load_state_dict(parts["now"])
        self.best = parts["best"]
        for number, optimiser in enumerate(self._optimisers):
            for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
                # Fused AdamW needs its moments in the parameter's own memory layout.
                optimiser.state[parameter] = {
                    name: torch.empty_like(parameter).copy_(value)
                    if value.ndim
                    else value.to(self.device)
                    for name, value in parts.get(f"{number}/{index}", {}).items()
                }
