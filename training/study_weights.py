"""Load the design study's `start.safetensors` into the calibrated generator."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from napari_prl.model.calibrated import CalibratedPRL

# The study has six slopes. Repeating the outer two gives the same R with eight.
_SLOPES = [0, 0, 1, 2, 3, 4, 5, 5]


def load_study_weights(path: Path) -> CalibratedPRL:
    """The study's function exactly: the cues, which it lacks, start at zero."""
    network = CalibratedPRL()
    weights = {name: value.float() for name, value in load_file(path).items()}
    for part in ("weight", "bias"):
        weights[f"hidden.{part}"] = weights.pop(f"spread.0.{part}")
        slopes, weights[f"loadings.{part}"] = weights.pop(f"spread.2.{part}").split([24, 40])
        weights[f"slopes.{part}"] = slopes.unflatten(0, (6, 4))[_SLOPES].flatten(0, 1)
    weights["cues.weight"] = torch.zeros_like(network.cues.weight)
    network.load_state_dict(weights)
    return network
