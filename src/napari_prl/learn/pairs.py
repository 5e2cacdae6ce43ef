"""From what users have (arrays, lists, files, folders, repeated frames) to checked pairs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.inference.axes import Layout
from napari_prl.io.image import Image
from napari_prl.io.read import is_zarr
from napari_prl.io.sources import as_images, close_files
from napari_prl.learn.file_pairs import match_folders, originals

SMALLEST_SIDE = 64
MOST_PIXELS = 2**27


@dataclass(frozen=True)
class Source:
    """A noisy image and its clean one, unread. Without `clean`, `noisy` holds repeated frames."""

    name: str
    noisy: Image
    clean: Image | None

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.noisy.pixels.shape))
        return f"{self.name} ({shape})" + ", repeated frames" * (self.clean is None)


@dataclass(frozen=True)
class Pairs:
    """What will be trained on or scored, and the files that were left without a partner."""

    sources: list[Source]
    unmatched: list[Path]

    def __str__(self) -> str:
        return "\n".join(
            [*map(str, self.sources), *(f"No partner: {path}" for path in self.unmatched)]
        )


def _is_folder(value: Any) -> bool:
    return isinstance(value, Path) and value.is_dir() and not is_zarr(value)


def _listed(value: Any) -> list[Any]:
    if _is_folder(value):
        return originals(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def layout_of(image: Image) -> Layout:
    return Layout.of(image.pixels.shape, image.axes)


def _check(source: Source, noisy_name: str, clean_name: str) -> None:
    noisy = layout_of(source.noisy)
    if min(noisy.plane_shape) < SMALLEST_SIDE:
        raise ValueError(
            f"{noisy_name} has planes of {noisy.plane_shape}; expected at least {SMALLEST_SIDE} "
            "pixels a side. Use a larger field."
        )
    if source.clean is None:
        repeat_axis(source.noisy, noisy_name)
        return
    clean = layout_of(source.clean)
    stacks = [[n for n in layout.stack_shape if n > 1] for layout in (noisy, clean)]
    if noisy.plane_shape != clean.plane_shape or stacks[1] not in (stacks[0], stacks[0][1:]):
        shapes = [" x ".join(map(str, layout.shape)) for layout in (clean, noisy)]
        raise ValueError(
            f"{clean_name} is {shapes[0]} but {noisy_name} is {shapes[1]}; crop both to the "
            "same field."
        )


def repeat_axis(image: Image, name: str) -> int:
    """T if there is one, or else the first axis that is not a channel."""
    layout = layout_of(image)
    long = [a for a in layout.others if layout.shape[a] > 1 and layout.axes[a] not in "CS"]
    if not long:
        raise ValueError(
            f"{name} is a single frame, and there is no clean image. Give clean images too, or a "
            "stack of two or more repeated frames of a still specimen."
        )
    axis = next((axis for axis in long if layout.axes[axis] == "T"), long[0])
    # ImageJ calls the planes of any plain stack slices, one unit apart.
    if layout.axes[axis] == "Z" and (step := image.steps.get("Z", 1)) != 1:
        raise ValueError(
            f"{name} is a Z-stack with a step of {step:g} µm, and there is no clean image; "
            "expected repeated frames of one plane. If that is what they are, mark them as frames "
            "(in Fiji, Image > Properties), or pass axes with a T."
        )
    return axis


def _check_total(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(
            f"The noisy images hold {pixels / 1e6:.0f} megapixels, past the limit of "
            f"{MOST_PIXELS / 1e6:.0f}. A few typical fields are enough; choose those."
        )


def _whole(image: Image) -> Any:
    pixels = np.asanyarray(image.pixels)
    close_files(image)
    return pixels


def find_pairs(noisy: Any, clean: Any = None, axes: str | None = None) -> Pairs:
    """Match and check the inputs. Of pairs only the headers are read."""
    noisy, clean = (
        Path(value).expanduser() if isinstance(value, str | os.PathLike) else value
        for value in (noisy, clean)
    )
    unmatched: list[Path] = []
    if _is_folder(noisy) and _is_folder(clean):
        matching = match_folders(noisy, clean)
        noisy, clean = zip(*matching.pairs, strict=True)
        unmatched = matching.unmatched
    ones = _listed(noisy)
    if clean is None and len(ones) > 1:
        frames = [as_images(one, axes)[0] for one in ones]
        if len(shapes := {frame.pixels.shape for frame in frames}) == 1 and len(*shapes) == 2:
            _check_total(len(frames) * layout_of(frames[0]).size)
            ones, axes = [np.ma.stack(list(map(_whole, frames)))], "TYX"
    others = [None] * len(ones) if clean is None else _listed(clean)
    if not ones or len(ones) != len(others):
        raise ValueError(
            f"There are {len(ones)} noisy and {len(others)} clean images; expected the same "
            "number, one or more, in the same order."
        )
    sources = []
    for number, (one, other) in enumerate(zip(ones, others, strict=True)):
        names = [_name(one, f"noisy[{number}]"), _name(other, f"clean[{number}]")]
        images = as_images(one, axes)
        partners = (
            [None] * len(images) if other is None else as_images(other, _fitting(axes, other))
        )
        if len(images) != len(partners):
            raise ValueError(
                f"{names[0]} has {len(images)} series but {names[1]} has {len(partners)}."
            )
        for series, (image, partner) in enumerate(zip(images, partners, strict=True)):
            name = " + ".join(names[: 1 + (other is not None)]) + f", series {series}" * (
                len(images) > 1
            )
            sources.append(Source(name, image, partner))
            _check(sources[-1], *names)
    _check_total(sum(layout_of(source.noisy).size for source in sources))
    return Pairs(sources, unmatched)


def _name(value: Any, otherwise: str) -> str:
    if isinstance(value, str | os.PathLike):
        return Path(value).name
    return value.name if isinstance(value, Image) else otherwise


def _fitting(axes: str | None, clean: Any) -> str | None:
    """One clean image may serve a stack of noisy frames, and then lacks their first axis."""
    return axes[-clean.ndim :] if axes and hasattr(clean, "ndim") else axes
