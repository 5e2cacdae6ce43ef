"""Finding models: the shipped one, the user's own by name, and any other by path."""

import copy
import os
from functools import cache
from pathlib import Path

from napari_prl.model.file import Model, read_model
from napari_prl.user_models import model_names, model_path

ModelLike = Model | str | os.PathLike[str]


@cache
def default_model() -> Model:
    """The shipped model, read once and shared. Users get copies, which they may change."""
    return read_model(Path(__file__).with_name("default.safetensors"))


def load_model(model: ModelLike = "default") -> Model:
    """A model by "default", by the name it was saved under in napari, or by its path."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model is a {type(model).__name__}; expected a name, a path or a Model.")
    if model == "default":
        shared = default_model()
        return Model(copy.deepcopy(shared.network), shared.name, copy.deepcopy(shared.provenance))
    if model in model_names():
        return read_model(model_path(str(model)))
    if not (path := Path(model).expanduser()).exists():
        raise FileNotFoundError(
            f"There is no model {str(model)!r}. Give the path of a .safetensors file, or one of "
            f"these names: {', '.join(model_names())}."
        )
    return read_model(path)
