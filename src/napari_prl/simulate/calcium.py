"""A two-channel calcium recording with a known truth."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from napari_prl.simulate.draws import Pixels

FRAMES, SIDE = 60, 160
SECONDS, MICROMETRES = 0.25, 0.5
CENTRES = ((36, 40), (42, 112), (84, 76), (122, 36), (118, 118))  # of the cells, as (y, x)
_BACKGROUND = 0.6  # photons a pixel
_QUIET_FRAMES = 12


def true_dff() -> NDArray[np.float64]:
    """(frames, cells). Each cell but the last has two transients, which fade in about a second."""
    rng, spikes = np.random.default_rng(11), np.zeros((FRAMES, len(CENTRES)))
    for course in spikes.T[:-1]:
        course[rng.choice(np.arange(_QUIET_FRAMES, FRAMES - 6, 6), 2, False)] = rng.uniform(
            1, 2.5, 2
        )
    frames = np.arange(FRAMES)
    since = frames[:, None] - frames
    return np.where(since >= 0, np.exp(-abs(since) * SECONDS), 0) @ spikes


def calcium_truth() -> tuple[Pixels, Pixels]:
    """The photons a pixel, (T, Y, X), of an indicator and of a steady marker in the same cells."""
    rng, (rows, columns), cells = np.random.default_rng(12), np.indices((SIDE, SIDE)), []
    for y, x in CENTRES:
        distance, angle = np.hypot(rows - y, columns - x), np.arctan2(rows - y, columns - x)
        radius = 12 + sum(1.2 * np.cos(n * angle + rng.uniform(0, 7)) for n in (2, 3, 5))
        grain = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 2)
        nucleus = 0.6 * special.expit(5 - distance)
        cells.append(
            (special.expit(radius - distance) - nucleus) * (1 + 0.12 * grain / grain.std())
        )
    shapes = np.clip(cells, 0, None)
    indicator = np.tensordot(2.5 * (1 + true_dff()), shapes, 1)
    marker = np.broadcast_to(
        np.tensordot(rng.uniform(3, 5, len(shapes)), shapes, 1), indicator.shape
    )
    return (indicator + _BACKGROUND).astype(np.float32), (marker + _BACKGROUND).astype(np.float32)
