"""Fine-tuning a model on a user's pairs, and making sure that it got better."""

import copy
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl import __version__
from napari_prl.inference.engine import Engine
from napari_prl.inference.tiles import Box
from napari_prl.learn import loop
from napari_prl.learn.examples import NOISY, Example, draw_batch
from napari_prl.learn.pairs import Pairs
from napari_prl.learn.planes import aligned_planes
from napari_prl.learn.scores import Prediction, average
from napari_prl.model import losses
from napari_prl.model.file import Model
from napari_prl.model.generator import Generator
from napari_prl.model.report import PairFit, Report, Scores

_PATCH, _BATCH, _RATE = 64, 8, 5e-4
_HELD_OUT = 0.2
_MOST_HELD_OUT_PLANES, _MOST_HELD_OUT_SIDE = 6, 768
_TOLERATED = (0.95, 0.965)  # on the wide side, as new specimens differ more than held-out ones
_SAME_DB = 0.05


@dataclass(frozen=True)
class Preview:
    """A held-out crop: as observed, by the starting model, and by the present weights."""

    noisy: NDArray[np.float32]
    before: NDArray[np.float32]
    after: NDArray[np.float32]


def _miscalibration(scores: Scores) -> float:
    """How far outside 93 to 97% the coverage of pixels and of regions lies."""
    return sum(max(0.0, abs(c - 0.95) - 0.02) for c in (scores.coverage, scores.region_coverage))


class FineTuning:
    """Drain `prepare`, then `train`, then call `finish`. `train` may be stopped early.

    Held-out data is cut in two. One half chooses the best weights and sets the intervals'
    width; the other, which has had no say in either, is what the report scores.
    """

    def __init__(self, pairs: Pairs, start: Engine, seed: int = 0) -> None:
        self.pairs, self.start, self.seed = pairs, start, seed
        self.fits: list[PairFit] = []
        self.left_out: list[str] = []
        self.preview: Preview | None = None
        self._training: list[Example] = []
        self._choosing: list[Example] = []
        self._testing: list[Example] = []

    def prepare(self) -> Iterator[PairFit]:
        """Match each pair and yield its fit, then hold some out and score the starting model."""
        blind = Engine("default", str(self.start.device))
        specimens, examples = [], []
        for specimen, pair in aligned_planes(self.pairs, self.left_out):
            specimens.append(specimen)
            examples.append(Example.of(pair, blind))
            self.fits.append(pair.fit)
            yield pair.fit
        self._hold_out(specimens, examples)
        began = time.perf_counter()
        self._before = self._score(self.start)
        self._scoring_seconds = time.perf_counter() - began
        rng = np.random.default_rng(self.seed)
        self._validation = draw_batch(self._choosing, 24, 96, rng).to(self.start.device)

    def _hold_out(self, specimens: list[int], examples: list[Example]) -> None:
        """Whole specimens if there are several; or else the same strip of every image."""
        distinct = np.random.default_rng(self.seed).permutation(np.unique(specimens))
        chosen = distinct[: max(1, round(_HELD_OUT * len(distinct)))][:_MOST_HELD_OUT_PLANES]
        held: list[Example] = []
        for number, (specimen, example) in enumerate(zip(specimens, examples, strict=True)):
            if len(distinct) == 1:
                strip, rest = example.cut(max(0.25, 24 / max(example.shape)))
                held.append(strip)
                self._training.append(rest)
            elif specimen in chosen:
                held.append(example)
                self.fits[number] = self.fits[number].model_copy(update={"held_out": True})
            else:
                self._training.append(example)
        for example in held[:: -(-len(held) // _MOST_HELD_OUT_PLANES)]:
            whole = Box(0, 0, *example.shape)
            top, left = (max(0, length - _MOST_HELD_OUT_SIDE) // 2 for length in example.shape)
            middle = Box(top, left, top + _MOST_HELD_OUT_SIDE, left + _MOST_HELD_OUT_SIDE) & whole
            choosing, testing = example.crop(middle).cut(0.5)
            self._choosing.append(choosing)
            self._testing.append(testing)

    def _score(self, engine: Engine) -> Scores:
        return average(Prediction.of(example, engine).scores() for example in self._testing)

    def _validate(self, network: Generator) -> loop.Scores:
        batch = self._validation
        posterior = network(batch.noisy)
        windows = losses.draw_windows(batch.noisy, torch.Generator().manual_seed(0))
        error = (batch.clean - posterior.mean).square().nanmean((1, 2))
        gain = 10 * ((batch.clean - batch.noisy).square().nanmean((1, 2)) / error).log10()
        shown = int(batch.clean.nan_to_num().std((1, 2)).argmax())
        noisy, mean = (planes[shown].cpu().numpy() for planes in (batch.noisy, posterior.mean))
        self.preview = Preview(noisy, self.preview.before if self.preview else mean, mean)
        loss = losses.posterior_loss(posterior, batch, windows)
        return {"loss": float(loss), "gain_db": float(gain.nanmean())}

    def checkpoint(self, target: Path) -> Path:
        """A hidden file beside `target`, named so that only this same job resumes from it."""
        digest = hashlib.sha256(f"{self.start.model.digest} {self.seed}".encode())
        for example in self._training:
            digest.update(example.layers[NOISY].tobytes())
        return target.with_name(f".{target.stem}.{digest.hexdigest()[:12]}.checkpoint")

    def train(
        self,
        seconds: float | None,
        steps: int | None = None,
        checkpoint: Path | None = None,
        used: float = 0,
    ) -> Iterator[loop.Step]:
        """Train a copy of the starting model.

        Up to half of `seconds` goes to what was `used` already and to what `finish` will need.
        """
        if seconds is not None:
            seconds = max(seconds / 2, seconds - used - 2 * self._scoring_seconds)
        recipe = loop.Recipe(
            seconds=seconds,
            steps=steps,
            seed=self.seed + len(self.start.model.provenance),  # new patches when training goes on
            rate=_RATE,
            validations=int(np.clip((seconds or (steps or 0) / 10) / 8, 3, 30)),
        )
        batches = partial(draw_batch, self._training, _BATCH, _PATCH)
        network = copy.deepcopy(self.start.model.network)
        self._trainer = loop.Trainer(
            network, batches, self._validate, recipe, self.start.device, checkpoint
        )
        return self._trainer.run()

    def _choose_weights(self, network: Generator, best: dict[str, torch.Tensor]) -> None:
        """Go halfway back to the start if that denoises as well, as it forgets less."""
        start = self.start.network.state_dict()
        halfway = {k: v.lerp(start[k], 0.5) if v.ndim else v for k, v in best.items()}
        gains = []
        for weights in (halfway, best):
            network.load_state_dict(weights)
            gains.append(loop.drafted(network, self._validate)["gain_db"])
        if gains[0] > gains[1] - _SAME_DB:
            network.load_state_dict(halfway)

    def _calibrated(self, network: Generator) -> Model:
        network.calibrate(self._validation)
        candidate = Model(network.cpu().eval(), "candidate")
        engine = Engine(candidate, str(self.start.device))
        found = (Prediction.of(example, engine).stretches() for example in self._choosing)
        pixels, regions = map(np.concatenate, zip(*found, strict=True))
        # The width that suits regions, as far as the pixels' coverage allows.
        wanted = np.quantile(regions, 0.95) if len(regions) else 1
        network.widen(float(np.clip(wanted, *np.quantile(pixels, _TOLERATED))))
        return candidate

    def finish(self, name: str) -> Model:
        """The best weights so far, or the starting ones if those score as well."""
        trainer, start, before = self._trainer, self.start.model, self._before
        if not trainer.history or trainer.history[-1]["step"] < trainer.step:
            trainer.score()
        self._choose_weights(trainer.network, trainer.best)
        trainer.network.zero_grad()
        candidate = self._calibrated(trainer.network)
        after = self._score(Engine(candidate, str(self.start.device)))
        report = partial(Report, before=before, pairs=self.fits, left_out=self.left_out)
        gain, drift = after.psnr - before.psnr, _miscalibration(after) - _miscalibration(before)
        if not (gain >= 0 and drift <= 0.01 and (gain > 0.02 or drift < -0.005)):
            message = (
                f"Nothing was gained in {trainer.step} steps, so the weights are unchanged. The "
                f"trained ones scored {gain:+.3f} dB, and covered {after.coverage:.1%} of pixels "
                f"and {after.region_coverage:.1%} of regions. More pairs or more time may help."
            )
            verdict = report(after=before, improved=False, message=message)
            return Model(start.network, name, list(start.provenance), verdict)
        stage = {
            "stage": "fine-tuning",
            "from": start.name,
            "steps": trainer.step,
            "seconds": round(trainer.seconds),
            "hardware": trainer.device.type,
            "data": [str(source) for source in self.pairs.sources],
            "date": f"{datetime.now(UTC):%Y-%m-%d}",
            "version": __version__,
        }
        message = f"Held-out PSNR rose by {gain:.2f} dB in {trainer.step} steps."
        if drift < -0.005:
            message += f" Coverage went from {before.coverage:.1%} to {after.coverage:.1%}."
        verdict = report(after=after, improved=True, message=message)
        return Model(candidate.network, name, [*start.provenance, stage], verdict)

    def release(self) -> None:
        """Free the examples and the optimiser now, whoever still holds this object."""
        self.__dict__.clear()
        torch.cuda.empty_cache()


def evaluate_pairs(pairs: Pairs, engine: Engine) -> Report:
    """Score a model on every pair, holding one in memory at a time."""
    blind, fits, rows, left_out = Engine("default", str(engine.device)), [], [], list[str]()
    for _, pair in aligned_planes(pairs, left_out):
        fits.append(pair.fit)
        rows.append(Prediction.of(Example.of(pair, blind), engine).scores())
    return Report(after=average(rows), pairs=fits, left_out=left_out)
