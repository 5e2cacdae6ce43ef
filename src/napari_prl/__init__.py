"""Denoising with calibrated uncertainty, by Probabilistic Residual Learning."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.6.0"
__all__ = [
    "CheckWarning",
    "Model",
    "Report",
    "Result",
    "Roi",
    "evaluate",
    "finetune",
    "load_model",
    "open_result",
    "read_images",
    "run",
]

# Names are imported on first use, so that importing the package does not load torch.
_HOMES = {
    "CheckWarning": "results.result",
    "Model": "model.file",
    "Report": "model.report",
    "Result": "results.result",
    "Roi": "io.rois",
    "evaluate": "api",
    "finetune": "api",
    "load_model": "model.library",
    "open_result": "api",
    "read_images": "io.read",
    "run": "api",
}

if TYPE_CHECKING:
    from napari_prl.api import evaluate, finetune, open_result, run
    from napari_prl.io.read import read_images
    from napari_prl.io.rois import Roi
    from napari_prl.model.file import Model
    from napari_prl.model.library import load_model
    from napari_prl.model.report import Report
    from napari_prl.results.result import CheckWarning, Result


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
