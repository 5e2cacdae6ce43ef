"""What can be set in the Measure dock."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from napari.layers import Image, Labels, Shapes

from napari_prl.measure.profiles import Band
from napari_prl.widgets.common.values import Percent, choice

Plot = Literal["Traces", "Profiles", "Kymograph"]
Quantity = Literal["raw", "net", "dF/F", "ratio"]


def _number(tooltip: str) -> dict[str, Any]:
    return {"max": 2**31 - 1, "tooltip": tooltip}


@dataclass(frozen=True)
class Settings:
    image: Annotated[
        Image | None, choice("Image", "The image to measure: a raw one, or one that Denoise made.")
    ] = None
    all_channels: Annotated[
        bool, {"text": "All channels", "tooltip": "Also measure the other channels on show."}
    ] = True
    rois: Annotated[
        Shapes | Labels | None,
        choice("ROIs", "Lines give profiles, as wide as they are drawn. The rest give regions."),
    ] = None
    plot: Annotated[
        Plot,
        choice(
            "Plot",
            "Regions through time, the profiles of lines, or one line through time.",
            *("Traces", "Profiles", "Kymograph"),
        ),
    ] = "Profiles"
    percent: Percent = 95.0
    quantity: Annotated[
        Quantity,
        choice(
            "Show",
            "raw is a region's mean, and net is that minus the background's. dF/F and the ratio "
            "are of net values.",
            *("raw", "net", "dF/F", "ratio"),
        ),
    ] = "raw"
    background: Annotated[int, _number("The number of an ROI that holds no cell.")] = 0
    first_rest: Annotated[int, _number("The baseline's first frame. Or drag its edge.")] = 0
    last_rest: Annotated[int, _number("The baseline's last frame. Or drag its edge.")] = 9
    pair: Annotated[str | None, choice("Ratio", "Which channel to divide by which.")] = None
    band: Annotated[
        Band,
        choice(
            "Band",
            "A pointwise band holds the truth at each point that often. A simultaneous one "
            "holds the whole curve.",
            *("pointwise", "simultaneous"),
        ),
    ] = "pointwise"
    samples: Annotated[
        bool, {"text": "Samples", "tooltip": "Also draw a few plausible true curves."}
    ] = False

    @property
    def level(self) -> float:
        return round(self.percent / 100, 4)

    @property
    def subtracted(self) -> int | None:
        """The label of the background, if one is subtracted."""
        return self.background if self.background and self.quantity != "raw" else None

    @property
    def baseline(self) -> slice | None:
        first, last = sorted((self.first_rest, self.last_rest))
        return slice(first, last + 1) if self.quantity == "dF/F" else None
