"""Simulated fluorescent specimens, whose truth is known. Sample data and training use them."""

from collections.abc import Callable

import numpy as np
from scipy import spatial, special

from napari_prl.simulate.draws import Pixels, blur, deposit, log_uniform, undulation


def _texture(rng: np.random.Generator, side: int) -> Pixels:
    grain = undulation(rng, side, log_uniform(rng, 1, 4)) * log_uniform(rng, 0.03, 0.4)
    clouds = undulation(rng, side, log_uniform(rng, 4, 40)) * log_uniform(rng, 0.05, 0.6)
    return np.exp(grain + clouds)


def _count(rng: np.random.Generator, side: int, least: float, most: float) -> int:
    """A number of objects, from a range that is given for a side of 512."""
    return max(2, round(log_uniform(rng, least, most) * (side / 512) ** 2))


def filaments(rng: np.random.Generator, side: int) -> Pixels:
    """Worm-like chains, from aligned bundles to tangles."""
    count, length = _count(rng, side, 4, 250), int(log_uniform(rng, 30, 1000))
    heading = rng.uniform(0, 7) + rng.uniform(0, log_uniform(rng, 0.5, 12), (count, 1))
    angle = heading + rng.normal(0, log_uniform(rng, 0.005, 0.08), (count, length)).cumsum(1)
    steps = 0.7 * np.stack([np.sin(angle), np.cos(angle)])
    points = rng.uniform(0, side, (2, count, 1)) + steps.cumsum(2)
    brightness = rng.lognormal(0, 0.6, count).repeat(length)
    return blur(deposit(points, brightness, side), log_uniform(rng, 0.5, 3)) * _texture(rng, side)


def puncta(rng: np.random.Generator, side: int) -> Pixels:
    """Spots of one size, equally or very unequally bright."""
    count = _count(rng, side, 10, 3000)
    brightness = rng.lognormal(0, rng.uniform(0, 0.9), count)
    spots = deposit(rng.uniform(0, side, (2, count)), brightness, side)
    return blur(spots, log_uniform(rng, 0.5, 5))


def cells(rng: np.random.Generator, side: int) -> Pixels:
    """Rounded bodies that flatten where they touch, stained inside or on the membrane."""
    count = _count(rng, side, 5, 200)
    warp = np.stack([undulation(rng, side, 30) for _ in range(2)]) * log_uniform(rng, 1, 10)
    places = np.moveaxis(np.indices((side, side)) + warp, 0, -1)
    distance, nearest = spatial.KDTree(rng.uniform(0, side, (count, 2))).query(places, 2)
    owner, own, other = nearest[..., 0], distance[..., 0], distance[..., 1]
    radii = side / count**0.5 * log_uniform(rng, 0.12, 0.9) * rng.lognormal(0, 0.2, count)
    depth = np.minimum(radii[owner] - own, (other - own) / 2)
    inside = special.expit((depth - 1) / log_uniform(rng, 0.5, 4))
    body = inside * rng.lognormal(0, 0.5, count)[owner]
    membrane = np.exp(-np.square(depth / log_uniform(rng, 0.8, 3)))
    share = rng.choice([0.0, 0.5, 0.9], p=[0.5, 0.2, 0.3])
    return ((1 - share) * body + share * membrane).astype(np.float32) * _texture(rng, side)


Structure = Callable[[np.random.Generator, int], Pixels]
STRUCTURES: tuple[Structure, ...] = (filaments, puncta, cells)


def specimen(
    rng: np.random.Generator,
    side: int = 256,
    structures: tuple[Structure, ...] | None = None,
    *,
    psf: float | None = None,
    haze: float | None = None,
) -> Pixels:
    """A `side` x `side` truth whose 99.9th percentile is 1. What is not given is random.

    `psf` is the SD of the focus in pixels, and `haze` the out-of-focus light relative to it.
    """
    fine = 2 * side
    scene = np.zeros((fine, fine), np.float32)
    for structure in structures or [
        STRUCTURES[i] for i in rng.integers(3, size=rng.integers(1, 4))
    ]:
        stain = structure(rng, fine)
        scene += stain * (log_uniform(rng, 0.15, 1) / max(stain.max(), 1e-9))
    if structures is None and rng.random() < 0.4:  # part of the field is bare
        scene *= special.expit(undulation(rng, fine, 60) * log_uniform(rng, 1, 20) + 1)
    psf = log_uniform(rng, 0.4, 3.5) if psf is None else psf
    haze = log_uniform(rng, 0.03, 2) if haze is None else haze
    seen = blur(scene, 2 * psf) + haze * blur(scene, log_uniform(rng, 6, 40))
    image = seen.clip(0).reshape(side, 2, side, 2).mean((1, 3))
    return image / np.float32(max(np.quantile(image, 0.999), 1e-9))
