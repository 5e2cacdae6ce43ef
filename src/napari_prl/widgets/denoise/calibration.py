"""Showing and correcting a layer's axes and steps."""

from dataclasses import replace

from napari.layers import Image as ImageLayer

from napari_prl.inference.axes import Layout
from napari_prl.inference.plan import ContextLike, context_axis
from napari_prl.io.image import Image
from napari_prl.widgets.common.layer_images import CORRECTIONS, corrections_of, layer_image
from napari_prl.widgets.common.runs import Run
from napari_prl.widgets.denoise.settings import Calibration


def calibration_of(image: Image) -> Calibration:
    return Calibration(
        image.axes, *(f"{image.steps[a]:.6g}" if a in image.steps else "" for a in "XTZ")
    )


def correct(layer: ImageLayer, name: str, text: str) -> None:
    """Note one field of `Calibration` on the layer. With no text, the file's own holds again."""
    value: str | float | None = text.strip() or None
    if value and name != "axes":
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            raise ValueError(f"{text!r} is not a number. Leave the unit out, as in 0.25.") from None
    before = corrections_of(layer)
    layer.metadata[CORRECTIONS] = replace(before, **{name: value})  # type: ignore[arg-type]
    try:
        layer_image(layer)
    except ValueError:
        layer.metadata[CORRECTIONS] = before
        raise


def update(run: Run, source: ImageLayer) -> None:
    """Give a run the steps that its source has now."""
    if (image := layer_image(source)).axes == run.result.image.axes:
        run.result.image = replace(run.result.image, steps=image.steps)


def context_in_words(image: Image, context: ContextLike) -> str:
    axis = context_axis(Layout(image.pixels.shape, image.axes), context)
    if axis is None:
        return "Each plane is denoised alone."
    planes = {"T": "frames (time)", "Z": "slices (depth)"}.get(image.axes[axis])
    return f"Neighbouring {planes or f'planes of axis {axis}'} serve as context."
