"""Opening a saved result again."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_prl.errors import USERS_ERRORS
from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import EXTRA_MAPS, MAPS
from napari_prl.io.frames import Frames
from napari_prl.io.image import Image
from napari_prl.io.ome_layout import OmeLayout
from napari_prl.io.read import open_images, provenance_of
from napari_prl.io.sources import as_images, in_memory, one_image
from napari_prl.io.stamps import fingerprint, is_by_content, pixel_fingerprint
from napari_prl.model.file import Model
from napari_prl.model.library import ModelLike, load_model
from napari_prl.results import provenance
from napari_prl.results.result import Result
from napari_prl.user_models import model_names

_OF_ONE_FILE = ("map", "dtype")  # the rest of the record is the same for all of a result's files


@dataclass(frozen=True)
class AbsentModel:
    """What a result records of a model that is not on this computer."""

    name: str
    digest: str
    provenance: Sequence[dict[str, Any]] = ()


class StoredResult(Result):
    """A result from its files. Measuring needs its source; all but regions need its model too."""

    def __init__(
        self,
        image: Image,
        stored: Mapping[str, Frames],
        record: provenance.Record,
        model: Model | AbsentModel,
        has_source: bool,
    ) -> None:
        self.image, self.model, self.level = image, model, float(record["level"])  # type: ignore[assignment]
        self.layout, self.context = (
            Layout(image.pixels.shape, image.axes),
            provenance.context_of(record),
        )
        self.has_source, self._stored, self._record = has_source, stored, record
        self._progress, self._maps = None, {}

    @cached_property
    def _measured(self) -> ImagePosterior:
        """By its own model, or by the shipped one: a noise model is the same by either."""
        if not self.has_source:
            name = self._record.get("source", "an array")
            raise FileNotFoundError(
                f"This needs the raw image that the result was made from ({name}), unchanged and "
                "whole. Give it with open_result(path, source=...)."
            )
        engine = Engine(self.model if isinstance(self.model, Model) else "default")
        return ImagePosterior(self.image.pixels, self.layout, engine, self.context)

    @property
    def has_model(self) -> bool:  # type: ignore[override]
        return isinstance(self.model, Model)

    @property
    def posterior(self) -> ImagePosterior:  # type: ignore[override]
        if self.has_source and not self.has_model:
            raise FileNotFoundError(
                f"This needs the model that made the result, {self.model.name!r} with weights "
                f"{self.model.digest}. Give its file with open_result(path, model=...)."
            )
        return self._measured

    def _held(self, level: float) -> Mapping[str, Any]:
        return self._stored if level == self.level else {}

    def _map(self, name: str) -> Any:
        if name not in self._maps:
            self._maps |= (
                self._compute([name], self.level) if name not in self._stored else self._load(name)
            )
        return self._maps[name]

    def _load(self, name: str) -> dict[str, Any]:
        self._require_memory(1)
        return {name: np.asarray(self._stored[name])}

    def maps(self) -> dict[str, Any]:
        """The maps that were saved, by name."""
        return {name: self._map(name) for name in self._stored}

    def interval(self, level: float) -> tuple[Any, Any]:
        return (self.lower, self.upper) if level == self.level else super().interval(level)

    def _usual_maps(self) -> Sequence[str]:
        return list(self._stored)

    def record(self, level: float) -> provenance.Record:
        return self._record | {"level": str(level)}

    _settings = record


def _files_of(path: Path) -> list[Image]:
    """The file's series, with those of the other maps that a batch wrote beside it."""
    images = open_images(path)
    if not (made := images[0].provenance):
        raise ValueError(f"{path} is not a result of napari-prl. Denoise it with napari_prl.run.")
    shared = {key: value for key, value in made.items() if key not in _OF_ONE_FILE}
    named = re.fullmatch(rf"(.*_){re.escape(made['map'])}((\.ome)?\.[a-z]+)", path.name)
    held = {image.provenance["map"] for image in images if image.provenance}
    for name in (name for name in (*MAPS, *EXTRA_MAPS) if named and name not in held):
        sibling = path.with_name(named.expand(rf"\g<1>{name}\g<2>"))  # type: ignore[union-attr]
        if shared.items() <= provenance_of(sibling).items():
            images += open_images(sibling)
    return images


def _candidates(path: Path, record: Mapping[str, str]) -> Iterator[Path]:
    """Where it was, then by its name: beside the result, above it, and in the folders there."""
    if way := record.get("source_path"):
        yield from (place := Path(os.path.normpath(path.parent / way)), place.parent)
    if name := Path(record.get("source", "")).name:
        yield from (path.with_name(name), path.parent.parent / name)
        yield from sorted(path.parent.parent.glob(f"*/{glob.escape(name)}"))


def _verdict(image: Image, record: Mapping[str, str]) -> bool | None:
    """Whether these are the pixels that were denoised, or None if that cannot be told."""
    wanted = record.get("source_id", "")
    if wanted.startswith("pixels:"):
        return pixel_fingerprint(np.asanyarray(image.pixels)) == wanted
    if not wanted or not image.stamp:
        return None
    return fingerprint(image.stamp) == wanted or (False if is_by_content(image.stamp) else None)


def _as_source(source: Any, path: Path, record: Mapping[str, str]) -> Image:
    images = as_images(source)
    series = record.get("source_series")
    if (
        series is None
        and "axes" not in record
        and (named := re.search(r"_s(\d+)_[a-z]+\.", path.name))
    ):
        series = named[1] if len(images) > 1 else None  # 0.2.0 told it by the name alone
    image = one_image(images, None if series is None else int(series))
    if record.get("shape", shape := " ".join(map(str, image.pixels.shape))) != shape:
        raise ValueError(f"The source has the shape {shape}, and the result {record['shape']}.")
    return replace(image, axes=record.get("axes", image.axes))


def _find_source(path: Path, record: Mapping[str, str], given: Any) -> Image | None:
    if given is None:
        for candidate in filter(Path.exists, _candidates(path, record)):
            try:
                if _verdict(image := _as_source(candidate, path, record), record):
                    return image
            except USERS_ERRORS:
                continue
        return None
    if (verdict := _verdict(image := _as_source(given, path, record), record)) is False:
        raise ValueError(f"The source does not hold the pixels that {path} was made from.")
    if verdict is None:
        warnings.warn(f"It cannot be told whether {path} was made from this source.", stacklevel=4)
    return replace(image, pixels=image.pixels.copy()) if in_memory(image.pixels) else image


def _find_model(record: Mapping[str, str], given: ModelLike | None) -> Model | AbsentModel:
    if given is not None:
        if (model := load_model(given)).digest != record["weights"]:
            raise ValueError(
                f"The model has the weights {model.digest}, and the result {record['weights']}."
            )
        return model
    names = [name for name in dict.fromkeys([record["model"], "default"]) if name in model_names()]
    found = (model for model in map(load_model, names) if model.digest == record["weights"])
    return next(found, AbsentModel(record["model"], record["weights"]))


def _read_plane(
    series: list[Image], ome: OmeLayout, index: tuple[int, ...], key: tuple[Any, ...]
) -> Any:
    number, place = ome.locate(index)
    window = dict(zip("YX", key, strict=True))
    wanted = tuple(window.get(axis, place.get(axis, 0)) for axis in series[number].axes)
    return np.asarray(series[number].pixels[wanted], np.float32)


def _as_map(series: list[Image], image: Image) -> Frames:
    """A stored map in the source's own axes, unread."""
    layout, read = (
        Layout(image.pixels.shape, image.axes),
        partial(_read_plane, series, OmeLayout.of(image)),
    )
    planar = Frames(
        (*layout.stack_shape, *layout.plane_shape), np.dtype("f4"), len(layout.others), read
    )
    return planar.transposed(np.argsort([*layout.others, *layout.yx]).tolist())


def open_stored(path: Path, source: Any, model: ModelLike | None) -> StoredResult:
    """See `napari_prl.open_result`."""
    by_map: dict[str, list[Image]] = {}
    for image in _files_of(path):
        by_map.setdefault((image.provenance or {})["map"], []).append(image)
    saved = one_image(next(iter(by_map.values())), None)
    record = {k: v for k, v in (saved.provenance or {}).items() if k not in _OF_ONE_FILE}
    found = None if "first_plane" in record else _find_source(path, record, source)
    if found is None:
        shape = (
            tuple(map(int, record["shape"].split())) if "shape" in record else saved.pixels.shape
        )
        nothing = np.broadcast_to(np.float32(np.nan), shape)
        image = replace(saved, pixels=nothing, axes=record.get("axes", saved.axes), stamp=())
    else:
        image = replace(found, steps=saved.steps)
    order = sorted(by_map, key=(*MAPS, *EXTRA_MAPS).index)
    stored = {name: _as_map(by_map[name], image) for name in order}
    record.pop("source_path", None)
    return StoredResult(image, stored, record, _find_model(record, model), found is not None)
