"""What a reference's own noise is, and whether it shares any with the input. No model is asked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_prl.learn.registration import Pixels
from napari_prl.measure.finest import finest
from napari_prl.measure.variance import VarianceCurve

_SURE = 4  # standard errors


def _correlation(one: Pixels, other: Pixels, order: int) -> tuple[float, float]:
    """Of the finest detail, and its standard error. By signs, so that a few spots have no say."""
    product = finest(one, order) * finest(other, order)
    signs = np.sign(product[np.isfinite(product) & (product != 0)])
    if not len(signs):
        return 0.0, np.inf
    # Neighbouring values of the filtered planes are alike, the more so the higher the order.
    return float(np.sin(np.pi / 2 * signs.mean())), float(np.sqrt(2.5 * order / len(signs)))


def weight_of_frame(noisy: Pixels, clean: Pixels) -> float:
    """1 / n if the reference is an average of n frames that include `noisy`, and otherwise 0."""
    sure, error = _correlation(noisy, clean, 8)
    if sure < _SURE * error:
        return 0.0
    return min(sure + error, _correlation(noisy, clean, 4)[0], 0.5**0.5) ** 2


def shares_noise(noisy: Pixels, clean: Pixels, others: Sequence[NDArray[Any]]) -> bool:
    """Whether the reference holds any of the `others`. The specimen cancels in clean - noisy."""
    correlation, error = _correlation(clean - noisy, np.nansum(others, 0), 2)
    return correlation > _SURE * error


def reference_noise(noisy: Pixels, clean: Pixels) -> tuple[Pixels, float]:
    """An independent reference's variance at each pixel, and its share of the pair's.

    Where this errs it errs low, which makes coverage read low and tuned intervals wide: it is
    taken one standard error down, and noise that is correlated between pixels is undercounted.
    """
    own, both = finest(clean, 4), finest(clean - noisy, 4)
    guide = ndimage.uniform_filter(np.nan_to_num(clean, nan=np.nanmean(clean)), 3)
    if (known := np.isfinite(both)).sum() < 256:
        return np.zeros_like(clean), 0.0
    total = VarianceCurve.fit(guide[known], guide[known], both[known] ** 2)(guide)
    shares = (own * both)[known] / np.maximum(total[known], 0.2 * np.median(total) + 1e-300)
    share = float(np.clip(shares.mean() - shares.std() * np.sqrt(4 / len(shares)), 0, 0.6))
    return share * total, share
