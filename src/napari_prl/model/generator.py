"""What tiling, measuring and training need of a generator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import Posterior

Crop = tuple[slice, slice]
WHOLE = (slice(None), slice(None))


class Batch(NamedTuple):
    """Training patches, each (B, H, W). NaN in `noisy` marks a pixel as missing.

    `clean` may have noise of its own if that is independent. It does the mean no harm, and given
    its `variance`, the intervals learn to hold the truth and not that noise.
    """

    noisy: Tensor
    clean: Tensor
    neighbours: Neighbours | None = None
    variance: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(None if part is None else part.to(device) for part in self)

    def split(self, size: int) -> "Iterator[Batch]":
        """Runs of `size` patches. One that has no neighbouring plane is spared the fusion."""
        for start in range(0, len(self.noisy), size):
            run, near = slice(start, start + size), self.neighbours
            near = near and Neighbours(near.means[run], near.counts[run])
            yield Batch(
                self.noisy[run],
                self.clean[run],
                near if near and near.counts.any() else None,
                None if self.variance is None else self.variance[run],
            )


class Generator(nn.Module, ABC):
    """y = x - R(D(x), z)."""

    architecture: Any  # the settings that build this network again
    margin: int  # pixels that a tile needs on each side
    context_margin: int | None = None  # the same with neighbouring planes; None if it takes none
    context_reach = 0  # how many of those it takes on each side
    multiple = 16  # tiles start on multiples of this
    equivariant: bool  # whether the posterior of a*x + b is a*posterior(x) + b
    draft = False  # set while a cheaper, rougher posterior will do

    @abstractmethod
    def forward(
        self,
        image: Tensor,
        joint: bool = True,
        core: Crop = WHOLE,
        neighbours: Neighbours | None = None,
    ) -> Posterior:
        """The posterior inside `core` of (B, H, W) planes, in which NaN is missing.

        `joint` adds the loadings. Only a generator with a `context_margin` uses `neighbours`.
        """

    @abstractmethod
    def loss(self, batch: Batch, rng: torch.Generator) -> Tensor:
        """The training objective. `rng` is a CPU generator."""

    @abstractmethod
    def widen(self, factor: float) -> None:
        """Multiply the width of every interval by `factor`."""

    def calibrate(self, held_out: Batch) -> None:
        """Fit what `loss` leaves open of the posterior, if anything."""

    def hidden_filters(self) -> list[nn.Parameter]:
        """The inner convolution weights, which suit an orthogonalising optimiser."""
        return []
