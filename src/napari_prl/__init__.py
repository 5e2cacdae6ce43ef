"""Denoising with calibrated uncertainty, by Probabilistic Residual Learning."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = ["Model", "Report", "Result", "evaluate", "finetune", "load_model", "read_images", "run"]

# torch reads this at its first allocation. Without huge pages, which NumPy asks for by itself,
# page faults take a third of the time on large tiles.
if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Names are imported on first use, so that importing the package does not load torch.
_HOMES = {
    "Model": "model.file",
    "Report": "model.report",
    "Result": "results.result",
    "evaluate": "api",
    "finetune": "api",
    "load_model": "model.library",
    "read_images": "io.read",
    "run": "api",
}

if TYPE_CHECKING:
    from napari_prl.api import evaluate, finetune, run
    from napari_prl.io.read import read_images
    from napari_prl.model.file import Model
    from napari_prl.model.library import load_model
    from napari_prl.model.report import Report
    from napari_prl.results.result import Result


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
