"""What changes from plane to plane: drift, flow, activity, particles and focus.

A movie is (planes, side, side). Its middle plane is the still image that it was made from.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, signal, special

from napari_prl.simulate.draws import Pixels, chance, log_uniform, normal

_RUN_UP = 10  # planes before the first, so that events are under way when a movie starts


def offsets(planes: int) -> Pixels:
    """(planes, 1, 1): each plane's distance from the middle one."""
    return (np.arange(planes, dtype=np.float32) - planes // 2)[:, None, None]


def _fields(rng: np.random.Generator, count: int, side: int, scale: float) -> Pixels:
    """Random fields of about unit variance that change over `scale` pixels."""
    nodes = int(side / scale) + 2
    coarse = torch.from_numpy(normal(rng, (1, count, nodes, nodes)))
    return F.interpolate(coarse, (side, side), mode="bicubic")[0].numpy()


def _paths(rng: np.random.Generator, planes: int, count: int) -> Pixels:
    """(planes, count) coordinates with steps of about 1: directed, diffusive or jittering."""
    directed = offsets(planes)[:, 0] * normal(rng, (count,))
    diffusive, jittering = normal(rng, (planes, count)).cumsum(0), normal(rng, (planes, count))
    paths = np.tensordot(rng.dirichlet([0.7, 0.5, 0.3]), [directed, diffusive, jittering], 1)
    return (paths - paths[planes // 2]).astype(np.float32)


def flowing(rng: np.random.Generator, image: Pixels, planes: int, side: int) -> Pixels:
    """The middle of a square `image` under drift and elastic flow; its border moves in."""
    speed = log_uniform(rng, 0.02, 4) if chance(rng, 0.7) else 0
    drift = speed * _paths(rng, planes, 2)[:, :, None, None]
    modes = _fields(rng, 6, side, log_uniform(rng, 8, 64)).reshape(3, 2, side, side)
    flow = np.tensordot(log_uniform(rng, 0.02, 1.5) * _paths(rng, planes, 3), modes, 1)
    places = np.indices((side, side), np.float32)[::-1] + (len(image) - side) // 2 + drift + flow
    grid = torch.from_numpy((places + 0.5) * (2 / len(image)) - 1).permute(0, 2, 3, 1)
    source = torch.tensor(np.ascontiguousarray(image))[None, None]
    moved = F.grid_sample(source, grid.reshape(1, -1, side, 2), "bicubic", "reflection", False)
    return moved.view(planes, side, side).clamp_min(0).numpy()


def events(rng: np.random.Generator, planes: int, count: int, least_rate: float = 0.01) -> Pixels:
    """(planes, count) time courses: on and off, one-frame flashes, or rises with a decay."""
    starts = rng.random((_RUN_UP + planes, count)) < log_uniform(rng, least_rate, 0.3)
    kind = rng.choice(["switch", "flash", "transient"], p=[0.25, 0.2, 0.55])
    if kind == "switch":
        courses = (starts.cumsum(0) + rng.integers(2, size=count)) % 2
    else:
        kept = 0 if kind == "flash" else np.exp(-1 / log_uniform(rng, 0.7, 12))
        courses = signal.lfilter([1], [1, -kept], starts * rng.lognormal(0, 0.5, starts.shape), 0)
    return courses[_RUN_UP:].astype(np.float32)


def _footprints(rng: np.random.Generator, side: int) -> Pixels:
    """(count, side, side): rounded cells, from 0 to 1."""
    count = int(log_uniform(rng, 2, 30))
    places = np.indices((side, side), np.float32) + 2 * rng.random() * _fields(rng, 2, side, 10)
    centres = rng.uniform(0, side, (2, count, 1, 1)).astype(np.float32)
    radii = log_uniform(rng, 2, 20) * rng.lognormal(0, 0.3, (count, 1, 1)).astype(np.float32)
    return special.expit(
        (radii - np.hypot(*(places[:, None] - centres))) / log_uniform(rng, 0.4, 3)
    )


def activity(rng: np.random.Generator, planes: int, side: int) -> Pixels:
    """A factor on the brightness, as from calcium transients in some cells."""
    cells = _footprints(rng, side)
    return 1 + log_uniform(rng, 0.08, 3) * np.tensordot(events(rng, planes, len(cells)), cells, 1)


def firing(rng: np.random.Generator, planes: int, side: int) -> Pixels:
    """Still cells, about 1 high at rest, that brighten each by itself or all on one stimulus."""
    cells = _footprints(rng, side)
    courses = events(rng, planes, 1 if chance(rng, 0.25) else len(cells), least_rate=0.04)
    heights = rng.lognormal(0, 0.4, len(cells)) * (1 + log_uniform(rng, 0.3, 4) * courses)
    return np.tensordot(heights.astype(np.float32), cells, 1)


def shimmer(rng: np.random.Generator, movie: Pixels) -> Pixels:
    """Fine change that no neighbouring plane foretells, as from things too small to resolve."""
    memory = 0 if chance(rng, 0.6) else rng.uniform(0.4, 1.5)
    grain = log_uniform(rng, 0.9, 3)
    change = ndimage.gaussian_filter(normal(rng, movie.shape), (memory, grain, grain), truncate=3)
    size = movie.clip(0) ** rng.uniform(0.3, 1) * log_uniform(rng, 0.01, 0.35) / change.std()
    return (movie + size * change).clip(0)


def particles(rng: np.random.Generator, planes: int, side: int) -> Pixels:
    """Vesicles or molecules, about 1 high, that move, blink or both."""
    count, width = int(log_uniform(rng, 2, 60)), log_uniform(rng, 0.6, 3)
    speeds = log_uniform(rng, 0.05, 5) * rng.lognormal(0, 0.7, (count, 1))
    paths = _paths(rng, planes, 2 * count).reshape(planes, count, 2)
    centres = rng.uniform(0, side, (count, 2)) + speeds * paths
    lit = events(rng, planes, count) if chance(rng, 0.5) else np.ones((planes, count))
    heights = rng.lognormal(-0.5, 0.5, count) * lit
    distance = (np.arange(side) - centres[..., None]) / width
    down, across = np.moveaxis(np.exp(-np.minimum(distance**2, 60) / 2), 2, 0)
    return ((down * heights[..., None]).mT @ across).astype(np.float32)


def through_focus(rng: np.random.Generator, movie: Pixels) -> Pixels:
    """A sheet at an uneven depth, seen slice by slice, with its out-of-focus light."""
    planes, side, _ = movie.shape
    relief = log_uniform(rng, 0.3, 5) * _fields(rng, 1, side, log_uniform(rng, 8, 64))
    away = np.square((offsets(planes) - rng.normal(0, 2) - relief) / log_uniform(rng, 0.5, 5))
    haze = ndimage.gaussian_filter(movie[planes // 2], log_uniform(rng, 2, 8))
    sharp = movie * np.exp(-np.minimum(away, 60) / 2)
    return sharp + log_uniform(rng, 0.05, 1) * haze / (1 + away / 9)


def illumination(rng: np.random.Generator, planes: int) -> Pixels:
    """(planes, 1, 1) factors: bleaching, a flickering lamp, or a change of exposure."""
    factors = np.ones((planes, 1, 1), np.float32)
    if chance(rng, 0.3):
        factors *= np.exp(-offsets(planes) * log_uniform(rng, 0.002, 0.1))
    if chance(rng, 0.2):
        factors *= np.exp(log_uniform(rng, 0.005, 0.15) * normal(rng, factors.shape))
    if chance(rng, 0.05):
        factors[rng.integers(planes) :] *= log_uniform(rng, 0.3, 3)
    return factors
