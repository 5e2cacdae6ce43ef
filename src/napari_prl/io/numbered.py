"""One stack from numbered files."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_prl.io.frames import stacked
from napari_prl.io.image import Image

_LETTERS = {"t": "T", "time": "T", "frame": "T", "z": "Z", "slice": "Z"}
_LETTERS |= {"c": "C", "ch": "C", "channel": "C", "w": "C"}
_LETTERS |= dict.fromkeys(("p", "pos", "position", "s", "xy", "well"), "R")


def _varying(paths: Sequence[Path]) -> tuple[str, list[tuple[int, ...]]]:
    """A letter for each number that varies between the names, and each file's values."""
    parts = [re.split(r"(\d+)", path.name) for path in paths]
    if odd := [path for path, own in zip(paths, parts, strict=True) if own[::2] != parts[0][::2]]:
        raise ValueError(
            f"{paths[0].name} and {odd[0].name} differ in more than their numbers, so they are "
            "not one stack. Keep each stack in a folder of its own."
        )
    places = [n for n in range(1, len(parts[0]), 2) if len({int(own[n]) for own in parts}) > 1]
    words = (re.split(r"[^a-z]+", parts[0][n - 1].lower().rstrip("_- "))[-1] for n in places)
    letters = "".join(_LETTERS.get(word, "Q") for word in words)
    return letters, [tuple(int(own[n]) for n in places) for own in parts]


def as_stack(name: str, images: Sequence[Image]) -> Image:
    """Files that differ only in their numbers, such as t001_c2.tif, in the order of those."""
    first, paths = images[0], [image.files[0] for image in images]
    for path, image in zip(paths, images, strict=True):
        if (image.pixels.shape, image.pixels.dtype) != (first.pixels.shape, first.pixels.dtype):
            raise ValueError(
                f"{path} is {image.pixels.shape} {image.pixels.dtype}, but {paths[0].name} is "
                f"{first.pixels.shape} {first.pixels.dtype}; the files of a stack must be alike."
            )
    letters, numbers = _varying(paths)
    steps = [sorted(set(column)) for column in zip(*numbers, strict=True)]
    by_number = dict(zip(numbers, images, strict=True))
    absent = next((key for key in itertools.product(*steps) if key not in by_number), None)
    if absent or len(by_number) < len(images):
        cause = f"the one numbered {absent} is missing" if absent else "two have the same numbers"
        raise ValueError(f"The files in {paths[0].parent} make no whole stack: {cause}.")
    ordered, notices = [by_number[key] for key in itertools.product(*steps)], first.notices
    if any(len({b - a for a, b in itertools.pairwise(values)}) > 1 for values in steps):
        notices += ("its files' numbers have gaps, which the stack and its times leave out",)
    letters = "".join("Q" if letter in first.axes else letter for letter in letters)
    return replace(
        first,
        pixels=stacked([image.pixels for image in ordered], list(map(len, steps))),
        axes=letters + first.axes,
        name=name,
        channel_names=() if "C" in letters else first.channel_names,
        channel_colours=() if "C" in letters else first.channel_colours,
        files=tuple(file for image in ordered for file in image.files),
        stamp=tuple(entry for image in ordered for entry in image.stamp),
        notices=notices,
    )
