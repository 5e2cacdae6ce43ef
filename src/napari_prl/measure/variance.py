"""How a detector's noise variance grows with brightness."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# Pixels are binned between these quantiles of their brightness, more finely at the bright end.
_QUANTILES = (*np.arange(0.1, 0.95, 0.1), 0.95, 0.975, 0.99, 0.997)
_FEWEST_IN_A_BIN = 150
_SYSTEMATIC = 0.02  # no bin's variance is taken to be known better than this


@dataclass(frozen=True)
class Bins:
    """By rising brightness: the mean `levels`, their noise `powers`, and those powers' errors."""

    levels: Values
    powers: Values
    errors: Values

    @classmethod
    def of(cls, guide: NDArray[Any], level: NDArray[Any], power: NDArray[Any]) -> Self:
        shares = [q for q in _QUANTILES if min(q, 1 - q) * len(guide) >= _FEWEST_IN_A_BIN]
        shares = shares[:: max(1, 10 * _FEWEST_IN_A_BIN // len(guide))]
        some = np.sort(guide[:: max(1, len(guide) // 30_000)])
        which = np.zeros(len(guide), np.uint8)
        for edge in np.unique(some[(np.array(shares) * len(some)).astype(int)]):
            which += guide > edge
        index = which.astype(np.intp)
        counts = np.bincount(index)
        levels, powers, squares = (
            np.bincount(index, values)[counts > 0] / counts[counts > 0]
            for values in (level, power, np.square(power, dtype=float))
        )
        errors = np.sqrt((squares - powers**2).clip(0) / counts[counts > 0])
        least = _SYSTEMATIC * np.maximum(powers, 0.1 * np.median(powers)) + 1e-9 * powers.max()
        order = levels.argsort()
        return cls(levels[order], powers[order], np.hypot(errors, least)[order] + 1e-150)


@dataclass(frozen=True)
class VarianceCurve:
    """A line through (`level`, `variance`), bent by `ratios` at `bins` that clearly leave it."""

    level: float
    variance: float
    slope: float
    slope_error: float
    bins: Bins
    ratios: Values

    @classmethod
    def fit(cls, guide: NDArray[Any], level: NDArray[Any], power: NDArray[Any]) -> Self:
        """From each pixel's squared noise, its raw `level`, and a less noisy `guide` to that level.

        Pixels are grouped by the guide, but the line is fitted to the raw levels, so it owes
        nothing to the guide's bias. On a flat field the groups differ by noise alone, and the
        slope is then the noise's third moment over its second, which for photons is the gain too.
        """
        curve = cls._through(Bins.of(guide, level, power))
        # Warm pixels and cosmic rays, though not single photons in the dark.
        ordinary = power <= 40 * curve.line(guide) + 200 * curve.slope**2
        if ordinary.all() or ordinary.mean() < 0.99:
            return curve
        return cls._through(Bins.of(guide[ordinary], level[ordinary], power[ordinary]))

    @classmethod
    def _through(cls, bins: Bins) -> Self:
        weights = np.square(bins.errors.min() / bins.errors)
        level, variance = (
            float(np.average(v, weights=weights)) for v in (bins.levels, bins.powers)
        )
        leverage = float(weights @ (bins.levels - level) ** 2)
        slope, slope_error = 0.0, np.inf
        if leverage > 0:
            slope = max(0.0, float(weights @ ((bins.levels - level) * bins.powers)) / leverage)
            slope_error = float(bins.errors.min()) / leverage**0.5
        line = np.maximum(variance + slope * (bins.levels - level), 1e-150)
        ratios = np.ones_like(line)
        if np.ptp(bins.levels) ** 2 > variance:  # the bins differ in light, and not only by chance
            off = bins.powers - line
            bent = line + np.sign(off) * (abs(off) - 2 * bins.errors).clip(0)
            ratios = (bent / line).clip(0.25, 4)
        return cls(level, variance, slope, slope_error, bins, ratios)

    def line(self, level: NDArray[Any]) -> Values:
        """The straight line alone, and never negative."""
        return np.maximum(self.variance + self.slope * (level - self.level), 0)

    def __call__(self, level: NDArray[Any]) -> Values:
        """The variance of one pixel whose true brightness is `level`."""
        return self.line(level) * np.interp(level, self.bins.levels, self.ratios)
