"""The calibrated generator with a guard behind it."""

import copy

import torch
from torch import Tensor

from napari_prl.model import guard
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL, Seen
from napari_prl.model.cells import CELL, Cells, Removal, cell_means, removal, survey
from napari_prl.model.generator import WHOLE, Crop, Generator
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import Posterior
from napari_prl.model.tiles import Box


class GuardedPRL(CalibratedPRL):
    """`loss` trains D and the head as if there were no guard, which has a recipe of its own."""

    def __init__(self, architecture: CalibratedArchitecture) -> None:
        super().__init__(architecture)
        self.guard = guard.Guard()

    def forward(
        self,
        image: Tensor,
        joint: bool = True,
        core: Crop = WHOLE,
        neighbours: Neighbours | None = None,
    ) -> Posterior:
        seen, wanted = self._see(image, neighbours), Box.of(image.shape, core)
        cells = wanted.halved().halved().halved().grown(guard.REACH)
        box = cells.scaled(CELL) & Box.of(seen.plane.shape)
        posterior = self._denoise(seen, box, joint)
        found, of_plane = _surveyed(seen, box)
        removed, of_removal = _removed(seen, box, posterior, found)
        plane = posterior.mean.lerp(seen.plane[:, 0, *box.slices], seen.known[:, 0, *box.slices])
        evidence = self.guard.evidence(of_plane, of_removal)
        guarded = self.guard(plane, posterior, found, removed, evidence)
        crop = wanted.inside(box).slices
        return Posterior(*(part[..., *crop] for part in vars(guarded).values()))

    def widen(self, factor: float) -> None:
        self.guard.width = self.guard.width * factor

    def surveyed(self, image: Tensor, neighbours: Neighbours | None) -> tuple[Cells, Tensor]:
        """To fit the gauge: the cells of whole patches, and their cues. D does not run."""
        return _surveyed(self._see(image, neighbours), Box.of(image.shape))

    def unguarded(
        self, image: Tensor, neighbours: Neighbours | None, found: Cells
    ) -> tuple[Posterior, Removal, Tensor]:
        """To fit the verdict: D's own posterior, what it removed, and the cues from that."""
        seen, whole = self._see(image, neighbours), Box.of(image.shape)
        posterior = self._denoise(seen, whole, joint=False)
        return posterior, *_removed(seen, whole, posterior, found)


def _surveyed(seen: Seen, box: Box) -> tuple[Cells, Tensor]:
    assert seen.grain is not None
    found = survey(seen.plane[..., *box.slices], seen.known[..., *box.slices], seen.unit)
    grain = seen.grain[1][..., *box.halved().slices][..., 2::4, 2::4]  # at each cell's middle
    return found, guard.plane_cues(found, grain)


def _removed(seen: Seen, box: Box, posterior: Posterior, found: Cells) -> tuple[Removal, Tensor]:
    plane, known = (part[..., *box.slices] for part in (seen.plane, seen.known))
    removed, planes = (
        removal(plane, known, seen.unit, posterior, found),
        torch.ones_like(found.floor),
    )
    if seen.fused is not None:
        planes = cell_means(seen.fused.planes[..., *box.slices])
    return removed, guard.removal_cues(found, removed, planes)


def _rebuilt[Kind: CalibratedPRL](network: CalibratedPRL, kind: type[Kind]) -> Kind:
    with torch.random.fork_rng(devices=[]):  # initialisation must not use up the user's seed
        rebuilt = kind(network.architecture.model_copy(update={"guard": kind is GuardedPRL}))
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
    guarded = _rebuilt(network, GuardedPRL)
    if like is not None:
        guarded.guard.load_state_dict(like.guard.state_dict() | {"width": torch.ones(())})
    return guarded
