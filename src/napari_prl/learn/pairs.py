"""From what users have (arrays, lists, files, folders, repeated frames) to matched planes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.inference.axes import Layout
from napari_prl.inference.survey import as_float, combine, survey
from napari_prl.inference.tiles import Box
from napari_prl.io.image import Image
from napari_prl.io.read import find_images
from napari_prl.learn.alignment import Aligned, Plane, align, moved
from napari_prl.learn.matching import match_folders
from napari_prl.sources import as_images

SMALLEST_SIDE = 64
MOST_PIXELS = 2**27
_REPEATS_USED = 8  # frames of one repeated stack that serve as noisy images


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
    if not isinstance(value, str | os.PathLike) or not Path(value).is_dir():
        return False
    return list(find_images(Path(value))) != [Path(value)]


def _listed(value: Any) -> list[Any]:
    if _is_folder(value):
        return list(find_images(Path(value)))
    return list(value) if isinstance(value, list | tuple) else [value]


def _layout(image: Image) -> Layout:
    return Layout.of(image.pixels.shape, image.axes)


def _check(source: Source, noisy_name: str, clean_name: str) -> None:
    noisy = _layout(source.noisy)
    if min(noisy.plane_shape) < SMALLEST_SIDE:
        raise ValueError(
            f"{noisy_name} has planes of {noisy.plane_shape}; expected at least {SMALLEST_SIDE} "
            "pixels a side. Use a larger field."
        )
    if source.clean is None:
        _repeat_axis(noisy, noisy_name)
        return
    clean = _layout(source.clean)
    stacks = [[n for n in layout.stack_shape if n > 1] for layout in (noisy, clean)]
    if noisy.plane_shape != clean.plane_shape or stacks[1] not in (stacks[0], stacks[0][1:]):
        shapes = [" x ".join(map(str, layout.shape)) for layout in (clean, noisy)]
        raise ValueError(
            f"{clean_name} is {shapes[0]} but {noisy_name} is {shapes[1]}; crop both to the "
            "same field."
        )


def _repeat_axis(layout: Layout, name: str) -> int:
    """T if there is one, or else the first axis that is not a channel."""
    long = [a for a in layout.others if layout.shape[a] > 1 and layout.axes[a] not in "CS"]
    if not long:
        raise ValueError(
            f"{name} is a single frame, and there is no clean image. Give clean images too, or a "
            "stack of two or more repeated frames of a still specimen."
        )
    return next((axis for axis in long if layout.axes[axis] == "T"), long[0])


def find_pairs(noisy: Any, clean: Any = None, axes: str | None = None) -> Pairs:
    """Match and check the inputs, reading only headers."""
    unmatched: list[Path] = []
    if _is_folder(noisy) and _is_folder(clean):
        matching = match_folders(Path(noisy), Path(clean))
        noisy, clean = zip(*matching.pairs, strict=True)
        unmatched = matching.unmatched
    ones = _listed(noisy)
    if clean is None and len(ones) > 1:
        frames = [as_images(one, axes)[0].pixels for one in ones]
        if {(frame.ndim, frame.shape) for frame in frames} == {(2, frames[0].shape)}:
            ones, axes = [np.ma.stack([np.asanyarray(frame) for frame in frames])], "TYX"
    others = [None] * len(ones) if clean is None else _listed(clean)
    if not ones or len(ones) != len(others):
        raise ValueError(
            f"There are {len(ones)} noisy and {len(others)} clean images; expected the same "
            "number, "
            "one or more, in the same order."
        )
    sources = []
    for number, (one, other) in enumerate(zip(ones, others, strict=True)):
        names = [
            Path(value).name
            if isinstance(value, str | os.PathLike)
            else value.name
            if isinstance(value, Image)
            else f"{role}[{number}]"
            for role, value in (("noisy", one), ("clean", other))
        ]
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
    if (pixels := sum(_layout(source.noisy).size for source in sources)) > MOST_PIXELS:
        raise ValueError(
            f"The noisy images hold {pixels / 1e6:.0f} megapixels, past the limit of "
            f"{MOST_PIXELS / 1e6:.0f}. A few typical fields are enough; choose those."
        )
    return Pairs(sources, unmatched)


def _fitting(axes: str | None, clean: Any) -> str | None:
    """One clean image may serve a stack of noisy frames, and then lacks their first axis."""
    return axes[-clean.ndim :] if axes and hasattr(clean, "ndim") else axes


def _read(image: Image, plane: tuple[int, ...]) -> Plane:
    """A plane, with NaN where it is saturated or padded, since the truth is unknown there."""
    pixels = as_float(_layout(image).read(image.pixels, plane))
    box = Box(0, 0, *pixels.shape)
    limits = combine([survey(pixels, box)], box.shape)
    known = np.full(box.shape, np.nan)
    known[limits.content.slices] = pixels[limits.content.slices]
    return np.where(known >= limits.ceiling, np.nan, known)


def _from_repeats(name: str, frames: list[Plane]) -> Iterator[Aligned]:
    """Each of a few frames, against the mean of all the others."""
    mean = np.mean(frames, 0)
    # Two frames' mean is half of each, which would hide their drift.
    guide = frames[0] if len(frames) == 2 else mean
    fits = [
        None if frame is guide else align(f"{name}, frame {index}", frame, guide).fit
        for index, frame in enumerate(frames)
    ]
    # Whole pixels only: interpolation would change the noise that the model is to learn.
    shifts = [np.round(fit.shift if fit else (0.0, 0.0)) for fit in fits]
    steady = [moved(frame, -shift) for frame, shift in zip(frames, shifts, strict=True)]
    total = np.sum(steady, 0)
    for index in np.unique(np.linspace(0, len(frames) - 1, _REPEATS_USED).round().astype(int)):
        others = (total - steady[index]) / (len(frames) - 1)
        pair = align(f"{name}, frame {index}", steady[index], others)
        drift = tuple(shifts[index] + pair.fit.shift)
        yield replace(pair, fit=pair.fit.model_copy(update={"shift": drift}))


def aligned_planes(pairs: Pairs) -> Iterator[tuple[int, Aligned]]:
    """Every pair of planes, with a number that is the same for those that show one specimen."""
    specimen = 0
    for source in pairs.sources:
        layout = _layout(source.noisy)
        planes = list(layout.planes())
        if source.clean is None:
            axis = _repeat_axis(layout, source.name)
            place = layout.others.index(axis)
            for first in (plane for plane in planes if plane[place] == 0):
                frames = layout.along(axis, first[:place] + first[place + 1 :])
                for pair in _from_repeats(source.name, [_read(source.noisy, f) for f in frames]):
                    yield specimen, pair
                specimen += 1
            continue
        references = list(_layout(source.clean).planes())
        for number, plane in enumerate(planes):
            name = source.name + f", plane {list(plane)}" * (len(planes) > 1)
            reference = number % len(references)
            clean = _read(source.clean, references[reference])
            yield specimen + reference, align(name, _read(source.noisy, plane), clean)
        specimen += len(references)
