"""Unbiased figures with skewed intervals, and what can be made of them: differences and ratios."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from napari_prl.inference.patch import normal_score
from napari_prl.measure.variance import Values

_COUNTS = np.r_[0, np.geomspace(1e-3, 1e10, 400)]


@lru_cache(8)
def _poisson_reach(level: float) -> tuple[Values, Values]:
    """How far below and above each of `_COUNTS` its interval reaches, over sqrt(count + 1).

    It goes from the exact interval, which a few photons need, to Jeffreys', which is not too wide.
    """
    tail, toward_jeffreys = (1 - level) / 2, 0.5 * _COUNTS / (_COUNTS + 2)
    lower = special.gammaincinv(_COUNTS + toward_jeffreys + 1e-12, tail)
    upper = special.gammaincinv(_COUNTS + 1 - toward_jeffreys, 1 - tail)
    return (_COUNTS - lower).clip(0) / np.sqrt(_COUNTS + 1), (upper - _COUNTS) / np.sqrt(
        _COUNTS + 1
    )


@dataclass(frozen=True)
class Estimate:
    """Independent figures, each with its variance and how far its interval reaches either way."""

    value: Values
    variance: Values
    down: Values
    up: Values

    @classmethod
    def of_photons(cls, value: Values, variance: Values, step: Values, level: float) -> Self:
        """`step` is how much one more photon adds to the value; other noise counts as photons."""
        count = variance / np.maximum(step**2, variance / _COUNTS[-1] + 1e-300)
        scale = np.sqrt(variance + step**2)
        down, up = (scale * np.interp(count, _COUNTS, side) for side in _poisson_reach(level))
        return cls(value, variance, down, up)

    @property
    def lower(self) -> Values:
        return self.value - self.down

    @property
    def upper(self) -> Values:
        return self.value + self.up

    def __getitem__(self, key: Any) -> "Estimate":
        return Estimate(self.value[key], self.variance[key], self.down[key], self.up[key])

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Each side's reach adds in squares (Zou and Donner, 2008)."""
        down, up = np.hypot(self.down, other.up), np.hypot(self.up, other.down)
        return Estimate(self.value - other.value, self.variance + other.variance, down, up)

    def mean(self, level: float) -> "Estimate":
        """Along the first axis, over the figures that are known. Averaging shrinks the skew."""
        known = ~np.isnan(self.value)
        count = np.where(known.any(0), known.sum(0), np.nan)

        def average(values: Values) -> Values:
            return np.where(known, values, 0).sum(0) / count

        variance = average(self.variance) / count
        normal = normal_score(level) * np.sqrt(variance)
        down, up = (
            (normal + (average(reach) - normal * np.sqrt(count)) / count).clip(0)
            for reach in (self.down, self.up)
        )
        return Estimate(average(self.value), variance, down, up)


@dataclass(frozen=True)
class Ratio:
    """Where the denominator may be zero, `unbounded` is set and the bounds are infinite."""

    value: Values
    lower: Values
    upper: Values
    unbounded: NDArray[np.bool_]

    @classmethod
    def of(cls, top: Estimate, bottom: Estimate, level: float, covariance: Any = 0.0) -> Self:
        """Beale's ratio, which is rid of a quotient's upward bias, in Fieller's interval.

        A denominator that is not clearly above zero is no amount of light to divide by.
        """
        a, b = top.value, bottom.value
        shared = normal_score(level) ** 2 * covariance
        # A saturated denominator may be any brighter, so the ratio may be 0. No sum holds that.
        open_top, open_bottom = np.isinf(top.up), np.isinf(bottom.up)
        top_up = np.where(open_top, top.down, top.up)
        bottom_up = np.where(open_bottom, bottom.down, bottom.up)

        def bound(side: int, top_reach: Values, bottom_reach: Values) -> Values:
            """The ratio r on that side at which a - r b is just within reach of 0."""
            square, cross = b**2 - bottom_reach**2, a * b - shared
            constant = a**2 - top_reach**2
            root = np.sqrt((cross**2 - square * constant).clip(0))
            return np.where(
                side * cross < 0, constant / (cross - side * root), (cross + side * root) / square
            )

        with np.errstate(divide="ignore", invalid="ignore"):
            value = (a * b + covariance) / (b**2 + bottom.variance)
            lower = bound(-1, top.down, np.where(top.lower > 0, bottom_up, bottom.down))
            upper = bound(1, top_up, np.where(top.upper > 0, bottom.down, bottom_up))
        unbounded = (bottom.lower <= 0) & ~np.isnan(a)
        lower = np.where(open_bottom, np.minimum(lower, 0), np.minimum(lower, value))
        upper = np.where(open_top, np.inf, np.maximum(upper, value))
        unbounded |= np.isinf(bottom.down)
        lower = np.where(unbounded | np.isinf(top.down), -np.inf, lower)
        return cls(value, lower, np.where(unbounded, np.inf, upper), unbounded)
