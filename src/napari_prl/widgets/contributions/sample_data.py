"""Sample data, simulated on the spot."""

from typing import Any

import numpy as np

from napari_prl.simulate import calcium
from napari_prl.simulate.draws import Pixels
from napari_prl.simulate.specimens import cells, filaments, puncta, specimen

LayerData = tuple[Any, dict[str, Any], str]
PIXEL = 0.1  # micrometres
_CALIBRATED: dict[str, Any] = {"scale": (PIXEL, PIXEL), "units": ("um", "um")}


def cell_truth(side: int = 512) -> Pixels:
    """Filaments, spots and cell bodies on a dim background; the brightest parts are about 1."""
    parts = [
        weight * specimen(np.random.default_rng([7, seed]), side, (structure,), psf=1.2, haze=0.3)
        for structure, weight, seed in ((filaments, 0.9, 8), (puncta, 0.7, 5), (cells, 0.3, 1))
    ]
    return np.sum(parts, 0) + np.float32(0.05)


def _pair(truth: Any, name: str, seed: int = 0, **look: Any) -> list[LayerData]:
    counts = np.random.default_rng(seed).poisson(truth).astype(np.uint16)
    look["contrast_limits"] = (0, 1.2 * float(np.quantile(truth, 0.999)))
    hidden = {"name": f"{name} (truth)", "visible": False, **look}
    return [(truth, hidden, "image"), (counts, {"name": name, **look}, "image")]


def cell() -> list[LayerData]:
    return _pair(20 * cell_truth(), "cell", **_CALIBRATED)


def exposures() -> list[LayerData]:
    truth = cell_truth()
    return [
        layer for n in (200, 20, 2) for layer in _pair(n * truth, f"{n} photons", **_CALIBRATED)
    ]


def time_series() -> list[LayerData]:
    """Spots drift over filaments that bleach."""
    still, spots = (
        specimen(np.random.default_rng([7, seed]), 256, (structure,), psf=1.2, haze=0.3)
        for structure, seed in ((filaments, 8), (puncta, 5))
    )
    frames = [1 + 20 * 0.93**t * still + 15 * np.roll(spots, (t, 2 * t), (0, 1)) for t in range(20)]
    look: dict[str, Any] = {
        "scale": (1, PIXEL, PIXEL),
        "units": ("s", "um", "um"),
        "axis_labels": ("t", "y", "x"),
    }
    return _pair(np.stack(frames), "time series", **look)


def calcium_movie() -> list[LayerData]:
    """Five cells with an indicator that flashes, and with a steady marker."""
    step = calcium.MICROMETRES
    look: dict[str, Any] = {"scale": (calcium.SECONDS, step, step), "units": ("s", "um", "um")}
    look |= {"axis_labels": ("t", "y", "x")}
    indicator, marker = calcium.calcium_truth()
    green = _pair(indicator, "GCaMP", 1, colormap="green", blending="additive", **look)
    magenta = _pair(marker, "mCherry", 2, colormap="magenta", blending="additive", **look)
    return [green[0], magenta[0], green[1], magenta[1]]


def photograph() -> list[LayerData]:
    """scikit-image's camera man (CC0, Lav Varshney), at the paper's lowest exposures."""
    from skimage.data import camera

    truth = camera().astype(np.float32) / 255
    return [layer for peak in (4, 2, 1) for layer in _pair(peak * truth, f"peak {peak}")]
