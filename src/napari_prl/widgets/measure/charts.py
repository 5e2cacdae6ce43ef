"""What a plot shows, for the dock and for an exported figure alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from napari_prl.measure.variance import Values
from napari_prl.widgets.measure.answer import Answer

MOST_ROIS = 12
_SAMPLED_CURVES = 4
_QUANTITIES = {
    "raw": ("Mean intensity", "mean", "lower", "upper"),
    "net": ("Net intensity", "mean", "lower", "upper"),
    "dF/F": ("dF/F", "dff", "dff_lower", "dff_upper"),
    "ratio": ("Ratio", "ratio", "lower", "upper"),
}

ColourOf = Callable[[int], str]


@dataclass(frozen=True, eq=False)
class Curve:
    """One ROI in one channel, whose number is its line's `style`.

    A profile also has the raw pixels as `dots`, and may have (points, n) `samples`.
    """

    label: int
    name: str
    colour: str
    style: int
    x: Values
    y: Values
    lower: Values
    upper: Values
    dots: Values | None = None
    samples: Values | None = None


@dataclass(frozen=True)
class Chart:
    """`step` is the x from one frame to the next, if x is time or depth."""

    x_label: str = ""
    y_label: str = ""
    curves: list[Curve] = field(default_factory=list)
    channels: tuple[str, ...] = ()
    step: float | None = None
    baseline: tuple[int, int] | None = None

    @cached_property
    def y_range(self) -> tuple[float, float]:
        """Without the odd interval that is next to unbounded."""

        def finite(*names: str) -> Values:
            parts = [
                part for c in self.curves for n in names if (part := getattr(c, n)) is not None
            ]
            values = np.concatenate([*parts, []])
            return values[np.isfinite(values)]

        if not len(centres := finite("y", "dots")):
            return 0.0, 1.0
        bounds = np.r_[finite("lower", "upper"), centres]
        reach = 2 * np.ptp(np.quantile(bounds, [0.1, 0.9]))
        low = max(bounds.min(), centres.min() - reach)
        high = min(bounds.max(), centres.max() + reach)
        return float(low), float(high if high > low else low + 1)

    def band(self, curve: Curve) -> tuple[Values, Values]:
        """An unbounded band runs off the plot."""
        low, high = self.y_range
        return curve.lower.clip(2 * low - high), curve.upper.clip(max=2 * high - low)


def columns_of(quantity: str) -> tuple[str, ...]:
    """Its title, and its value's and bounds' columns."""
    return _QUANTITIES[quantity]


def axis_of(answer: Answer) -> tuple[str, float]:
    """The label of the axis that is followed, and its step."""
    channel = answer.question.channels[0]
    letter = "" if channel.along is None else channel.layout.axes[channel.along]
    if letter in channel.image.steps:
        return "Time (s)" if letter == "T" else "Depth (µm)", channel.image.steps[letter]
    return "Frame" if letter == "T" else "Plane", 1.0


def _plotted(labels: list[int], answer: Answer) -> list[int]:
    selected = answer.question.selected
    return sorted(sorted(labels, key=lambda label: label not in selected)[:MOST_ROIS])


def trace_chart(answer: Answer, colour_of: ColourOf) -> Chart:
    settings, table = answer.question.settings, answer.regions
    if "index" not in table or table.empty:
        return Chart()
    (title, *columns), (x_label, step) = columns_of(settings.quantity), axis_of(answer)
    channels, curves = tuple(table["channel"].unique()), []
    frames = pd.RangeIndex(len(answer.question.channels[0].planes()))
    table = table[table["label"].isin(_plotted(table["label"].unique().tolist(), answer))]
    for label in table["label"].unique().tolist():
        for name, rows in table[table["label"] == label].groupby("channel", sort=False):
            values = rows.set_index("index")[columns].reindex(frames).to_numpy(float).T
            look = answer.name(label), colour_of(label), channels.index(name)
            curves.append(Curve(label, *look, step * frames.to_numpy(), *values))
    rest = settings.baseline and (
        settings.baseline.start,
        min(settings.baseline.stop, len(frames)) - 1,
    )
    y_label = f"{title}, {settings.percent:g}% interval"
    return Chart(x_label, y_label, curves, channels, step, rest)


def profile_chart(answer: Answer, colour_of: ColourOf) -> Chart:
    settings, channels, curves = answer.question.settings, answer.question.channels, []
    plotted = _plotted(list({label for label, _ in answer.profiles}), answer)
    for (label, channel), (profile, table) in answer.profiles.items():
        if label in plotted:
            values = table[["distance", "mean", "lower", "upper", "observed"]].to_numpy().T
            look = answer.name(label), colour_of(label), channels.index(channel)
            samples = profile.curves(_SAMPLED_CURVES) if settings.samples else None
            curves.append(Curve(label, *look, *values, samples=samples))  # type: ignore[misc]
    y_label = f"Intensity, {settings.percent:g}% {settings.band}"
    return Chart(f"Distance ({channels[0].unit})", y_label, curves, tuple(c.name for c in channels))


def chart_of(answer: Answer | None, colour_of: ColourOf) -> Chart:
    if answer is None:
        return Chart()
    traces = answer.question.settings.plot == "Traces"
    return (trace_chart if traces else profile_chart)(answer, colour_of)
