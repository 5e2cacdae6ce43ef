"""What can be set in the Fine-tune dock."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from napari.layers import Image

from napari_prl.widgets.common.values import choice

REPEATED = "none: repeated frames"


def _folder(label: str, tooltip: str) -> dict[str, Any]:
    return {
        "label": label,
        "tooltip": tooltip,
        "widget_type": "FileEdit",
        "mode": "d",
        "nullable": True,
    }


@dataclass(frozen=True)
class Settings:
    from_folders: Annotated[
        bool,
        choice(
            "Pairs",
            "Where the pairs are. Files in two folders are matched by name.",
            *(("Layers", False), ("Folders", True)),
        ),
    ] = False
    noisy: Annotated[
        Image | None, choice("Noisy", "The noisy image or stack, as you will acquire it.")
    ] = None
    clean: Annotated[
        Image | str | None,
        choice("Clean", "A longer exposure or an average of the same field. Drift is corrected."),
    ] = None
    noisy_folder: Annotated[Path | None, _folder("Noisy", "The folder of noisy images.")] = None
    clean_folder: Annotated[
        Path | None, _folder("Clean", "The folder of clean images; empty for repeated frames.")
    ] = None
    model: Annotated[
        str, choice("From", "The model to start from, and the one that Export writes.", "default")
    ] = "default"
    model_name: Annotated[
        str, {"label": "Name", "tooltip": "The name under which Denoise will list the model."}
    ] = "my microscope"
    seconds: Annotated[
        int, {"label": "Time, s", "min": 2, "max": 86_400, "tooltip": "Two minutes usually do."}
    ] = 120
