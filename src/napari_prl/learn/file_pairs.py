"""Pairing the files of two folders by name."""

import re
from dataclasses import dataclass
from pathlib import Path

from napari_prl.io.read import find_images, provenance_of, stem

# Words that say which half of a pair a file is, and not which specimen it shows.
_ROLES = {
    *("noisy", "noise", "raw", "low", "lowsnr", "short", "input", "source", "single"),
    *("clean", "gt", "groundtruth", "ground", "truth", "high", "highsnr", "long", "target"),
    *("ref", "reference", "avg", "average", "snr"),
}


@dataclass(frozen=True)
class Matching:
    """Pairs of (noisy, clean) files, and the files that have no partner."""

    pairs: list[tuple[Path, Path]]
    unmatched: list[Path]


def originals(folder: Path) -> list[Path]:
    """A folder's images, without the results of earlier denoising."""
    return [path for path in find_images(folder) if not provenance_of(path)]


def _key(path: Path, folder: Path, loose: bool) -> tuple[str, ...]:
    name = str(path.parent.relative_to(folder) / stem(path)).casefold()
    if not loose:
        return (name,)
    words = re.findall(r"\d+|[^\W\d_]+", name)
    return tuple(word.lstrip("0") or "0" for word in words if word not in _ROLES)


def match_folders(noisy: Path, clean: Path) -> Matching:
    """Equal names first; then names that differ in words like "noisy" and "gt", or in zeros."""
    if noisy.resolve() == clean.resolve():
        raise ValueError(
            f"Both folders are {noisy}. Put the clean images in a folder of their own."
        )
    # One folder may lie inside the other.
    left = {
        folder: [f for f in originals(folder) if other not in f.parents or other in folder.parents]
        for folder, other in ((noisy, clean), (clean, noisy))
    }
    pairs = []
    for loose in (False, True):
        groups: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = {}
        for side, (folder, files) in enumerate(left.items()):
            for file in files:
                groups.setdefault(_key(file, folder, loose), ([], []))[side].append(file)
        for ones, others in groups.values():
            if len(ones) == len(others) == 1:
                pairs.append((ones[0], others[0]))
                left[noisy].remove(ones[0])
                left[clean].remove(others[0])
            elif ones and others:
                raise ValueError(
                    f"Cannot tell which of {', '.join(map(str, ones + others))} belong together. "
                    "Give each pair one name of its own."
                )
    matching = Matching(sorted(pairs), left[noisy] + left[clean])
    if not pairs:
        found = ", ".join(file.name for file in matching.unmatched[:6]) or "no images"
        raise ValueError(
            f"No image in {noisy} has a partner in {clean}. Name pairs alike, as a.tif and a.tif, "
            f"or a_noisy.tif and a_gt.tif. Found: {found}."
        )
    return matching
