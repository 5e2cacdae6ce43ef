"""Figures for a paper, by matplotlib."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import LineStyleType
from numpy.typing import NDArray

from napari_prl.files import atomic
from napari_prl.widgets.measure.answer import Answer
from napari_prl.widgets.measure.charts import Chart, axis_of

_STYLES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def chart_figure(chart: Chart) -> Figure:
    axes = (figure := Figure((5.6, 3.2), layout="constrained")).subplots()
    legend: dict[str, Line2D | Patch] = {}
    for curve in chart.curves:
        axes.fill_between(curve.x, *chart.band(curve), color=curve.colour, alpha=0.25, linewidth=0)
        if curve.dots is not None:
            axes.plot(curve.x, curve.dots, ".", color=curve.colour, alpha=0.5, markersize=2)
        if curve.samples is not None:
            axes.plot(curve.x, curve.samples, color=curve.colour, alpha=0.5, linewidth=0.4)
        style = _STYLES[curve.style % len(_STYLES)]
        axes.plot(curve.x, curve.y, linestyle=style, color=curve.colour, linewidth=1.1)
        legend[curve.name] = Line2D([], [], color=curve.colour)
    for number, name in enumerate(chart.channels if chart.channels[1:] else ()):
        legend[name] = Line2D([], [], color="black", linestyle=_STYLES[number % len(_STYLES)])
    if chart.baseline and chart.step:
        axes.axvspan(*np.multiply(chart.baseline, chart.step), color="0.92", zorder=0)
        legend["Baseline"] = Patch(color="0.92")
    low, high = chart.y_range
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, xmargin=0)
    axes.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
    if len(chart.channels) == 1:
        axes.set_title(_plain(chart.channels[0]), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    names = list(map(_plain, legend))
    figure.legend(
        list(legend.values()), names, loc="outside right upper", frameon=False, fontsize=8
    )
    return figure


def kymograph_figure(answer: Answer) -> Figure:
    """For each channel, the denoised line through time beside the width of its interval."""
    channels, (y_label, step) = answer.kymograph.groupby("channel", sort=False), axis_of(answer)
    figure = Figure((4.6, 0.6 + 1.7 * len(channels)), layout="constrained")
    grid = figure.subplots(len(channels), 2, sharex=True, sharey=True, squeeze=False)
    spread = f"{answer.question.settings.percent:g}% interval width"
    for pair, (name, table) in zip(grid, channels, strict=True):
        frames, length = table["index"].nunique(), table["distance"].max()
        maps = {_plain(str(name)): table["mean"], spread: table["upper"] - table["lower"]}
        extent = (0, length, (frames - 0.5) * step, -0.5 * step)
        for axes, (title, values), colours in zip(
            pair, maps.items(), ("gray", "magma"), strict=False
        ):
            shown = values.to_numpy().reshape(frames, -1)
            figure.colorbar(
                axes.imshow(shown, colours, extent=extent, aspect="auto", interpolation="none")
            )
            axes.set_title(title, fontsize=9)
        pair[0].set_ylabel(y_label)
    for axes in grid[-1]:
        axes.set_xlabel(f"Distance ({answer.question.channels[0].unit})")
    return figure


def picture(figure: Figure, dpi: int = 200) -> NDArray[np.uint8]:
    """(H, W, 4)."""
    figure.set_dpi(dpi)
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.array(canvas.buffer_rgba())


def save(figure: Figure, path: Path) -> None:
    """Text stays text, so that it can be edited."""
    with atomic(path) as draft, mpl.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=300)
