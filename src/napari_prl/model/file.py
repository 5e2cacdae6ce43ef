"""Models and their file format: safetensors, with a JSON header under one metadata key."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from napari_prl.files import atomic
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL
from napari_prl.model.generator import Generator
from napari_prl.model.guarded import GuardedPRL
from napari_prl.model.paper import PaperArchitecture, PaperPRL
from napari_prl.model.report import Report

# The architecture gained `context` and `noise_floor` in 2, `grain` in 3, `guard` in 4,
# `reach` in 5, and `pooled_odds` in 6.
FORMAT_VERSION = 6
_KEY = "napari_prl"


class _Header(BaseModel):
    format_version: int
    name: str
    architecture: CalibratedArchitecture | PaperArchitecture = Field(discriminator="generator")
    provenance: list[dict[str, Any]]
    report: Report | None


@dataclass(eq=False)
class Model:
    """A trained generator.

    Attributes
    ----------
    name : str
    provenance : list of dict
        Each stage of training, oldest first.
    report : Report or None
        Held-out scores before and after the latest fine-tuning.
    """

    network: Generator = field(repr=False)
    name: str
    provenance: list[dict[str, Any]] = field(default_factory=list, repr=False)
    report: Report | None = field(default=None, repr=False)

    @property
    def digest(self) -> str:
        """Identifies the weights, whatever the model is called."""
        digest = hashlib.sha256()
        for _, value in sorted(self.network.state_dict().items()):
            digest.update(value.cpu().numpy().tobytes())
        return f"sha256:{digest.hexdigest()[:16]}"

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the model as one file, atomically. An existing file needs `overwrite`."""
        path = Path(path).expanduser()
        if path.is_dir() or (path.exists() and not overwrite):
            raise FileExistsError(
                f"{path} exists already. Choose another name, or pass overwrite=True."
            )
        weights = {k: v.cpu().contiguous() for k, v in self.network.state_dict().items()}
        _require_finite(weights, f"The model {self.name!r}")
        header = _Header(
            format_version=FORMAT_VERSION,
            name=self.name,
            architecture=self.network.architecture,
            provenance=self.provenance,
            report=self.report,
        )
        with atomic(path) as draft:
            if path.exists() and path.stat().st_size and not _is_model(path):
                raise FileExistsError(
                    f"{path} is not a napari-prl model, so it is not replaced. Choose another name."
                )
            draft.write_bytes(save(weights, {_KEY: header.model_dump_json()}))
        return path


def _is_model(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return _KEY in (file.metadata() or {})
    except SafetensorError:
        return False


def _require_finite(weights: dict[str, torch.Tensor], subject: str) -> None:
    for name, value in weights.items():
        if not value.isfinite().all():
            raise ValueError(
                f"{subject} has values that are not finite in {name!r}: it is damaged, or its "
                "intervals were never calibrated. Train or fetch it again."
            )


def _built(architecture: CalibratedArchitecture | PaperArchitecture) -> Generator:
    if isinstance(architecture, PaperArchitecture):
        return PaperPRL(architecture)
    return GuardedPRL(architecture) if architecture.guard else CalibratedPRL(architecture)


def read_model(path: Path) -> Model:
    """Open a model file. Nothing in it is executed or unpickled."""
    expected = "Expected a .safetensors file saved by napari-prl"
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. {expected}; choose the file itself.")
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads((file.metadata() or {})[_KEY])
            if fields["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {fields['format_version']}, but this napari-prl "
                    f"reads up to {FORMAT_VERSION}. Upgrade napari-prl."
                )
            header = _Header.model_validate(fields)
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        with torch.random.fork_rng(devices=[]):  # initialisation must not use up the user's seed
            network = _built(header.architecture)
        network.load_state_dict(weights)
    except SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or is not a safetensors file ({error}). {expected}; pickled "
            "checkpoints (.pt, .pth) are never opened. Copy or export the model again."
        ) from None
    except (KeyError, TypeError, json.JSONDecodeError, ValidationError, RuntimeError) as error:
        raise ValueError(f"{path} does not hold a napari-prl model. {expected}.") from error
    _require_finite(weights, str(path))
    return Model(network.eval(), header.name, header.provenance, header.report)
