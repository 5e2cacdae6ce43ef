"""Matching a user's pairs, and holding some of them out."""

import hashlib
import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from napari_prl.inference.plan import ContextLike
from napari_prl.learn.examples import Example
from napari_prl.learn.pairs import Pairs
from napari_prl.learn.planes import aligned_planes
from napari_prl.model.report import PairFit
from napari_prl.model.tiles import Box

_HELD_OUT = 0.2
_MOST_HELD_OUT_PLANES = 6
_MOST_HELD_OUT_SIDE = 768


@dataclass(frozen=True)
class Split:
    """Held-out data is cut in two. `choosing` picks the weights and helps to set the intervals'
    width; `testing`, which has no say in either, is what the report scores.
    """

    training: list[Example]
    choosing: list[Example]
    testing: list[Example]
    fits: list[PairFit]
    left_out: list[str]
    sources: list[str]

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for example in self.training:
            digest.update(example.noisy.tobytes() + bytes([len(example.window)]))
        return digest.hexdigest()


def some_of(examples: list[Example], most: int, side: int) -> list[Example]:
    """At most `most`, evenly spread, each cut down to its middle `side` x `side` pixels."""
    chosen = []
    for example in examples[:: math.ceil(len(examples) / most)]:
        top, left = (max(0, length - side) // 2 for length in example.bounds.shape)
        chosen.append(example.crop(Box(top, left, top + side, left + side) & example.bounds))
    return chosen


def prepare(pairs: Pairs, context: ContextLike, seed: int) -> Generator[PairFit, None, Split]:
    """Match each pair and yield its fit.

    Whole specimens are held out if there are several; or else the same strip of every image.
    """
    matched, left_out = [], list[str]()
    for specimen, pair in aligned_planes(pairs, left_out, context):
        matched.append((specimen, example := Example.of(pair)))
        yield example.fit
    distinct = np.random.default_rng(seed).permutation(np.unique([n for n, _ in matched]))
    chosen = distinct[: max(1, round(_HELD_OUT * len(distinct)))][:_MOST_HELD_OUT_PLANES]
    training, held, fits = list[Example](), list[Example](), list[PairFit]()
    for specimen, example in matched:
        held_out = len(distinct) > 1 and specimen in chosen
        fits.append(example.fit.model_copy(update={"held_out": held_out}))
        if len(distinct) == 1:
            strip, example = example.cut(max(0.25, 24 / max(example.bounds.shape)))
            held.append(strip)
        (held if held_out else training).append(example)
    halves = [one.cut(0.5) for one in some_of(held, _MOST_HELD_OUT_PLANES, _MOST_HELD_OUT_SIDE)]
    choosing, testing = map(list, zip(*halves, strict=True))
    return Split(training, choosing, testing, fits, left_out, list(map(str, pairs.sources)))
