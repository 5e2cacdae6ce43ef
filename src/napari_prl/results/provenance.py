"""What a result records of how it was made."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from napari_prl import __version__
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.io.image import Image
from napari_prl.io.sources import in_memory
from napari_prl.io.stamps import fingerprint, pixel_fingerprint
from napari_prl.model.library import default_model

Record = dict[str, str]
_DECISIVE = ("weights", "level", "context", "source_id", "axes", "steps", "dtype")


def of_settings(posterior: ImagePosterior, level: float) -> Record:
    model, context = posterior.engine.model, posterior.plan.context_name
    return {
        "model": model.name,
        "weights": posterior.engine.digest,
        "level": str(level),
        "context": "none" if context is None else str(context),
        "reach": str(posterior.plan.reach),
        "version": __version__,
    }


def of_source(image: Image) -> Record:
    """Its name, its fingerprint as it was when it was opened, and how its axes were taken."""
    record = {"axes": image.axes, "shape": " ".join(map(str, image.pixels.shape))}
    record["steps"] = " ".join(f"{axis}={step:g}" for axis, step in sorted(image.steps.items()))
    if image.files:
        record["source"] = image.files[0].name
    if image.series is not None:
        record["source_series"] = str(image.series)
    if image.stamp:
        record["source_id"] = fingerprint(image.stamp)
    elif in_memory(image.pixels):
        record["source_id"] = pixel_fingerprint(image.pixels)
    return record


def way_to_source(image: Image, path: Path) -> Record:
    """From the folder of the result at `path`, so that both can be moved together."""
    with suppress(IndexError, ValueError):  # no file, or one on another drive
        way = os.path.relpath(image.files[0], path.absolute().parent)
        return {"source_path": Path(way).as_posix()}
    return {}


def made_alike(found: Mapping[str, str], wanted: Record) -> bool:
    """Whether a stored result is the one that is wanted."""
    unrecorded = {"context": "none", "dtype": "float32"}  # by 0.2.0, as are the axes and steps
    unrecorded |= {key: wanted[key] for key in ("axes", "steps")}
    return all((unrecorded | dict(found)).get(key) == wanted[key] for key in _DECISIVE)


def context_of(record: Mapping[str, str]) -> int | str | None:
    name = record.get("context", "none")
    return None if name == "none" else int(name) if name.isdecimal() else name


def methods_text(record: Mapping[str, str], tuned: bool) -> str:
    """A record's settings, as a sentence for a paper."""
    # Fine-tuning that gains nothing hands the shipped weights back under the user's name.
    name = "default" if record["weights"] == default_model().digest else record["model"]
    how = "plane by plane"
    if (context := context_of(record)) is not None:
        planes = {"T": "frames", "Z": "slices"}.get(str(context), "planes")
        reach = record.get("reach", "7")  # 0.3.0 and 0.4.0 did not record it
        how = f"using up to {reach} neighbouring {planes} on each side as context,"
    return (
        f"Images were denoised {how} with napari-prl {record['version']}, which builds on "
        f"Probabilistic Residual Learning (Zhang and Jin, 2019), using the {'fine-tuned ' * tuned}"
        f"model '{name}' (weights {record['weights']}). Pixel values are posterior means with "
        f"{100 * float(record['level']):g}% credible intervals, which describe the uncertainty "
        "due to noise. Region intensities and ratios are from the raw pixels, with confidence "
        "intervals from a noise model that was fitted to each image."
    )
