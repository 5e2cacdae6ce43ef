"""Measuring a folder of images and their labels into one table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_prl.files import atomic
from napari_prl.inference.engine import Engine
from napari_prl.inference.plan import ContextLike, channel_axis
from napari_prl.io import rois
from napari_prl.io.image import Image
from napari_prl.io.read import find_images, stem
from napari_prl.io.sources import Overrides, close_files
from napari_prl.measure.traces import Baseline
from napari_prl.results import selection
from napari_prl.results.inputs import Input, Summary, open_inputs
from napari_prl.results.result import Result
from napari_prl.results.tables import write_csv

_ROLE = re.compile(
    r"[_\- .]*(cp_masks|masks?|labels?|roiset|rois?|seg(mentation)?)$", re.IGNORECASE
)
_PROVENANCE = ("level", "context", "model", "weights", "version", "source_id")


class LabelFiles:
    """One file of labels for all images, or a folder in which each image has its own by name."""

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        self._path = path = path.expanduser().absolute()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path of the labels.")
        found = [*find_images(path)] if path.is_dir() else [path]
        if self._shared and path.is_dir():
            found = [path]
        elif path.is_dir():
            found += (f for f in sorted(path.rglob("[!.]*")) if f.suffix.lower() in rois.SUFFIXES)
        # Among the images themselves, only its name or its format tells a file of labels.
        places = [one.expanduser().absolute() for one in inputs]
        if any(one.is_relative_to(path) for one in places) and not self._shared:
            found = [f for f in found if _ROLE.search(stem(f)) or f.suffix.lower() in rois.SUFFIXES]
        self.files, self._by_name = frozenset(found), dict[str, list[Path]]()
        for file in found:
            self._by_name.setdefault(_ROLE.sub("", stem(file)).casefold(), []).append(file)

    @property
    def _shared(self) -> bool:
        return self._path.is_file() or self._path.suffix.lower() == ".zarr"

    def of(self, one: Input, image: Image) -> Path:
        if self._shared:
            return self._path
        names = (image.name.casefold(), stem(one.path).casefold())
        found = next((self._by_name[name] for name in names if name in self._by_name), [])
        mirrored = [f for f in found if f.parent == self._path / one.place.parent]
        if len(found := mirrored or [f for f in found if f.parent == self._path]) != 1:
            cause = " and ".join(f.name for f in found) + " both fit" if found else "none fits"
            raise ValueError(
                f"Of the labels in {self._path / one.place.parent}, {cause}. Expected one file "
                f"named like {image.name}_masks.tif, {image.name}.zip or {image.name}.png."
            )
        return found[0]


@dataclass(frozen=True)
class Tabulation:
    """How to measure each image: every channel or one `ratio`, along time if there is any."""

    engine: Engine
    level: float = 0.95
    context: ContextLike = "auto"
    background: int | str | None = None
    baseline: Baseline | None = None
    ratio: tuple[int | str, int | str] | None = None
    denoised: bool = False

    def _tables(self, result: Result, labels: Any) -> Iterator[pd.DataFrame]:
        layout, channels = result.layout, channel_axis(result.layout)
        along = selection.followed_axis(layout)
        fixed = [a for a in layout.others if a != along and not (self.ratio and a == channels)]
        options: dict[str, Any] = {"along": along, "background": self.background}
        for plane in np.ndindex(*(layout.shape[axis] for axis in fixed)):
            if self.ratio:
                table = result.ratio(labels, *self.ratio, plane=plane, **options)
                table.insert(0, "channel", "/".join(map(str, self.ratio)))
            else:
                table = result.regions(
                    labels, plane=plane, baseline=self.baseline, denoised=self.denoised, **options
                )
                table.insert(
                    0,
                    "channel",
                    _channel_name(result.image, dict(zip(fixed, plane, strict=True)), channels),
                )
            others = (
                f"{layout.axes[a]}={i}" for a, i in zip(fixed, plane, strict=True) if a != channels
            )
            table.insert(1, "plane", " ".join(others))
            yield table

    def table(self, one: Input, image: Image, labels: Path) -> pd.DataFrame:
        result = Result(image, self.engine, self.level, self.context)
        table = pd.concat(self._tables(result, selection.read_labels(labels, result.layout)))
        if table.empty:
            raise ValueError(f"{labels} holds no region that lies on this image.")
        record = result.record(self.level)
        table.insert(0, "series", image.series or 0)
        table.insert(0, "file", one.place.as_posix())
        return table.assign(labels=labels.name, **{key: record.get(key, "") for key in _PROVENANCE})

    def run(
        self,
        paths: Sequence[Path],
        labels: Path,
        overrides: Overrides,
        stack: bool,
        summary: Summary,
    ) -> Iterator[pd.DataFrame]:
        """A table for each image. One that fails goes into `summary`, and stops no other."""
        files = LabelFiles(labels, paths)
        for one in open_inputs(paths, overrides, summary, stack, files.files):
            for image in one.images:
                try:
                    table = self.table(one, image, files.of(one, image))
                except Exception as error:
                    summary.fail(one.path, error)
                    continue
                finally:
                    close_files(image)
                summary.written.append(image.name)
                summary.findings += [
                    f"{image.name}: {text}" for text in table["check"].unique() if text
                ]
                yield table


def _channel_name(image: Image, place: dict[int, int], axis: int | None) -> str:
    index = 0 if axis is None else place[axis]
    return dict(enumerate(selection.channel_names(image))).get(index) or str(index)


def check_table_path(path: Path, overwrite: bool) -> None:
    """Only a table that this command wrote is ever replaced."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"The output is {path}; expected a name that ends in .csv.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists already. Choose another name, or pass --overwrite.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if not file.readline(10_000).rstrip().endswith(",".join(_PROVENANCE).encode()):
                raise FileExistsError(
                    f"{path} is not a table as napari-prl wrote it, so it is not replaced. "
                    "Choose another name."
                )


def write_table(tables: Sequence[pd.DataFrame], path: Path, overwrite: bool) -> None:
    table = pd.concat(tables, ignore_index=True)
    columns = [name for name in table if name not in _PROVENANCE] + list(_PROVENANCE)
    with atomic(path) as draft:
        check_table_path(path, overwrite)
        write_csv(table[columns], draft)
