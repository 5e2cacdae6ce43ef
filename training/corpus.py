"""Clean training images: photographs, micrographs and simulated specimens."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import imageio.v3 as iio
import numpy as np
import tifffile
import torch
import torch.nn.functional as F
from scipy import ndimage

from napari_prl.simulate import patterns
from napari_prl.simulate.draws import Pixels, log_uniform
from napari_prl.simulate.specimens import puncta, specimen
from napari_prl.simulate.volumes import volume
from training.workers import in_workers

Split = Literal["train", "validation"]
# Benchmarks draw specimens from other first seeds, so that none of theirs is trained on.
_SPECIMEN_SEEDS = {"train": 1, "validation": 2}
_PATTERN_SIDE = 192
_WORTH_A_WORKER = 8  # images


@dataclass(frozen=True)
class Source:
    """A clean image or stack on a scale of about 0 to 1, and the SD of the noise left in it."""

    image: Pixels
    own_noise: float = 0.0


class Shelf:
    """Images of one kind, to cut patches from."""

    def __init__(self, sources: list[Source], side: int) -> None:
        self.sources = [source for source in sources if min(source.image.shape) >= side]
        self.side = side
        # Less than in proportion to area, so that a few large images do not fill the batches.
        weights = np.array([source.image.size**0.7 for source in self.sources])
        self._cumulative = weights.cumsum() / weights.sum()

    def patch(self, rng: np.random.Generator) -> Source:
        """A random crop, flipped and turned."""
        source = self.sources[int(np.searchsorted(self._cumulative, rng.random()))]
        top, left = (rng.integers(length - self.side + 1) for length in source.image.shape)
        crop = np.rot90(
            source.image[top : top + self.side, left : left + self.side], rng.integers(4)
        )
        return Source(crop[:: rng.choice([-1, 1])], source.own_noise)


def _files(folder: Path, split: Split, suffix: str = "png") -> list[Path]:
    """One file in ten, by the hash of its name, is kept for validation."""
    files = sorted(folder.glob(f"*.{suffix}"))
    if not files:
        raise FileNotFoundError(
            f"{folder} holds no {suffix.upper()} files; see training/README.md."
        )
    return [f for f in files if (zlib.crc32(f.name.encode()) % 10 == 0) == (split == "validation")]


def _shrunk(image: Pixels, scale: float) -> Pixels:
    size = [round(length * scale) for length in image.shape[-2:]]
    planes = torch.from_numpy(image).reshape(1, -1, *image.shape[-2:])
    shrunk = F.interpolate(planes, size, mode="bicubic", antialias=True).clamp_min(0)
    return shrunk.reshape(*image.shape[:-2], *size).numpy()


def _stretched(image: Pixels) -> Pixels:
    """From its background at 0 to its brightest parts at 1."""
    smooth = ndimage.uniform_filter(image.astype(np.float32), 3, axes=(-2, -1))
    low, high = np.quantile(smooth[..., ::3, ::3], [0.002, 0.999])
    return ((image - low) / (high - low)).astype(np.float32)


def _own_noise(image: Pixels) -> float:
    """The noise SD of the brighter pixels, from the finest diagonal detail."""
    diagonal = np.abs(np.diff(np.diff(image, axis=0), axis=1)) / 2
    level = ndimage.uniform_filter(image, 2)[1:, 1:]
    return float(diagonal[level >= level.mean()].mean() * np.sqrt(np.pi / 2))


@cache
def photographs(data: Path, split: Split) -> list[Source]:
    """Train400 at the paper's four scales."""
    images = [iio.imread(f).astype(np.float32) / 255 for f in _files(data / "train400", split)]
    return [Source(_shrunk(image, scale)) for image in images for scale in (1, 0.9, 0.8, 0.7)]


@cache
def micrographs(data: Path, split: Split) -> list[Source]:
    """Low-noise micrographs; shrinking them lowers their own noise further."""
    sources = []
    for file in _files(data / "micrographs", split):
        image = _stretched(iio.imread(file))
        noise = _own_noise(image)
        sources += [Source(_shrunk(image, s), noise * s) for s in (1, 0.75, 0.55, 0.4)]
    return sources


@cache
def stacks(data: Path, split: Split) -> list[Source]:
    """Low-noise time-lapses and z-stacks, at two scales."""
    sources = []
    for file in _files(data / "stacks" / "train", split, "tif"):
        stack = _stretched(tifffile.imread(file))
        noise = _own_noise(stack[len(stack) // 2])
        sources += [Source(_shrunk(stack, s), noise * s) for s in (1, 0.6)]
    return sources


def _simulate(
    draw: Callable[[np.random.Generator], Pixels], kind: int, count: int, split: Split
) -> list[Source]:
    def one(number: int) -> Pixels:
        return draw(np.random.default_rng([_SPECIMEN_SEEDS[split], kind, number]))

    return [
        Source(image.numpy().copy())
        for image in in_workers(
            lambda n: torch.from_numpy(one(n)), range(count), workers=count // _WORTH_A_WORKER
        )
    ]


@cache
def specimens(count: int, split: Split) -> list[Source]:
    """Random mixtures of filaments, puncta and cells."""
    return _simulate(specimen, 0, count, split)


@cache
def spots(count: int, split: Split) -> list[Source]:
    """Puncta and beads alone, with little or no haze."""

    def draw(rng: np.random.Generator) -> Pixels:
        psf = log_uniform(rng, 0.6, 2.2)
        haze = 0.0 if rng.random() < 0.6 else log_uniform(rng, 0.01, 0.5)
        return specimen(rng, structures=(puncta,), psf=psf, haze=haze)

    return _simulate(draw, 1, count, split)


@cache
def volumes(count: int, split: Split) -> list[Source]:
    """Simulated z-stacks."""
    return _simulate(lambda rng: volume(rng, 32, 144), 2, count, split)


def sharp(sources: list[Source]) -> list[Source]:
    """Those whose neighbouring pixels agree no more than correlated noise's do, or else all.

    Those that are nearly white are left out: nothing tells them from noise.
    """

    def roughness(image: Pixels) -> float:
        """One minus the correlation of neighbours."""
        return float(sum(np.diff(image, axis=axis).var() for axis in (0, 1)) / (4 * image.var()))

    return [source for source in sources if 0.2 < roughness(source.image) < 0.8] or sources


@cache
def pattern(name: Literal["texture", "thin", "grating"], count: int, split: Split) -> list[Source]:
    """Scenes of one kind from `napari_prl.simulate.patterns`."""

    def draw(rng: np.random.Generator) -> Pixels:
        image = getattr(patterns, name)(rng, _PATTERN_SIDE)
        return (image / max(np.quantile(image, 0.999), 0.2 * image.max())).astype(np.float32)

    return _simulate(draw, zlib.crc32(name.encode()), count, split)
