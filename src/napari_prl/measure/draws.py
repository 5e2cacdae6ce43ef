"""Draws of an image's noise, from which its variance and its correlation are fitted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.patch import Map
from napari_prl.measure.evidence import Evidence
from napari_prl.measure.variance import VarianceCurve


class Draw(NamedTuple):
    """(H, W) noise, its expected square, the brightness that it belongs to, and a guide to that."""

    noise: Map
    power: Map
    level: Map
    guide: Map
    usable: NDArray[np.bool_]


def removed_noise(found: Evidence) -> Draw:
    """Good for the variance. For the correlation, the posterior's error must be added to it."""
    removed = found.removed
    return Draw(removed, removed**2 + found.variance, found.observed, found.mean, found.usable)


def precision(found: Evidence, curve: VarianceCurve) -> Map:
    """One over about the noise's variance, and 0 where a pixel is not usable."""
    variance = curve.line(np.where(found.usable, found.mean, curve.level)) + 0.1 * curve.variance
    return (found.usable / (variance + 1e-30)).astype(np.float32)
