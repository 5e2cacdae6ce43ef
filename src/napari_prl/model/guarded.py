"""The calibrated generator with a guard behind it."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from napari_prl.model import guard
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL, Seen
from napari_prl.model.cells import CELL, Cells, Removal, cell_means, removal, survey
from napari_prl.model.generator import WHOLE, Crop, Generator
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import Posterior
from napari_prl.model.tiles import Box


class Examined(NamedTuple):
    """D's own posterior, the cells, what D removed from them, and the cues from those two."""

    posterior: Posterior
    found: Cells
    removed: Removal
    of_plane: Tensor
    of_removal: Tensor


class GuardedPRL(CalibratedPRL):
    """`loss` trains D and the head as if there were no guard, which has a recipe of its own."""

    def __init__(self, architecture: CalibratedArchitecture) -> None:
        super().__init__(architecture)
        self.guard = guard.Guard(architecture.pooled_odds)

    def forward(
        self,
        image: Tensor,
        joint: bool = True,
        core: Crop = WHOLE,
        neighbours: Neighbours | None = None,
    ) -> Posterior:
        seen, wanted = self._see(image, neighbours), Box.of(image.shape, core)
        cells = wanted.halved().halved().halved().grown(self.guard.reach)
        box = cells.scaled(CELL) & Box.of(seen.plane.shape)
        posterior, found, removed, *cues = self._examine(seen, box, joint)
        plane = posterior.mean.lerp(seen.plane[:, 0, *box.slices], seen.known[:, 0, *box.slices])
        guarded = self.guard(plane, posterior, found, removed, self.guard.evidence(*cues))
        crop = wanted.inside(box).slices
        return Posterior(*(part[..., *crop] for part in vars(guarded).values()))

    def widen(self, factor: float) -> None:
        self.guard.width = self.guard.width * factor

    def surveyed(self, image: Tensor, neighbours: Neighbours | None) -> tuple[Cells, Tensor]:
        """To fit the gauge: the cells of whole patches, and their cues. D does not run."""
        return _surveyed(self._see(image, neighbours), Box.of(image.shape))

    def examined(self, image: Tensor, neighbours: Neighbours | None) -> Examined:
        """To fit the verdict: whole patches, as the guard is given them."""
        return self._examine(self._see(image, neighbours), Box.of(image.shape), joint=False)

    def _examine(self, seen: Seen, box: Box, joint: bool) -> Examined:
        posterior = self._denoise(seen, box, joint)
        found, of_plane = _surveyed(seen, box)
        plane, known = (part[..., *box.slices] for part in (seen.plane, seen.known))
        removed = removal(plane, known, seen.unit, posterior, found)
        planes = torch.ones_like(found.floor)
        if seen.fused is not None:
            planes = cell_means(seen.fused.planes[..., *box.slices])
        of_removal = guard.removal_cues(found, removed, planes)
        return Examined(posterior, found, removed, of_plane, of_removal)


def _surveyed(seen: Seen, box: Box) -> tuple[Cells, Tensor]:
    assert seen.grain is not None
    found = survey(seen.plane[..., *box.slices], seen.known[..., *box.slices], seen.unit)
    grain = seen.grain[1][..., *box.halved().slices][..., 2::4, 2::4]  # at each cell's middle
    return found, guard.plane_cues(found, grain)


def _rebuilt[Kind: CalibratedPRL](
    network: CalibratedPRL, kind: type[Kind], pooled_odds: bool = False
) -> Kind:
    changes = {"guard": kind is GuardedPRL, "pooled_odds": pooled_odds}
    with torch.random.fork_rng(devices=[]):  # initialisation must not use up the user's seed
        rebuilt = kind(network.architecture.model_copy(update=changes))
    rebuilt.load_state_dict(network.state_dict(), strict=False)
    return rebuilt.train(network.training)


def without_guard(network: Generator) -> Generator:
    """A copy with no guard, to be trained."""
    if not isinstance(network, GuardedPRL):
        return copy.deepcopy(network)
    bare = _rebuilt(network, CalibratedPRL)
    bare.widen(float(network.guard.width))
    return bare


def with_guard(network: Generator, like: GuardedPRL | None = None) -> GuardedPRL:
    """A copy of a calibrated generator with no guard, and with that of `like` or a new one."""
    assert isinstance(network, CalibratedPRL)
    guarded = _rebuilt(network, GuardedPRL, pooled_odds=like is None or like.guard.pools)
    if like is not None:
        guarded.guard.load_state_dict(like.guard.state_dict() | {"width": torch.ones(())})
    return guarded
