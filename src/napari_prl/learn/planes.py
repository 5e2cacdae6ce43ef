"""Reading the pairs, and matching them plane by plane."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from napari_prl.inference.pixels.blank import find_blank
from napari_prl.inference.pixels.survey import as_float, combine, survey
from napari_prl.inference.tiles import Box
from napari_prl.io.image import Image
from napari_prl.io.sources import close_files
from napari_prl.learn.alignment import Aligned, NoMatchError, Plane, align, moved
from napari_prl.learn.pairs import Pairs, Source, layout_of, repeat_axis

_REPEATS_USED = 8  # frames of one repeated stack that serve as noisy images
_LEAST_MATCHED = 0.25  # of a stack's planes; fewer may have matched by chance

Field = tuple[int, str, Callable[[], Iterable[Aligned]]]  # its specimen, its name, its matching


def _read(image: Image, plane: tuple[int, ...]) -> Plane:
    """A plane, with NaN where it is saturated or padded, since the truth is unknown there."""
    pixels = as_float(layout_of(image).read(image.pixels, plane))
    box = Box(0, 0, *pixels.shape)
    limits = combine([survey(pixels, box)], box.shape)
    return np.where(find_blank(pixels, box, limits) | (pixels >= limits.ceiling), np.nan, pixels)


def _from_repeats(name: str, image: Image, planes: list[tuple[int, ...]]) -> Iterator[Aligned]:
    """Each of a few frames, against the mean of all the others."""
    frames = [_read(image, plane) for plane in planes]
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


def _from_pair(name: str, *sides: tuple[Image, tuple[int, ...]]) -> list[Aligned]:
    return [align(name, *(_read(*side) for side in sides))]


def _fields(source: Source) -> Iterator[Field]:
    layout = layout_of(source.noisy)
    planes = list(layout.planes())
    if source.clean is None:
        axis = repeat_axis(source.noisy, source.name)
        place = layout.others.index(axis)
        rests = [plane[:place] + plane[place + 1 :] for plane in planes if plane[place] == 0]
        for number, rest in enumerate(rests):
            name = source.name + f", plane {list(rest)}" * (len(rests) > 1)
            yield number, name, partial(_from_repeats, name, source.noisy, layout.along(axis, rest))
        return
    references = list(layout_of(source.clean).planes())
    for number, plane in enumerate(planes):
        name = source.name + f", plane {list(plane)}" * (len(planes) > 1)
        specimen = number % len(references)
        sides = (source.noisy, plane), (source.clean, references[specimen])
        yield specimen, name, partial(_from_pair, name, *sides)


def aligned_planes(pairs: Pairs, left_out: list[str]) -> Iterator[tuple[int, Aligned]]:
    """Every pair of planes, with a number that is the same for those that are held out together.

    Planes of a stack that show nothing to match, as its ends often do, are named in `left_out`.
    """
    for number, source in enumerate(pairs.sources):
        fields, failures = list(_fields(source)), 0
        try:
            for specimen, name, match in fields:
                try:
                    for pair in match():
                        yield number if len(pairs.sources) > 1 else specimen, pair
                except NoMatchError:
                    if (failures := failures + 1) > (1 - _LEAST_MATCHED) * len(fields):
                        raise
                    left_out.append(name)
        finally:
            close_files(source.noisy, source.clean)
