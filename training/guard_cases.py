"""What the guard learns from: cells of simulated patches, each with what it should have said."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_prl.model import guard
from napari_prl.model.cells import CELL, Cells, around, cell_means
from napari_prl.model.generator import Batch
from napari_prl.model.guarded import GuardedPRL
from training.mixture import STILL_SHARES
from training.stacks import MOVING_SHARES

# Far more of what goes wrong than D was trained on.
SHARES = STILL_SHARES | {
    "texture": 0.15,
    "sharp_texture": 0.15,
    "grains": 0.2,
    "bright_pattern": 0.14,
    "blurred_noise": 0.2,
    "dim_pattern": 0.17,
    "pulses": 0.35,
    "colour_camera": 0.07,
}
STACK_SHARES = MOVING_SHARES | {"restless_grains": 0.4, "bright_pattern": 0.15}
_PIXELS_OF_A_CELL = 6
_SCORE = 1.96

Cases = dict[str, Tensor]  # each has a row for a cell


def _power(error: Tensor, found: Cells) -> Tensor:
    return around(cell_means(error.square()), found.usable) + 1e-30


def _some(found: Cells, share: float, rng: np.random.Generator) -> Tensor:
    """Neighbouring cells are much alike, so few of a patch are worth keeping."""
    judged = guard.judged(found)[:, 0]
    return judged & torch.from_numpy(rng.random(judged.shape) < share)


def _white(found: Cells) -> Tensor:
    """Where middling detail is as strong as the finest.

    A specimen's texture can be so too, but then nothing tells it from noise, which is far likelier.
    Such textures are left out, or the guard would hand back dim images from an EMCCD.
    """
    return around(found.middling, found.usable, 11)[:, 0].abs() < 0.12


@torch.no_grad()
def gauge_cases(network: GuardedPRL, batch: Batch, rng: np.random.Generator) -> Cases:
    found, cues = network.surveyed(batch.noisy, batch.neighbours)
    noise = _power((batch.clean - batch.noisy).nan_to_num()[:, None], found)
    noise = (noise / found.floor.square() + 1e-9).log()[:, 0]
    chosen = _some(found, 0.047, rng) & ~(_white(found) & (noise < -1))
    return {"plane": cues[chosen].half(), "noise": noise[chosen].asinh()}


@torch.no_grad()
def verdict_cases(network: GuardedPRL, batch: Batch, rng: np.random.Generator) -> Cases:
    """ "harm" is the log of D's squared error over the input's. "stretches" is (cells, 2, pixels):
    the logs of those that would just have held each pixel, with D's result and without.
    """
    examined = network.examined(batch.noisy, batch.neighbours)
    posterior, found, removed, of_plane, of_removal = examined
    error = (batch.clean - posterior.mean).masked_fill(batch.noisy.isnan(), 0)[:, None]
    noise = (batch.clean - batch.noisy).nan_to_num()[:, None]
    harm = (_power(error, found) / _power(noise, found)).log()[:, 0]

    places = rng.choice(CELL**2, _PIXELS_OF_A_CELL, replace=False)
    bounds = posterior.offsets(torch.tensor([-_SCORE, _SCORE])).abs().split(1, 1)
    error, noise, below, above = (
        F.pixel_unshuffle(part, CELL)[:, places] for part in (error, noise, *bounds)
    )
    factor, term = guard.noise_slopes(found, removed)
    kept = error / torch.where(error < 0, below, above)
    back = noise / (factor * torch.where(noise < 0, below, above) + _SCORE * term)
    stretches = torch.stack([kept, back], 1).abs().nan_to_num().clamp(1e-5, 1e5).log()

    chosen = _some(found, 0.125, rng) & ~(_white(found) & (harm > 1))
    return {
        "plane": of_plane[chosen].half(),
        "removal": of_removal[chosen].half(),
        "harm": harm[chosen],
        "stretches": stretches.movedim((1, 2), (3, 4))[chosen].half(),
    }
