"""Scoring rules for a posterior's mean, its quantiles and its correlation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_prl.model.fields import correlation, covariance_with_sum
from napari_prl.model.filters import box_mean
from napari_prl.model.generator import Batch
from napari_prl.model.posterior import Posterior

_SCORES = (-3.5, -2.6, -1.96, -1.3, -0.67, 0.67, 1.3, 1.96, 2.6, 3.5)
_WINDOW_SIDES = ((1, 4), (2, 14), (8, 56))  # one window shape is drawn from each range
_HARM_BLOCK = 12
_CLEAREST = 25
_BEST_RATIO = 0.002  # gains past 27 dB count for little, so that flat patches do not rule
_SMOOTHEST = 2e-4  # the same for the finest detail alone

Windows = list[tuple[Tensor, Tensor]]


def draw_windows(patches: Tensor, rng: torch.Generator) -> Windows:
    """Random grids of windows, as 0/1 matrices of which rows, and columns, share one."""

    def grid(length: int, least: int, most: int) -> Tensor:
        size, shift = torch.rand(2, generator=rng)
        side = (least * (most / least) ** size).round()
        window = (torch.arange(length) + (shift * side).floor()).div(side).floor()
        window = window.to(patches.device, non_blocking=True)
        return (window[:, None] == window).to(patches.dtype)

    height, width = patches.shape[-2:]
    return [(grid(height, *sides), grid(width, *sides)) for sides in _WINDOW_SIDES]


def _total(values: Tensor) -> Tensor:
    return values.sum((-2, -1), keepdim=True)


def _bends(values: Tensor) -> Tensor:
    """Second differences down and across, of each (H, W), side by side as (..., 1, count)."""
    return torch.cat([values.diff(2, axis).flatten(-2) for axis in (-2, -1)], -1)[..., None, :]


def mean_loss(error: Tensor, noise: Tensor, sd: Tensor) -> Tensor:
    """Log squared error against the input's, and a pull toward keeping the total: (B, 1, 1)."""

    def log_ratio(weight: Tensor | float) -> Tensor:
        ratio = _total(error.square() * weight) / (_total(noise.square() * weight) + 1e-20)
        return (ratio + _BEST_RATIO).log()

    # The total of the input is the best guess of the truth's, unless the detector biases it.
    unbiased = _total(noise).square() < 9 * _total(noise.square())
    # Against the noise's absolute sum: its RMS would dwarf the total of a few photons.
    lost = _total(error - noise).abs() * unbiased / (_total(noise.abs()) + 1e-10)
    # In a dim plane the strides' grid is too faint to add to the error, but it can be seen.
    rough, was_rough = (_total(_bends(part).square()) for part in (error, noise))
    grid = (rough / (was_rough + 1e-20) + _SMOOTHEST).log()
    # Weighing by 1 / SD makes dim regions count beside bright ones.
    return 0.55 * log_ratio(1.0) + 0.35 * log_ratio(1 / sd) + 0.1 * grid + 2.4 * lost


def blockiness_loss(widths: Tensor, known: Tensor) -> Tensor:
    """The head works on 2 x 2 blocks, which would show in the variance. Real edges cost little."""
    bends = _bends((widths + 0.003).log()) * (_bends(known.float()) == 0)
    return F.huber_loss(bends, torch.zeros_like(bends), delta=0.25)


def harm_loss(error: Tensor, noise: Tensor) -> Tensor:
    """A penalty wherever a block of pixels comes out worse than it went in."""
    side = min(_HARM_BLOCK, *error.shape[-2:])
    after, before = (F.avg_pool2d(part.square(), side) + 1e-5 for part in (error, noise))
    # A block that caught no photon has a small, constant error, which nothing can be sure to beat.
    scattered = F.avg_pool2d(noise, side).square() < before / 2
    return ((after / before).log().clamp_min(0) * scattered).mean()


def pinball(miss: Tensor, level: Tensor | float) -> Tensor:
    """Least on average where `miss` is the truth minus its quantile at `level`."""
    return torch.maximum(level * miss, (level - 1) * miss)


def quantile_loss(error: Tensor, offsets: Tensor, scores: Tensor, sd: Tensor) -> Tensor:
    """Each pixel's pinball loss of `offsets` (B, scores, H, W), in units of its `sd`."""
    scores = scores[:, None, None]
    level = torch.special.ndtr(scores)
    density = (-scores.square() / 2).exp() / math.sqrt(2 * math.pi)
    balance = 1 / density.clamp_min(0.01)  # weighs the tails up to the centre
    missed = pinball(error[:, None] - offsets, level) * balance
    # The logarithm has no gradient, but without it a wider posterior would validate better.
    return missed.mean(1) / sd + (balance * density).mean() * sd.log()


def window_loss(
    error: Tensor, weighted: Tensor, windows: Windows, own: Tensor | float = 0
) -> Tensor:
    """Gaussian likelihood of the error's sum over each window.

    `weighted` (B, FIELDS, H, W) is SD times loadings, and `own` the reference's variance.
    """

    def between(length: int) -> Tensor:
        index = torch.arange(length, device=error.device)
        return correlation(index[:, None] - index)

    down, across = between(error.shape[-2]), between(error.shape[-1])
    total = error.new_zeros(())
    for rows, columns in windows:
        shares = covariance_with_sum(weighted, down * rows, across * columns)
        variance = (rows @ (shares + own) @ columns).clamp_min(0) + 1e-12
        squared = (rows @ error @ columns).square() / variance
        # Linear in the error past 4 SD, so that one outlier cannot take over a step.
        fit = torch.where(squared < 16, squared, 8 * squared.clamp_min(16).sqrt() - 16)
        total = total + (fit + variance.log()).mean() / 2
    return total / len(windows)


def outline_loss(posterior: Posterior, batch: Batch, grid: tuple[Tensor, Tensor]) -> Tensor:
    """The window loss over ridges alone, as people outline them. Squares hide lost contrast."""
    with torch.autocast(batch.noisy.device.type, enabled=False):
        with torch.no_grad():
            known = ~batch.noisy.isnan()
            weight = known.float()
            sd = posterior.variance().sqrt() * weight
            scale = sd.mean((1, 2), keepdim=True) + 1e-12
            # Half of the outlines are drawn on the truth, and half on the result.
            on_truth = torch.arange(len(sd), device=sd.device)[:, None, None] % 2 == 0
            guide = torch.where(known, torch.where(on_truth, batch.clean, posterior.mean), 0)
            ridges = (guide - box_mean(guide, weight, 11)) * weight
            inside = ridges > 0.7 * box_mean(ridges.square(), weight, 25).sqrt()
            miss = torch.where(inside, batch.clean - posterior.mean, 0) / scale
        weighted = (inside * (sd / scale + 0.003))[:, None] * posterior.loadings
        own = 0 if batch.variance is None else batch.variance * inside / scale.square()
        return window_loss(miss, weighted, [grid], own)


def posterior_loss(posterior: Posterior, batch: Batch, windows: Windows) -> Tensor:
    """The scores together. Each trains its own part: the mean, the slopes or the loadings."""
    with torch.autocast(batch.noisy.device.type, enabled=False):
        known = ~batch.noisy.isnan()
        count = _total(known).clamp_min(1)
        noise = torch.where(known, batch.clean - batch.noisy, 0)
        scale = (_total(noise.square()) / count).sqrt().clamp_min(1e-12)
        scaled = Posterior(posterior.mean, posterior.slopes / scale[:, None], posterior.loadings)
        with torch.no_grad():
            sd = (scaled.variance() + 1e-8).sqrt()
            miss = torch.where(known, batch.clean - posterior.mean, 0) / scale

        error = torch.where(known, batch.clean - posterior.mean, 0) / scale
        # A patch's gradient grows with its contrast over its noise; one bead must not rule a step.
        level = _total(batch.clean.nan_to_num() * known) / count
        contrast = (
            _total(torch.where(known, batch.clean - level, 0).square()) / count
        ).sqrt() / scale
        patch_weight = (_CLEAREST / contrast.clamp_min(_CLEAREST)).pow(0.75)
        point = (patch_weight * mean_loss(error, noise / scale, sd + 0.003)).mean()
        scores = torch.tensor(_SCORES).to(miss.device, non_blocking=True)
        # By pixels alone, a patch that stands for a tiny image would have no say at all.
        weight = known * (known[0].numel() / count) ** 0.75
        offsets, own = scaled.offsets(scores), torch.zeros_like(sd)
        blocks = blockiness_loss(
            offsets[:, _SCORES.index(1.96)] - offsets[:, _SCORES.index(-1.96)], known
        )
        if batch.variance is not None:  # its quantiles add to the posterior's in squares
            own = batch.variance * known / scale.square()
            widened = (
                offsets.square() + scores[:, None, None].square() * own[:, None] + 1e-12
            ).sqrt()
            offsets = offsets + scores.sign()[:, None, None] * (widened - offsets.abs())
        spread = (sd.square() + own).sqrt() + 0.003
        marginal = (weight * quantile_loss(miss, offsets, scores, spread)).mean()
        weighted = (known * (sd + 0.001))[:, None] * posterior.loadings
        joint = window_loss(miss, weighted, windows, own)
        harm = harm_loss(error, noise / scale)
        return point + 2.5 * harm + 0.3 * marginal + 0.2 * blocks + 0.4 * joint
