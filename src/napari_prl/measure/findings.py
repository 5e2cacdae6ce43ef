"""Do the photons agree with a result? Each rule looks for one way in which they do not.

Raw noise is nearly independent from pixel to pixel, grows with brightness, and is skewed as photon
counts are. What was removed must look like that, and must add up to nothing over any area.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_prl.measure.evidence import Evidence, Place
from napari_prl.measure.removed import Removed
from napari_prl.model.tiles import Box

_BLOCK = 16
_USE_RAW = (
    "The intervals hold only for raw pixels: denoise and measure the file as it was recorded."
)
_USE_REGIONS = "Do not trust the denoised pixels there; region figures come from the raw ones."


@dataclass(frozen=True)
class Finding:
    """`kind` is a few words for a table. `places` are empty where it holds throughout."""

    kind: str
    seen: str
    advice: str
    places: tuple[Place, ...] = ()

    @property
    def sentence(self) -> str:
        if not self.places:
            return f"{self.seen}. {self.advice}"
        (plane, box), more = self.places[0], len(self.places) - 1
        where = f"near x {(box.left + box.right) // 2}, y {(box.top + box.bottom) // 2}"
        where += f" of plane {' '.join(map(str, plane))}" * bool(plane)
        where += f" and in {more} more {'place' if more == 1 else 'places'}" * bool(more)
        return f"{self.seen}, {where}. {self.advice}"


def summary(findings: Sequence[Finding]) -> str:
    return "; ".join(finding.kind for finding in findings)


def _places(found: Evidence, marked: np.ndarray, block: int = 1) -> list[Place]:
    """The box of each patch that is marked on a grid of blocks."""
    top, left = found.box.top, found.box.left
    return [
        (
            found.plane,
            Box(
                top + block * r.start,
                left + block * c.start,
                top + block * r.stop,
                left + block * c.stop,
            ),
        )
        for r, c in ndimage.find_objects(ndimage.label(marked, np.ones((3, 3)))[0])
    ]


def _saturated(removed: Removed) -> Finding | None:
    marked = (found for found in removed.sample if found.plateaus is not None)
    if not (places := [p for found in marked for p in _places(found, np.asarray(found.plateaus))]):
        return None
    seen = "Bright areas have almost no noise, as when pixels saturate and are then corrected"
    advice = "Their brightness is only a lower bound. Lower the exposure or the gain."
    return Finding("saturated", seen, advice, tuple(places))


def _lowest_step(removed: Removed) -> tuple[float, float]:
    """The lowest value, and the step from it to the next."""
    lowest = removed.observed.min()
    return float(lowest), float(removed.observed[removed.observed > lowest].min() - lowest)


def _clipped(removed: Removed) -> Finding | None:
    """Zero counts pile up too, but then the next value is a whole photon away."""
    lowest, step = _lowest_step(removed)
    if (share := np.mean(removed.observed == lowest)) < 0.08:
        return None
    if share < 1.1 * np.mean(np.exp(-(removed.mean - lowest).clip(0) / step)):  # as for counts
        return None
    dim = removed.mean <= np.quantile(removed.mean, min(0.9, max(0.3, 1.5 * share)))
    above = removed.observed[dim] - lowest
    if np.count_nonzero(above) < 50:
        return None
    quartile, median = np.quantile(above[above > 0], [0.25, 0.5])
    if above.var() < 1.6 * step * above.mean() or quartile > 0.7 * median > step:
        return None
    if above.std() > 5 * above.mean():  # rare photons of uneven height
        return None
    seen = (
        f"{share:.0%} of the pixels are cut off at {lowest:g}, as after a background subtraction "
        "or with a black level set too high, so dim areas read too bright"
    )
    return Finding("clipped", seen, "Use the raw file, and subtract a background region instead.")


def _rounded(removed: Removed) -> Finding | None:
    """Photon counts vary by at least as much as their mean."""
    (lowest, step), bins = _lowest_step(removed), removed.curve.bins
    level, power = bins.levels[-1] - lowest, bins.powers[-1]
    if power > 0.5 * step**2 or power > 0.65 * step * level:
        return None
    seen = "The noise is smaller than one grey level, as in a dim average that was rounded"
    return Finding("rounded", seen, "Save sums or 32-bit averages, or denoise the single frames.")


def _filtered(removed: Removed) -> Finding | None:
    near, far = min(removed.correlation(1)), max(removed.correlation(2))
    bins = removed.curve.bins
    clear = np.ptp(bins.levels) ** 2 > 100**2 * np.median(bins.powers)
    if removed.repeats() > 0.12:
        cause = "Neighbouring pixels repeat each other, as after a median filter or an enlargement"
    elif near > 0.2 and removed.finest_share() < 0.012:
        cause = "The finest grain is missing, as after smoothing, deconvolution or resampling"
    elif clear and (far > 0.025 or removed.kurtosis() > 5) and (removed.observed % 1).any():
        cause = "There is almost no noise, and it is not like a detector's, as after denoising"
    else:
        return None
    return Finding("filtered", cause, _USE_RAW)


def _reshaped(removed: Removed) -> Finding | None:
    """Where noise is correlated, or the specimen shows in it, its skew says little."""
    if len(skews := removed.skews()) < 2 or max(removed.correlation(1)) > 0.1:
        return None
    (dim, error, _), (bright, _, photons) = skews
    # A curve lowers the skew at every brightness.
    if dim < -max(0.04 if bright < 0 else 0.12, 4 * error) and bright < 0.5:
        seen = "The noise is skewed downward, as after a gamma or another non-linear curve"
        return Finding("non-linear", seen, _USE_RAW)
    if 0.25 < dim < 0.7 and 0.75 * dim < bright < 0.7 and bright > 1.5 * photons + 0.03:
        seen = "The noise is skewed upward at every brightness, as in a maximum projection"
        return Finding("projected", seen, "Denoise the whole stack, and project afterwards.")
    return None


def _texture(removed: Removed) -> Finding | None:
    """Fine texture and correlated noise are twins, but for a colour camera's mosaic."""
    if min(removed.correlation(1)) < 0.2 or removed.mosaic_contrast() > 0.15:
        return None
    share = np.var(removed.observed - removed.mean) / np.var(removed.observed)
    if share < 0.3 and removed.finest_share() > 0.05:
        return None
    seen = (
        "What was removed is grainy, so it may be fine texture of the specimen and not noise, "
        "throughout the image"
    )
    advice = (
        "Compare two frames: if the grain is the same in both, it is real, and neither the "
        "denoised image nor any interval should be used."
    )
    return Finding("texture removed", seen, advice)


def _pattern(removed: Removed) -> Finding | None:
    period, share = removed.strongest_wave()
    down, across = removed.correlation(3)
    if share > 0.01:
        seen = f"A regular pattern with a period of {period:.1f} pixels was removed as noise"
        advice = "If it belongs to the specimen, use the raw image. If not, fine-tune the model."
        return Finding("pattern removed", seen, advice)
    if abs(down - across) > 0.2:
        seen = (
            f"Whole {'columns' if down > across else 'rows'} are brighter or darker than the next"
        )
        advice = "Pixel intervals may be too narrow. Fine-tune the model for this detector."
        return Finding("banding", seen, advice)
    return None


def _light_moved(removed: Removed) -> Finding | None:
    """Sums of the removed noise over blocks, against what noise like it could add up to."""
    down, across = (1 + 3 * max(0, value) for value in removed.correlation(1))
    one_photon = removed.curve.slope / np.sqrt(np.median(removed.curve.bins.powers) + 1e-300)
    limit = 8 * _BLOCK * np.sqrt(down * across) + 12 * one_photon
    places = []
    for found, scores in zip(removed.sample, removed.scores, strict=True):
        rows, columns = (length // _BLOCK for length in scores.shape)
        blocks = scores[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK)
        if rows and columns:
            places += _places(found, abs(blocks.sum(1).sum(2)) > limit, _BLOCK)
    if places:
        seen = "The result has clearly more or less light than the image"
        return Finding("light moved", seen, _USE_REGIONS, tuple(places))
    noise, light = removed.observed - removed.mean, removed.observed - removed.observed.min()
    lost, chance = (
        noise.sum(dtype=float),
        np.sqrt(down * across * np.square(noise, dtype=float).sum()),
    )
    if abs(lost) > max(4 * chance, 0.03 * light.sum(dtype=float)):
        change = f"{abs(lost) / light.sum(dtype=float):.0%} {'less' if lost > 0 else 'more'}"
        return Finding("light moved", f"The result has {change} light than the image", _USE_REGIONS)
    return None


Rule = Callable[[Removed], Finding | None]
# Processing explains whatever else is odd, so only the first of these that is found is told.
_NOT_RAW: tuple[Rule, ...] = (_saturated, _rounded, _filtered, _texture, _clipped, _reshaped)


def examine(sample: Sequence[Evidence]) -> list[Finding]:
    """What is wrong with a sample of one channel."""
    sample = [found for found in sample if min(found.box.shape) >= 8 and found.usable.any()]
    if (removed := Removed.of(sample)) is None:
        return []
    cause = next(filter(None, (rule(removed) for rule in _NOT_RAW)), None)
    return [cause] if cause else list(filter(None, (_pattern(removed), _light_moved(removed))))
