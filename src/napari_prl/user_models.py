"""The folder of the user's own models. Listing it does not load torch."""

import os
import re
from pathlib import Path

import platformdirs

SUFFIX = ".safetensors"
_DEVICE_NAMES = r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?"  # which Windows takes for no file's


def model_folder() -> Path:
    """`NAPARI_PRL_MODELS` if that is set, or else a folder among the user's data."""
    chosen = os.environ.get("NAPARI_PRL_MODELS")
    return Path(chosen) if chosen else platformdirs.user_data_path("napari-prl", False) / "models"


def model_names() -> list[str]:
    """ "default", then the user's models."""
    stems = {path.stem for path in model_folder().glob(f"[!.]*{SUFFIX}")}
    return ["default", *sorted(stems - {"default"}, key=str.casefold)]


def model_path(name: str) -> Path:
    return model_folder() / f"{name}{SUFFIX}"


def new_model_path(name: str) -> Path:
    """The path for a new model, if `name` is free and can name a file on every system."""
    if not re.fullmatch(r"\w[\w .+()-]{0,79}", name) or re.fullmatch(_DEVICE_NAMES, name.lower()):
        raise ValueError(
            f"{name!r} cannot name a model. Use up to 80 letters, digits, spaces and . + - ( ), "
            "starting with a letter or a digit."
        )
    if name.casefold() in map(str.casefold, model_names()):
        raise FileExistsError(f"There is a model named {name!r} already. Choose another name.")
    return model_path(name)
