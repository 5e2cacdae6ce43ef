"""The public functions: `run`, `open_result`, `finetune` and `evaluate`."""

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_prl.inference.engine import Engine
from napari_prl.inference.patch import check_level
from napari_prl.inference.plan import ContextLike
from napari_prl.io.sources import (
    Overrides,
    as_images,
    close_files,
    copy_of,
    in_memory,
    is_dask,
    one_image,
    refuse_result,
)
from napari_prl.model.file import Model
from napari_prl.model.library import ModelLike
from napari_prl.model.report import Report
from napari_prl.progress import Progress, drain
from napari_prl.results.result import Result

if TYPE_CHECKING:
    from napari_prl.learn.pairs import Pairs

_EAGER_PIXELS = 2**24


def run(
    image: Any,
    model: ModelLike = "default",
    level: float = 0.95,
    axes: str | None = None,
    device: str = "auto",
    tile: int | None = None,
    *,
    context: ContextLike = "auto",
    series: int | None = None,
    pixel_size: float | None = None,
    z_step: float | None = None,
    time_step: float | None = None,
    progress: Progress = None,
) -> Result:
    """Denoise an image or a stack, and say how far to trust each pixel.

    Parameters
    ----------
    image : NumPy, dask, zarr or xarray array, or path
        A folder, or a list of paths, of numbered files is one stack.
        Any real dtype and any number of axes, in any gain and offset. A dask array gives lazy
        maps. Any other image past 16 megapixels is denoised when a map is first used, so that
        `Result.save` can stream it, and traces need not wait for it.
    model : "default", the name of a model saved in napari, a path, or a Model
    level : float
        The credible level of `lower` and `upper`.
    axes : str, optional
        A letter for each axis, such as "TYXC". By default a file's own; for an array the last
        two are Y and X, unless the last is short enough to hold colours or channels.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    tile : int, optional
        The side of a tile in pixels. Working memory follows it.
    context : "auto", None, or an axis by its letter or number
        The axis whose neighbouring planes help to denoise each plane. "auto" takes time, else
        depth, else the longest unnamed axis of 6 or more planes. None keeps planes independent.
    series : int, optional
        One series or scene of a file. By default all, along a new first axis if there are several.
    pixel_size, z_step, time_step : float, optional
        In micrometres and seconds, for an image that lacks them or has them wrong.
    progress : bool or function of (done, total), optional
        By default a bar shows if there is a terminal.
    """
    check_level(level)
    images = as_images(image, Overrides(axes, pixel_size, z_step, time_step))
    refuse_result(source := one_image(images, series))
    eager = math.prod(source.pixels.shape) <= _EAGER_PIXELS and not is_dask(source.pixels)
    if eager or in_memory(source.pixels):
        # Later intervals and measurements must not follow changes to the caller's array or file.
        source = replace(source, pixels=copy_of(source))
        close_files(*images)
    result = Result(source, Engine(model, device, tile), level, context, progress)
    if source.stamp:
        _ = result.source_record  # while the file is still as it was read
    if eager:
        result.maps()
    return result


def open_result(
    path: str | os.PathLike[str], *, source: Any = None, model: ModelLike | None = None
) -> Result:
    """A saved result again: its maps, level and model and, with its source, its measurements.

    Parameters
    ----------
    path : a file from `Result.save`, or any one of an image's files from `napari-prl denoise`
    source : the raw image, as for `run`, optional
        By default it is sought where it was, and beside the result. Its fingerprint must match.
    model : optional
        By default it is sought among the shipped and the user's own, by its weights.
    """
    from napari_prl.results.stored import open_stored

    return open_stored(Path(path).expanduser().absolute(), source, model)


def _pairs(noisy: Any, clean: Any, axes: str | None) -> "Pairs":
    from napari_prl.learn.pairs import Pairs, find_pairs

    if isinstance(noisy, Pairs):
        return noisy
    pairs = find_pairs(noisy, clean, axes)
    if pairs.unmatched:
        left = ", ".join(map(str, pairs.unmatched))
        warnings.warn(f"Left out, with no partner: {left}", stacklevel=3)
    return pairs


def finetune(
    noisy: Any,
    clean: Any = None,
    seconds: float | None = None,
    *,
    steps: int | None = None,
    model: ModelLike = "default",
    name: str = "fine-tuned",
    axes: str | None = None,
    context: ContextLike = "auto",
    device: str = "auto",
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress = None,
) -> Model:
    """Adapt a model to one microscope. `model.report` has held-out scores before and after.

    The weights come back unchanged if training did not improve on them.

    Parameters
    ----------
    noisy, clean : arrays, lists of arrays or paths, files, or two folders matched by name
        Gain, offset and drift are fitted for each pair. Without `clean`, `noisy` holds
        repeated frames of a still specimen.
    seconds, steps : optional
        The budget; 120 seconds if neither is given. With `steps` alone a run is repeatable.
    model : the model to start from
    context : as for `run`
        Stacks are trained on both with their neighbouring planes and without.
    checkpoint : path, optional
        Training state is kept in a hidden file beside this path, so that the same call
        carries on after a crash.
    """
    from napari_prl.learn.finetuning import FineTuning
    from napari_prl.learn.loop import Step

    seconds = 120 if seconds is None and steps is None else seconds
    if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
        raise ValueError(f"seconds is {seconds!r}; expected a positive number, such as 120.")
    if steps is not None and not (isinstance(steps, Integral) and steps > 0):
        raise ValueError(f"steps is {steps!r}; expected a positive whole number, such as 1000.")
    beside = None if checkpoint is None else Path(checkpoint).expanduser()
    pairs, start, made = _pairs(noisy, clean, axes), Engine(model, device), list[Model]()

    def shares() -> Iterator[float]:
        spent = 0.0
        for item in FineTuning(pairs, start, name, seconds, steps, context, seed, beside).run():
            if isinstance(item, Step):
                yield item.spent - spent
                spent = item.spent
            elif isinstance(item, Model):
                made.append(item)

    drain(shares(), 1, "Fine-tuning", progress)
    return made[0]


def evaluate(
    noisy: Any,
    clean: Any = None,
    model: ModelLike = "default",
    *,
    axes: str | None = None,
    context: ContextLike = "auto",
    device: str = "auto",
) -> Report:
    """PSNR, SSIM and coverage of a model on pairs, which are given as to `finetune`.

    `report.plot(path)` draws actual against nominal coverage.
    """
    from napari_prl.learn.finetuning import evaluate_pairs

    return evaluate_pairs(_pairs(noisy, clean, axes), Engine(model, device), context)
