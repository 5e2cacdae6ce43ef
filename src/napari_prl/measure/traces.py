"""Regions through planes: unbiased means, net of a background, as dF/F and as ratios."""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.measure.estimates import Estimate, Ratio
from napari_prl.measure.findings import summary
from napari_prl.measure.footprints import RawMeans, RawMeter
from napari_prl.measure.photometry import Photometry
from napari_prl.measure.regions import Regions, denoised_means
from napari_prl.progress import finish

RegionsIn = Callable[[Plane], Regions]  # the same object for planes that share their regions
Baseline = slice | Sequence[int]
_PLANES_AT_ONCE, _VALUES_AT_ONCE = 64, 2**19


@dataclass(frozen=True)
class Traces:
    """(planes, labels) figures. Where a label is absent from a plane they are NaN."""

    planes: list[Plane]
    labels: list[Any]
    names: Mapping[Any, str]
    raw: RawMeans
    gross: Estimate
    level: float
    check: str

    @classmethod
    def of(
        cls,
        photometry: Photometry,
        planes: Sequence[Plane],
        labels: list[Any],
        names: Mapping[Any, str],
        raw: RawMeans,
        level: float,
    ) -> Self:
        gross = raw.estimate(photometry.noise(planes[0]), level)
        check = summary(photometry.findings(planes[0]))
        return cls(list(planes), labels, names, raw, gross, level, check)

    def label_of(self, region: Any) -> Any:
        """A region's label, from that or from its name."""
        named = [
            label
            for label, name in self.names.items()
            if name == str(region) and region not in self.labels
        ]
        return named[0] if len(named) == 1 else region

    def net(self, background: Any) -> Estimate:
        """Less the mean of the region `background` in the same plane, unless that is None."""
        if background is None:
            return self.gross
        if background not in self.labels:
            shown = ", ".join(map(str, self.labels[:8])) + ", ..." * (len(self.labels) > 8)
            raise ValueError(
                f"background is {background!r}, but the regions are {shown or 'none'}. Give the "
                "label of a region that holds no cell."
            )
        return self.gross - self.gross[:, [self.labels.index(background)]]

    def table(self, columns: dict[str, Any], background: Any) -> pd.DataFrame:
        """A row for each region that is there in each plane, but the background."""
        shape = self.raw.mean.shape
        present = ~np.isnan(self.raw.area) & np.array(
            [label != background for label in self.labels], bool
        )
        index, which = present.nonzero()
        table = {"index": index, "label": pd.Series(self.labels).to_numpy()[which]}
        if self.names:
            table["name"] = np.array([self.names[label] for label in self.labels])[which]
        table |= {"area": self.raw.area[present].round().astype(int)}
        table |= {name: np.broadcast_to(values, shape)[present] for name, values in columns.items()}
        return pd.DataFrame(table)


def raw_traces(
    photometry: Photometry, planes: Sequence[Plane], regions_in: RegionsIn
) -> Generator[float, None, tuple[list[Any], RawMeans]]:
    """Measure planes of one channel, yielding the share that is done. Returns the labels too."""
    noise, parts, done = photometry.noise(planes[0]), [], 0
    for regions, sharing in itertools.groupby(planes, regions_in):
        meter = RawMeter(photometry.image, regions.footprints, noise)
        at_once = min(_PLANES_AT_ONCE, 1 + _VALUES_AT_ONCE // (1 + len(regions.footprints.rows)))
        for some in itertools.batched(sharing, at_once):
            parts.append(
                (slice(done, done := done + len(some)), regions.labels, meter.measure(some))
            )
            yield done / len(planes)
    distinct = {id(some): some for _, some, _ in parts}
    labels = sorted({label for some in distinct.values() for label in some})
    column = {label: number for number, label in enumerate(labels)}
    table = np.full((len(fields(RawMeans)), len(planes), len(labels)), np.nan)
    for rows, own, found in parts:
        table[:, rows, [column[label] for label in own]] = found.stacked()
    return labels, RawMeans(*table)


def trace(
    photometry: Photometry, planes: Sequence[Plane], regions_in: RegionsIn, level: float
) -> Traces:
    labels, raw = finish(raw_traces(photometry, planes, regions_in))
    return Traces.of(photometry, planes, labels, regions_in(planes[-1]).names, raw, level)


def _baseline_frames(baseline: Baseline, length: int) -> NDArray[np.intp]:
    try:
        frames = np.unique(
            np.arange(length)[baseline if isinstance(baseline, slice) else list(baseline)]
        )
    except (IndexError, TypeError):
        frames = np.empty(0, np.intp)
    if not len(frames) or isinstance(baseline, tuple):  # (0, 10) could mean two frames or ten
        raise ValueError(
            f"baseline is {baseline!r}, and there are {length} planes; expected the resting "
            "frames as a slice, such as slice(0, 10), or as a list of their numbers."
        )
    return frames


def _dff(net: Estimate, baseline: Baseline, level: float) -> dict[str, Any]:
    frames = _baseline_frames(baseline, len(net.value))
    rest, covariance = net[frames].mean(level), np.zeros_like(net.value)
    # A frame of the baseline shares its noise with it.
    covariance[frames] = net.variance[frames] / np.isfinite(net.value[frames]).sum(0).clip(1)
    ratio = Ratio.of(net, rest, level, covariance)
    bounds = {"dff_lower": ratio.lower - 1, "dff_upper": ratio.upper - 1}
    return {"dff": ratio.value - 1, **bounds, "unbounded": ratio.unbounded}


def _denoised(image: ImagePosterior, traces: Traces, regions_in: RegionsIn) -> dict[str, Any]:
    found = np.full((3, *traces.raw.mean.shape), np.nan)
    column = {label: number for number, label in enumerate(traces.labels)}
    for index, plane in enumerate(traces.planes):
        regions = regions_in(plane)
        places = [column[label] for label in regions.labels]
        found[:, index, places] = denoised_means(image, plane, regions.members, traces.level)
    return dict(zip(("denoised", "denoised_lower", "denoised_upper"), found, strict=True))


def _flags(*channels: Traces) -> dict[str, Any]:
    counts = {
        name: np.nan_to_num(sum(getattr(traces.raw, name) for traces in channels)).astype(int)
        for name in ("saturated", "missing")
    }
    return counts | {"check": "; ".join(dict.fromkeys(t.check for t in channels if t.check))}


def region_table(
    traces: Traces,
    background: Any = None,
    baseline: Baseline | None = None,
    denoised: tuple[ImagePosterior, RegionsIn] | None = None,
) -> pd.DataFrame:
    """The table that `Result.regions` describes. `denoised` adds the posterior's figures."""
    background = traces.label_of(background)
    net, area = traces.net(background), traces.raw.area
    columns: dict[str, Any] = {"mean": net.value, "lower": net.lower, "upper": net.upper}
    columns |= {
        "integrated": net.value * area,
        "integrated_lower": net.lower * area,
        "integrated_upper": net.upper * area,
        "observed": traces.raw.mean,
    }
    if background is not None:
        columns["background"] = traces.raw.mean[:, [traces.labels.index(background)]]
    if baseline is not None:
        columns |= _dff(net, baseline, traces.level)
    if denoised is not None:
        columns |= _denoised(denoised[0], traces, denoised[1])
    return traces.table(columns | _flags(traces), background)


def ratio_table(top: Traces, bottom: Traces, background: Any = None) -> pd.DataFrame:
    """The table that `Result.ratio` describes."""
    background = top.label_of(background)
    above, below = top.net(background), bottom.net(background)
    ratio = Ratio.of(above, below, top.level)
    columns = {"ratio": ratio.value, "lower": ratio.lower, "upper": ratio.upper}
    parts = {"numerator": above.value, "denominator": below.value, "unbounded": ratio.unbounded}
    return top.table(columns | parts | _flags(top, bottom), background)
