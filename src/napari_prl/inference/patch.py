"""The posterior of a piece of a plane, and the maps that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_prl.model.posterior import SEGMENTS, Posterior

MAPS = ("mean", "variance", "lower", "upper")
EXTRA_MAPS = ("sd", "width", "noise")
MEAN, OBSERVED, SATURATED = range(3)
SLOPES, LOADINGS = slice(3, 3 + SEGMENTS), slice(3 + SEGMENTS, None)

Map = NDArray[np.float32]


def check_level(level: float) -> float:
    """The level as a float, if it is a probability."""
    if not isinstance(level, Real) or not 0 < level < 1:
        hint = f"{level / 100:g} for {level:g}%" if level in range(2, 100) else "0.95 for 95%"
        raise ValueError(f"level is {level!r}; expected a probability between 0 and 1: {hint}.")
    return float(level)


def normal_score(level: float) -> float:
    """How many SD from its mean a normal variable's central `level` reaches."""
    return -NormalDist().inv_cdf((1 - check_level(level)) / 2)


def check_maps(names: Sequence[str]) -> tuple[str, ...]:
    """The names without repeats, if each is a map's."""
    names = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names or not set(names) <= {*MAPS, *EXTRA_MAPS}:
        raise ValueError(f"maps is {names!r}; choose from {', '.join(MAPS + EXTRA_MAPS)}.")
    return names


@dataclass(frozen=True)
class Patch:
    """`channels` is (C, H, W): mean, observed, saturated (0 or 1), slopes, and maybe loadings.

    Missing pixels have NaN for their mean and slopes. No bound lies below `floor`.
    """

    channels: Tensor
    floor: float

    @property
    def joint(self) -> bool:
        return len(self.channels) > LOADINGS.start

    @property
    def posterior(self) -> Posterior:
        channels = self.channels[None]
        return Posterior(channels[:, MEAN], channels[:, SLOPES], channels[:, LOADINGS])

    def maps(self, names: Sequence[str], level: float) -> dict[str, Map]:
        """The named (H, W) maps. They may share memory with the patch."""
        maps = _Maps(self, level)
        with torch.autocast(self.channels.device.type, enabled=False):
            return {name: getattr(maps, name).cpu().numpy() for name in names}


class _Maps:
    """Computes a map only when it is asked for, and only once."""

    def __init__(self, patch: Patch, level: float) -> None:
        self._patch, self._score = patch, normal_score(level)
        self.mean = patch.channels[MEAN]

    def _unbounded(self, values: Tensor) -> Tensor:
        return values.masked_fill_(self._patch.channels[SATURATED] > 0, torch.inf)

    @cached_property
    def _bounds(self) -> Tensor:
        scores = torch.tensor([-self._score, self._score], device=self.mean.device)
        bounds = self._patch.posterior.offsets(scores)[0].add_(self.mean)
        return bounds.clamp_min_(self._patch.floor)

    @cached_property
    def variance(self) -> Tensor:
        return self._unbounded(self._patch.posterior.variance()[0])

    @property
    def lower(self) -> Tensor:
        return self._bounds[0]

    @cached_property
    def upper(self) -> Tensor:
        return self._unbounded(self._bounds[1])

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    @property
    def width(self) -> Tensor:
        return self.upper - self.lower

    @property
    def noise(self) -> Tensor:
        return self._patch.channels[OBSERVED] - self.mean
