"""What can be set in the Denoise dock."""

from dataclasses import dataclass
from typing import Annotated, Any

from napari_prl.inference.engine import Engine
from napari_prl.inference.patch import MAPS
from napari_prl.inference.plan import ContextLike
from napari_prl.results.targets import Format
from napari_prl.widgets.common.values import Percent, choice

_CONTEXTS = {"auto": "auto", "none": None, "time": "T", "depth": "Z", "axis 0": 0, "axis 1": 1}


def _extra(text: str, what: str) -> dict[str, Any]:
    return {"text": text, "tooltip": f"Also add {what}"}


def _step(label: str, what: str) -> dict[str, Any]:
    tip = f"{what} Correct it here if the file has it wrong, or not at all."
    return {"label": label, "tooltip": tip, "widget_type": "LineEdit"}


@dataclass(frozen=True)
class Settings:
    model: Annotated[
        str, choice("Model", "The default needs no training. Yours are here too.", "default")
    ] = "default"
    percent: Percent = 95.0
    whole_stack: Annotated[
        bool,
        choice(
            "Planes",
            "All planes, or the one on show. A long or lazy stack is computed as you browse it.",
            ("Whole stack", True),
            ("Current plane", False),
        ),
    ] = True
    context_name: Annotated[
        str,
        choice(
            "Context",
            "Neighbouring planes along this axis help to denoise each plane. auto takes time, "
            "else depth. none keeps planes independent.",
            *_CONTEXTS,
        ),
    ] = "auto"
    width: Annotated[bool, _extra("Interval width", "the upper bound minus the lower.")] = False
    sd: Annotated[bool, _extra("Standard deviation", "the square root of the variance.")] = False
    noise: Annotated[
        bool, _extra("Removed noise", "the image minus the mean. It should show no structure.")
    ] = False
    samples: Annotated[
        int, {"label": "Samples", "max": 100, "tooltip": "Also add this many plausible images."}
    ] = 0
    device: Annotated[str, choice("Device", "auto takes a GPU if there is one.", "auto")] = "auto"
    tile: Annotated[
        int,
        choice(
            "Tile",
            "A smaller tile needs less memory and gives the same result.",
            *((str(side), side) for side in (256, 512, 1024, 2048)),
        ),
    ] = 1024
    format: Annotated[
        Format,
        choice(
            "Format",
            "The file format for Denoise a folder.",
            ("OME-TIFF", "tiff"),
            ("ImageJ hyperstack", "imagej"),
            ("OME-Zarr", "zarr"),
        ),
    ] = "tiff"

    @property
    def level(self) -> float:
        return round(self.percent / 100, 4)

    @property
    def context(self) -> ContextLike:
        return _CONTEXTS[self.context_name]

    @property
    def maps(self) -> tuple[str, ...]:
        return (*MAPS, *(name for name in ("width", "sd", "noise") if getattr(self, name)))

    def engine(self) -> Engine:
        return Engine(self.model, self.device, self.tile)


@dataclass(frozen=True)
class Calibration:
    """An image's axes and steps, as text that the user can correct."""

    axes: Annotated[
        str, _step("Axes", "A letter for each axis: T time, Z depth, C channel, Q unknown.")
    ] = ""
    pixel_size: Annotated[str, _step("Pixel, µm", "The side of a pixel.")] = ""
    time_step: Annotated[str, _step("Frame, s", "The time from one frame to the next.")] = ""
    z_step: Annotated[str, _step("Slice, µm", "The distance from one slice to the next.")] = ""
