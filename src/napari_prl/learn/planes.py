"""Reading the pairs, and matching them plane by plane."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import block_reduce

from napari_prl.inference.pixels.blank import find_blank
from napari_prl.inference.pixels.survey import as_float, combine, survey
from napari_prl.inference.plan import ContextLike, context_axis, window_of
from napari_prl.io.image import Image
from napari_prl.io.sources import close_files
from napari_prl.learn.pairs import MOST_PIXELS, Pairs, Source, layout_of, repeat_axis
from napari_prl.learn.registration import Aligned, NoMatchError, Pixels, align, moved
from napari_prl.model.neighbours import WINDOW_REACH
from napari_prl.model.tiles import Box

_REPEATS_USED = 8  # frames of one repeated stack that serve as noisy images
_MOST_MOTION = 2.5  # times what noise alone gives
_LEAST_MATCHED = 0.25  # of a stack's planes; fewer may have matched by chance

Field = tuple[int, str, Callable[[], Iterable[Aligned]]]  # its specimen, its name, its matching


def _read(image: Image, plane: tuple[int, ...]) -> Pixels:
    """A plane, with NaN where it is saturated or padded, since the truth is unknown there."""
    pixels = as_float(layout_of(image).read(image.pixels, plane))
    box = Box(0, 0, *pixels.shape)
    limits = combine([survey(pixels, box)], box.shape)
    return np.where(find_blank(pixels, box, limits) | (pixels >= limits.ceiling), np.nan, pixels)


def _in_context(pair: Aligned, window: Sequence[NDArray[np.float32]], index: int) -> Aligned:
    """With the planes around `window[index]`. One that was saved twice counts once."""
    planes, seen = list(window), set[bytes]()
    for number in sorted(range(len(planes)), key=lambda number: abs(number - index)):
        if (pixels := planes[number].tobytes()) in seen:
            planes[number] = np.full_like(planes[number], np.nan)
        seen.add(pixels)
    return replace(pair, before=tuple(planes[:index]), after=tuple(planes[index + 1 :]))


def _refuse_motion(name: str, frames: Sequence[Pixels]) -> None:
    """The mean of frames that do not lie on each other is blurred, and would teach blurring.

    Noise is as likely to follow the specimen's gradient as to oppose it. What is left of a
    movement follows it in one place and opposes it in another, by more than chance.
    """
    total, scores = np.sum(frames, 0), []
    for frame in frames[:: math.ceil(len(frames) / _REPEATS_USED)]:
        others = (total - frame) / (len(frames) - 1)
        gain = np.nanmean(frame) / np.nanmean(others) if np.nanmean(others) else 1
        smooth = ndimage.gaussian_filter(others, 1.5)
        for slope in np.gradient(smooth):
            product = np.nan_to_num((frame - others - (gain - 1) * smooth) * slope)
            cells = block_reduce(product, 4, np.sum)  # wider than noise is correlated
            sums, chance = (block_reduce(part, 8, np.sum) for part in (cells, cells**2))
            weights = block_reduce(np.nan_to_num(slope) ** 2, 32, np.sum)
            scores.append(np.average(sums**2 / (chance + 1e-300), weights=weights + 1e-300))
    if np.mean(scores) > _MOST_MOTION:
        raise ValueError(
            f"{name}: the specimen moves or changes between frames, so their mean is no clean "
            "image of any of them. Expected repeated frames of a still specimen. Record a fixed "
            "one, or give pairs of short and long exposures."
        )


def _from_repeats(
    name: str, image: Image, planes: list[tuple[int, ...]], with_context: bool
) -> Iterator[Aligned]:
    """Each of a few frames, against the mean of all that are neither it nor its context.

    Context takes no more than a quarter of the frames, so that the reference stays the better.
    """
    reach = min(WINDOW_REACH, max(0, len(planes) // 4 - 1) // 2) if with_context else 0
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
    _refuse_motion(name, steady)
    total, single = np.sum(steady, 0), [frame.astype(np.float32) for frame in steady]
    for index in np.unique(np.linspace(0, len(frames) - 1, _REPEATS_USED).round().astype(int)):
        near = slice(max(0, index - reach), index + reach + 1)
        others = (total - np.sum(steady[near], 0)) / (len(frames) - len(steady[near]))
        pair = align(f"{name}, frame {index}", steady[index], others)
        pair = _in_context(pair, single[near], index - near.start)
        drift = tuple(shifts[index] + pair.fit.shift)
        yield replace(pair, fit=pair.fit.model_copy(update={"shift": drift}))


def _fields(source: Source, context: ContextLike) -> Iterator[Field]:
    layout = layout_of(source.noisy)
    planes, along = list(layout.planes()), context_axis(layout, context)
    if source.clean is None:
        axis = repeat_axis(source.noisy, source.name)
        place = layout.others.index(axis)
        rests = [plane[:place] + plane[place + 1 :] for plane in planes if plane[place] == 0]
        for number, rest in enumerate(rests):
            name = source.name + f", plane {list(rest)}" * (len(rests) > 1)
            frames = layout.along(axis, rest)
            yield number, name, partial(_from_repeats, name, source.noisy, frames, along == axis)
        return
    clean, references = source.clean, list(layout_of(source.clean).planes())

    @lru_cache(MOST_PIXELS // math.prod(layout.plane_shape))  # so that examples share their planes
    def neighbour(plane: tuple[int, ...]) -> NDArray[np.float32]:
        return _read(source.noisy, plane).astype(np.float32)

    def match(name: str, plane: tuple[int, ...], reference: tuple[int, ...]) -> list[Aligned]:
        pair = align(name, _read(source.noisy, plane), _read(clean, reference))
        if len(window := window_of(layout, along, WINDOW_REACH, plane)) == 1:
            return [pair]
        return [_in_context(pair, [neighbour(window[n]) for n in sorted(window)], -min(window))]

    for number, plane in enumerate(planes):
        name = source.name + f", plane {list(plane)}" * (len(planes) > 1)
        specimen = number % len(references)
        yield specimen, name, partial(match, name, plane, references[specimen])


def aligned_planes(
    pairs: Pairs, left_out: list[str], context: ContextLike = None
) -> Iterator[tuple[int, Aligned]]:
    """Every pair of planes, with a number that is the same for those that are held out together.

    Planes of a stack that show nothing to match, as its ends often do, are named in `left_out`.
    """
    for number, source in enumerate(pairs.sources):
        fields, failures = list(_fields(source, context)), 0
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
