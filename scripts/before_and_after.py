"""Draw the README's first picture from the sample time series.

python -m scripts.before_and_after
"""

from pathlib import Path

import typer
from matplotlib.figure import Figure

from napari_prl import run
from napari_prl.widgets.contributions.sample_data import time_series

_FRAMES = (2, 10, 18)


def before_and_after(path: Path = Path("docs/images/before-and-after.png")) -> None:
    (truth, look, _), (counts, _, _) = time_series()
    rows = {"Recorded": counts, "Denoised": run(counts, axes="TYX").mean, "Truth": truth}
    low, high = look["contrast_limits"]
    figure = Figure((9, 4.75), layout="constrained")
    for row, (name, movie) in zip(figure.subplots(3, len(_FRAMES)), rows.items(), strict=True):
        row[0].set_ylabel(name, size=12)
        for axes, frame in zip(row, _FRAMES, strict=True):
            axes.imshow(movie[frame, 64:192], "magma", vmin=low, vmax=0.8 * high)
            axes.set(xticks=[], yticks=[], title=f"{frame} s" if movie is counts else "")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    typer.run(before_and_after)
