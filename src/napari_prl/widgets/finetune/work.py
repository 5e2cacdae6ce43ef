"""The Fine-tune dock's work."""

import importlib.util
import os
import sys
import threading
from dataclasses import replace
from pathlib import Path

from napari_prl.inference.engine import Engine
from napari_prl.learn.finetuning import FineTuning
from napari_prl.learn.pairs import Pairs, find_pairs
from napari_prl.model.file import Model, read_model
from napari_prl.model.report import PairFit
from napari_prl.user_models import model_folder, model_path, new_model_path
from napari_prl.widgets.common.layer_images import layer_image
from napari_prl.widgets.common.runs import is_image
from napari_prl.widgets.common.values import Work
from napari_prl.widgets.finetune.settings import Settings


def pairs_of(settings: Settings) -> Pairs:
    if settings.from_folders:
        if settings.noisy_folder is None:
            raise ValueError("Choose the folder of noisy images.")
        # Windows' "Copy as path" adds quotes.
        noisy, clean = (
            one and str(one).strip('" ') for one in (settings.noisy_folder, settings.clean_folder)
        )
        return find_pairs(noisy, clean)
    if settings.noisy is None:
        raise ValueError("Open a noisy and a clean image.")
    reference = layer_image(settings.clean) if is_image(settings.clean) else None
    return find_pairs(layer_image(settings.noisy), reference)


def unfinished() -> str | None:
    """The name of a model whose training was cut short."""
    found = sorted(model_folder().glob(".[!.]*.*.checkpoint"))
    return found[0].name[1:].rsplit(".", 2)[0] if found else None


def _load_triton_apart() -> None:
    """torch's optimisers import triton, whose LLVM crashes if it binds to that of Mesa's OpenGL."""
    if sys.platform == "linux" and importlib.util.find_spec("triton"):
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            importlib.import_module("triton")
        finally:
            sys.setdlopenflags(flags)


def train(pairs: Pairs, settings: Settings, further: str | None, stop: threading.Event) -> Work:
    """A new model, or the one named `further` again. It is saved if it got better, and returned."""
    _load_triton_apart()
    path = model_path(further) if further else new_model_path(settings.model_name.strip())
    tuning = FineTuning(
        pairs, Engine(further or settings.model), path.stem, settings.seconds, beside=path
    )
    model = None
    for item in tuning.run(stop.is_set):
        if not isinstance(item, Model):
            yield item
        elif (model := item).report and model.report.improved:
            model.save(path, overwrite=bool(further))
        if isinstance(item, PairFit) and stop.is_set():
            break
    return model


def import_model(path: Path) -> None:
    """Check a model file, and copy it to the user's models under the file's name."""
    model = replace(read_model(path), name=path.stem)
    try:
        model.save(new_model_path(path.stem))
    except FileExistsError:
        raise FileExistsError(
            f"There is a model named {path.stem!r} already. Rename the file first."
        ) from None
