"""The height, position and width of a profile's peak, with intervals from sampled curves."""

import numpy as np
import pandas as pd

from napari_prl.inference.patch import check_level
from napari_prl.measure.profiles import Profile
from napari_prl.measure.variance import Values

_WIDTH_STRETCH = 1.1  # sampled widths vary too little; fitted on simulated filaments
_FLAT_TOP = 0.72  # see _top_share; one Gaussian has 0.64


def peak_shape(distance: Values, curves: Values, search: slice = slice(None)) -> Values:
    """Height, position, and left and right half-maximum crossings of (N, K) curves: (4, K).

    The baseline is the mean of the first and last tenth of a curve. The top is sought within
    `search` and refined by a parabola. A crossing that a curve never makes is infinite.
    """
    count, every = len(distance), np.arange(curves.shape[1])
    index, tenth = np.arange(count), max(1, count // 10)
    curves = curves - (curves[:tenth].mean(0) + curves[-tenth:].mean(0)) / 2
    top = index[search][curves[search].argmax(0)].clip(1, count - 2)
    before, at, after = (curves[top + step, every] for step in (-1, 0, 1))
    bend = np.minimum(before - 2 * at + after, -1e-300)
    shift = np.where((at >= before) & (at >= after), (before - after) / (2 * bend), 0)
    height = at - (before - after) * shift / 4

    def crossing(side: int) -> Values:
        away = side * (index[:, None] - top)
        steps = np.where((away > 0) & (curves < height / 2), away, count).min(0)
        found = (steps < count) & (at > height / 2)
        outer = np.where(found, top + side * steps, top + side)
        low, high = curves[outer, every], curves[outer - side, every]
        place = outer - side * (height / 2 - low) / np.where(found, high - low, 1)
        return np.where(found, np.interp(place, index, distance), side * np.inf)

    return np.stack([height, np.interp(top + shift, index, distance), crossing(-1), crossing(1)])


def _top_share(distance: Values, curves: Values, left: Values, right: Values) -> float:
    """The width at three quarters of the height, dents included, over that at half: the median."""
    shares = []
    for curve, start, end in list(zip(curves.T, left, right, strict=True))[:200]:
        if np.isfinite(end - start):
            within = np.interp(np.linspace(start, end, 101), distance, curve)
            high = np.flatnonzero(within >= (within[0] + within.max()) / 2)
            shares.append(np.ptp(high) / 100)
    return float(np.median(shares)) if shares else 0.0


def peak_table(profile: Profile, level: float) -> pd.DataFrame:
    """Rows height, position and fwhm; columns estimate (the median), lower and upper."""
    averages, known = profile.averages, np.isfinite(profile.averages.mean)
    distance = profile.distance[known]
    if len(distance) < 5 or np.ptp(known.nonzero()) >= len(distance):
        raise ValueError("A peak needs five or more points in a row, with no missing pixels.")
    if averages.saturated.any():
        raise ValueError("The line crosses saturated pixels, so its peak's shape is unknown.")
    _, _, left, right = peak_shape(distance, averages.mean[known, None])[:, 0]
    no_peak = ValueError(
        "The profile has no clear peak. Draw the line across one object, with both ends on "
        "the background."
    )
    if not np.isfinite(right - left):
        raise no_peak
    # Every curve is asked about the same peak, not about whichever is its highest.
    search = slice(*np.searchsorted(distance, [left, right]))
    curves = profile.curves()[known]
    height, position, left, right = peak_shape(distance, curves, search)
    check_level(level)
    shares = [0.5, (1 - level) / 2, (1 + level) / 2]
    table = np.quantile([height, position, right - left], shares, 1, method="inverted_cdf").T
    if np.isfinite(width := table[2, 0]):
        table[2] = (width + _WIDTH_STRETCH * (table[2] - width)).clip(0)
    if table[0, 1] <= 0:
        raise no_peak
    rows = pd.Index(["height", "position", "fwhm"], name="quantity")
    two = _top_share(distance, curves, left, right) > _FLAT_TOP
    return pd.DataFrame(table, rows, ["estimate", "lower", "upper"]).assign(may_be_two=two)
