"""Fine-tuning a model on a user's pairs, and making sure that it got better."""

import copy
import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl import __version__
from napari_prl.inference.engine import Engine
from napari_prl.inference.plan import ContextLike
from napari_prl.learn import loop
from napari_prl.learn.examples import Example, draw_batch
from napari_prl.learn.pairs import Pairs
from napari_prl.learn.planes import aligned_planes
from napari_prl.learn.scores import Prediction, average
from napari_prl.learn.split import Split, prepare, some_of
from napari_prl.model import losses
from napari_prl.model.file import Model
from napari_prl.model.generator import Batch, Generator
from napari_prl.model.guarded import GuardedPRL, with_guard, without_guard
from napari_prl.model.report import PairFit, Report, Scores

_PATCH, _BATCH, _RATE = 64, 8, 5e-4
_TOLERATED = (0.95, 0.96)  # on the wide side, as new specimens differ more than those seen
_CALIBRATING_PLANES, _CALIBRATING_SIDE = 16, 384
_SAME_DB = 0.05
_HARM_DB = 0.3


@dataclass(frozen=True)
class Preview:
    """A held-out crop: as observed, by the starting model, and by the present weights."""

    noisy: NDArray[np.float32]
    before: NDArray[np.float32]
    after: NDArray[np.float32]


@dataclass(frozen=True)
class FineTuning:
    """What to train, and for how long. Training state is kept in a hidden file `beside` a path."""

    pairs: Pairs
    start: Engine
    name: str
    seconds: float | None = None
    steps: int | None = None
    context: ContextLike = "auto"
    seed: int = 0
    beside: Path | None = None

    def run(
        self, stopped: Callable[[], bool] = lambda: False
    ) -> Iterator[PairFit | loop.Step | Preview | Model]:
        """Yield each pair's fit, then each step of training, and last the model.

        Once `stopped`, it goes straight on to the best model so far. The checkpoint is removed
        only when the caller comes back after taking the model.
        """
        began = time.perf_counter()
        split = yield from prepare(self.pairs, _usable(self.context, self.start), self.seed)
        scoring = time.perf_counter()
        before = _score(split.testing, self.start)
        # Scoring and calibrating at the end take about eight times as long as that did.
        overhead = time.perf_counter() - began + 8 * (time.perf_counter() - scoring)
        rng = np.random.default_rng(self.seed)
        validation = _Validation(draw_batch(split.choosing, 24, 96, rng).to(self.start.device))
        trainer = self._trainer(split, validation, overhead)
        for step in trainer.run():
            yield step
            if step.scores and validation.preview:
                yield validation.preview
            if stopped():
                break
        if trainer.history[-1]["step"] < trainer.step:
            trainer.score()
        _choose_weights(trainer, without_guard(self.start.network), validation)
        network = self._guarded_if_free(trainer.network.eval(), split)
        candidate = self._calibrated(network, split, validation.batch)
        yield self._judged(candidate, split, before, trainer)
        if trainer.checkpoint is not None:
            trainer.checkpoint.unlink(missing_ok=True)

    def _trainer(self, split: Split, validation: "_Validation", overhead: float) -> loop.Trainer:
        """For a copy of the starting model. Up to half of the seconds go to `overhead`."""
        model, checkpoint = self.start.model, None
        seconds = self.seconds and max(self.seconds / 2, self.seconds - overhead)
        recipe = loop.Recipe(
            seconds=seconds,
            steps=self.steps,
            seed=self.seed + len(model.provenance),  # new patches when training goes on
            rate=_RATE,
            validations=int(np.clip((seconds or (self.steps or 0) / 10) / 8, 3, 30)),
        )
        if self.beside is not None:  # named so that only this same job resumes from it
            job = hashlib.sha256(f"{model.digest} {self.seed} {split.digest}".encode())
            name = f".{self.beside.stem}.{job.hexdigest()[:12]}.checkpoint"
            checkpoint = self.beside.with_name(name)
        batches = partial(draw_batch, split.training, _BATCH, _PATCH)
        network = without_guard(model.network)
        return loop.Trainer(network, batches, validation, recipe, self.start.device, checkpoint)

    def _guarded_if_free(self, network: Generator, split: Split) -> Generator:
        """With the starting model's guard, unless that hands back noise that has been learned."""
        if not isinstance(start := self.start.model.network, GuardedPRL):
            return network
        guarded = with_guard(network.cpu(), like=start)
        bare_db, guarded_db = (
            _score(split.choosing, Engine(Model(one, self.name), str(self.start.device))).psnr
            for one in (network, guarded)
        )
        return guarded if guarded_db > bare_db - _SAME_DB else network

    def _calibrated(self, network: Generator, split: Split, batch: Batch) -> Model:
        """A few held-out planes may be easy by chance, and the training planes flatter. So the
        intervals are made as wide as the more demanding of the two asks.
        """
        network.zero_grad()
        network.calibrate(batch)
        candidate = Model(network.cpu().eval(), self.name)
        engine, factors = Engine(candidate, str(self.start.device)), []
        for examples in (
            split.choosing,
            some_of(split.training, _CALIBRATING_PLANES, _CALIBRATING_SIDE),
        ):
            found = (Prediction.of(example, engine).stretches() for example in examples)
            pixels, regions = map(np.concatenate, zip(*found, strict=True))
            # The width that suits regions, as far as the pixels' coverage allows.
            wanted = np.quantile(regions, 0.95) if len(regions) else 1
            factors.append(float(np.clip(wanted, *np.quantile(pixels, _TOLERATED))))
        # Against a noisy reference, no width at all can seem enough.
        noisy = np.mean([example.allowance for example in split.training]) > 0.5
        network.widen(max(*factors, 1 if noisy else 1e-3))
        return candidate

    def _judged(
        self, candidate: Model, split: Split, before: Scores, trainer: loop.Trainer
    ) -> Model:
        """The candidate with its report, or the starting weights if those score as well."""
        start, after = (
            self.start.model,
            _score(split.testing, Engine(candidate, str(self.start.device))),
        )
        report = partial(Report, before=before, pairs=split.fits, left_out=split.left_out)
        gain, drift = after.psnr - before.psnr, _miscalibration(after) - _miscalibration(before)
        if not (gain >= 0 and drift <= 0.01 and (gain > 0.02 or drift < -0.005)):
            message = (
                f"Nothing was gained in {trainer.step} steps, so the weights are unchanged. The "
                f"trained ones scored {gain:+.3f} dB, and covered {after.coverage:.1%} of pixels "
                f"and {after.region_coverage:.1%} of regions. More pairs or more time may help."
            )
            verdict = report(after=before, improved=False, message=message)
            return Model(copy.deepcopy(start.network), self.name, list(start.provenance), verdict)
        stage = {
            "stage": "fine-tuning",
            "from": start.name,
            "steps": trainer.step,
            "seconds": round(trainer.seconds),
            "hardware": trainer.device.type,
            "data": split.sources,
            "date": f"{datetime.now(UTC):%Y-%m-%d}",
            "version": __version__,
        }
        message = f"Held-out PSNR rose by {gain:.2f} dB in {trainer.step} steps."
        if drift < -0.005:
            message += f" Coverage went from {before.coverage:.1%} to {after.coverage:.1%}."
        verdict = report(after=after, improved=True, message=message)
        return Model(candidate.network, self.name, [*start.provenance, stage], verdict)


class _Validation:
    """Scores a network on one held-out batch, and keeps a preview of its busiest patch."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.preview: Preview | None = None

    def __call__(self, network: Generator) -> loop.Validated:
        batch = self.batch
        posterior = network(batch.noisy, neighbours=batch.neighbours)
        windows = losses.draw_windows(batch.noisy, torch.Generator().manual_seed(0))
        error = (batch.clean - posterior.mean).square().nanmean((1, 2))
        gain = 10 * ((batch.clean - batch.noisy).square().nanmean((1, 2)) / error).log10()
        shown = int(batch.clean.nan_to_num().std((1, 2)).argmax())
        noisy, mean = (planes[shown].cpu().numpy() for planes in (batch.noisy, posterior.mean))
        self.preview = Preview(noisy, self.preview.before if self.preview else mean, mean)
        loss = losses.posterior_loss(posterior, batch, windows)
        return {"loss": float(loss), "gain_db": float(gain.nanmean())}


def _usable(context: ContextLike, engine: Engine) -> ContextLike:
    return None if engine.network.context_margin is None else context


def _score(examples: list[Example], engine: Engine) -> Scores:
    return average(Prediction.of(example, engine).scores() for example in examples)


def _miscalibration(scores: Scores) -> float:
    """How far pixels and regions fall short of 93%, and how far even the reference is past 97%."""
    short = sum(max(0.0, 0.93 - found) for found in (scores.coverage, scores.region_coverage))
    return short + max(0.0, scores.reference_coverage - 0.97)


def _choose_weights(trainer: loop.Trainer, start: Generator, validation: _Validation) -> None:
    """The best, or halfway back to the start if that denoises as well, as it forgets less."""
    network, best, first = trainer.network, trainer.best, start.state_dict()
    halfway = {name: v.lerp(first[name], 0.5) if v.ndim else v for name, v in best.items()}
    gains = []
    for weights in (halfway, best):
        network.load_state_dict(weights)
        gains.append(loop.drafted(network, validation)["gain_db"])
    if gains[0] > gains[1] - _SAME_DB:
        network.load_state_dict(halfway)


def evaluate_pairs(pairs: Pairs, engine: Engine, context: ContextLike = "auto") -> Report:
    """Score a model on every pair, holding one in memory at a time."""
    fits, rows, left_out, harmed = [], [], list[str](), []
    for _, pair in aligned_planes(pairs, left_out, _usable(context, engine)):
        example = Example.of(pair)
        fits.append(example.fit)
        rows.append(row := Prediction.of(example, engine).scores())
        if row.psnr < row.input_psnr - _HARM_DB:
            harmed.append(example.fit.name)
    return Report(after=average(rows), pairs=fits, left_out=left_out, harmed=harmed)
