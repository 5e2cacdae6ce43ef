"""An answer as a file, as text or as a figure."""

from pathlib import Path

from matplotlib.figure import Figure

from napari_prl.files import atomic
from napari_prl.results.tables import as_text, with_units_in_names, write_csv
from napari_prl.widgets.measure import figures, script
from napari_prl.widgets.measure.answer import Answer
from napari_prl.widgets.measure.charts import Chart

TABLES = ("Regions", "Profiles", "Peaks", "Kymograph")
FIGURE_TYPES = {"SVG (*.svg)": ".svg", "PDF (*.pdf)": ".pdf", "PNG (*.png)": ".png"}
TEXTS = {"As script": script.script, "Methods text": script.methods}


def figure_of(answer: Answer, chart: Chart) -> Figure:
    if not answer.kymograph.empty:
        return figures.kymograph_figure(answer)
    if not chart.curves:
        raise ValueError("There is no plot to give. Draw a line, or a region on a time-lapse.")
    return figures.chart_figure(chart)


def write(answer: Answer, chart: Chart, path: Path, which: str) -> None:
    """The figure if the path's ending is a figure's, and else the table `which` as CSV."""
    if path.suffix.lower() in FIGURE_TYPES.values():
        figures.save(figure_of(answer, chart), path)
        return
    if path.suffix.lower() != ".csv":
        raise ValueError(f"The name is {path.name}; expected .csv, .svg, .pdf or .png.")
    with atomic(path) as draft:
        write_csv(answer.table(which), draft)


def text_of(answer: Answer, which: str) -> str:
    """A table pastes into a spreadsheet."""
    if which in TEXTS:
        return TEXTS[which](answer)
    return as_text(with_units_in_names(answer.table(which))).to_csv(sep="\t", index=False)
