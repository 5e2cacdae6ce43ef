"""The images that a command is given, and what became of each."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_prl.errors import USERS_ERRORS
from napari_prl.io.image import Image
from napari_prl.io.read import find_images, is_readable, notices_of, open_images, open_stack
from napari_prl.io.sources import Overrides


@dataclass
class Summary:
    """What became of each input. `notices` and `findings` name their file."""

    verb: str = "denoised"
    written: list[str] = field(default_factory=list)
    done_before: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def fail(self, file: Path, error: Exception) -> None:
        self.failed.append(str(error) if str(file) in str(error) else f"{file}: {error}")

    def __str__(self) -> str:
        counts: dict[str, Sequence[object]] = {
            "done before": self.done_before,
            "earlier outputs passed over": self.passed_over,
            "not read": self.unread,
            "failed": self.failed,
        }
        parts = [f"{len(items)} {what}" for what, items in counts.items() if items]
        unread = (
            f"{path}: this format is not read; export the raw data as TIFF." for path in self.unread
        )
        heading = ", ".join([f"{len(self.written)} {self.verb}", *parts]) + "."
        return "\n".join([heading, *self.failed, *unread, *self.notices, *self.findings])


@dataclass(frozen=True)
class Input:
    """A file, or a folder that is one stack. `place` is its path below what the user named."""

    path: Path
    place: Path
    images: list[Image]


def _search(paths: Sequence[Path], unread: list[Path]) -> dict[Path, Path]:
    """Each file, with its place in the tree that holds all of them on its drive."""
    files, roots = list[Path](), dict[str, list[Path]]()
    for path in (Path(os.path.abspath(path.expanduser())) for path in paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        searched = path.is_dir() and not is_readable(path)
        files += find_images(path, unread) if searched else [path]
        roots.setdefault(path.anchor, []).append(path if searched else path.parent)
    common = {drive: os.path.commonpath(some) for drive, some in roots.items()}
    return {file: file.relative_to(common[file.anchor]) for file in files}


def open_inputs(
    paths: Sequence[Path],
    overrides: Overrides,
    summary: Summary,
    stack: bool = False,
    leave_out: frozenset[Path] = frozenset(),
) -> Iterator[Input]:
    """Headers alone are read. With `stack`, each folder's files are one stack."""
    places = {f: p for f, p in _search(paths, summary.unread).items() if f not in leave_out}
    covered, found = set[Path](), False  # each file of a multi-file set opens the whole set
    files = sorted(places, key=lambda file: file.parent) if stack else places
    for path, members in itertools.groupby(files, lambda file: file.parent if stack else file):
        if (group := list(members))[0] in covered:
            continue
        try:
            images = open_stack(path.name, group) if stack else open_images(path)
            covered.update(*(image.files for image in images))
            if images[0].provenance:
                summary.passed_over.append(path)
                continue
            images = list(map(overrides.applied, images))
        except USERS_ERRORS as error:
            summary.fail(path, error)
            continue
        summary.notices += notices_of(images)
        place, found = places[group[0]], True
        yield Input(path, place.parent.parent / path.name if stack else place, images)
    if not found and not summary.failed:
        raise FileNotFoundError(
            f"There is no image in {', '.join(map(str, paths))}. Expected TIFF, PNG, ND2, LIF, "
            "CZI, HDF5, MRC or OME-Zarr files that are not earlier results."
        )
