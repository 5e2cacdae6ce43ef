"""The default generator: a bias-free U-Net whose posterior is known in closed form."""

import math
from typing import Annotated, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

from napari_prl.model import fusion, losses
from napari_prl.model.fields import FIELDS
from napari_prl.model.filters import block_mean, box_sum
from napari_prl.model.floor import FLOORS, noise_floors
from napari_prl.model.generator import WHOLE, Batch, Crop, Generator
from napari_prl.model.grain import STATISTICS, grain
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import SEGMENTS, Posterior
from napari_prl.model.strips import in_strips
from napari_prl.model.tiles import Box
from napari_prl.model.unet import UNet, compact, conv

_HIDDEN = 48
_HEAD_REACH = 4  # at half size
_BACKGROUND = 33  # side of the window whose mean is taken off the input


class CalibratedArchitecture(BaseModel, frozen=True, extra="forbid"):
    """Channels and residual blocks at 1/2, 1/4, 1/8 and 1/16 of the resolution.

    With `context` it also has the layers that use up to `reach` planes on each side, with
    `noise_floor` those that are told the noise floor, and with `grain` those told the statistics
    of the grain. With `guard`, which needs the grain, it is a `GuardedPRL`, and with
    `pooled_odds` that guard also weighs its odds over a wide window.
    """

    generator: Literal["calibrated"] = "calibrated"
    widths: tuple[Annotated[int, Field(ge=1, le=512)], ...] = (32, 64, 128, 192)
    blocks: tuple[Annotated[int, Field(ge=0, le=8)], ...] = (2, 2, 1, 2)
    context: bool = False
    reach: Literal[7, 15] = 7
    noise_floor: bool = False
    grain: bool = False
    guard: bool = False
    pooled_odds: bool = False

    @model_validator(mode="after")
    def _levels_agree(self) -> Self:
        if not 1 <= len(self.widths) == len(self.blocks) <= 4:
            raise ValueError("widths and blocks must have the same length, from 1 to 4")
        if self.guard and not self.grain:
            raise ValueError("a guard needs the grain")
        return self


class Seen(NamedTuple):
    """What is taken from the pixels before D runs. Planes are (B, 1, H, W)."""

    plane: Tensor  # 0 where it is not known
    known: Tensor
    values: Tensor  # the plane, or its average with what agrees with it
    detail: Tensor  # that minus its local mean, in `unit`
    fine: Tensor  # the same for a mean of 3 x 3
    unit: Tensor
    spread: Tensor  # the unit of the slopes
    floors: Tensor | None
    grain: tuple[Tensor, Tensor] | None
    fused: fusion.Fused | None


def _silent(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Conv2d:
    """A convolution that has no effect until it is trained."""
    layer = conv(inputs, outputs, size, stride)
    nn.init.zeros_(layer.weight)
    return layer


def _pointwise(layer: nn.Conv2d, hidden: Tensor) -> Tensor:
    """A 1 x 1 convolution as a product, which turns channels-last into channels-first for free."""
    weights = layer.weight.flatten(1).expand(len(hidden), -1, -1)
    mixed = torch.baddbmm(layer.get_parameter("bias")[:, None], weights, hidden.flatten(2))
    return mixed.unflatten(2, hidden.shape[2:]).float()


def _plus_pointwise(features: Tensor, inputs: dict[nn.Conv2d, Tensor]) -> Tensor:
    """Channels-last `features` plus 1 x 1 convolutions of channels-first inputs, as one product."""
    weights = torch.cat([layer.weight for layer in inputs], 1).flatten(1).T
    planes = torch.cat(list(inputs.values()), 1).flatten(2)
    total = torch.baddbmm(features.flatten(2).mT, planes.mT, weights.expand(len(planes), -1, -1))
    return total.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


def _unfold(half: Tensor) -> Tensor:
    """(B, 4 C, H/2, W/2) to contiguous float32 (B, C, H, W)."""
    return F.pixel_shuffle(half.float().contiguous(), 2)


class CalibratedPRL(Generator):
    """The posterior of a*x + b is a*posterior(x) + b for a > 0.

    D has no biases and sees the image minus its local mean. The head, which has biases,
    sees only ratios. Given neighbours, it first averages in what agrees with the plane, and then
    denoises that average, knowing what was left out of it and how much went in.
    """

    margin = 128
    equivariant = True

    def __init__(self, architecture: CalibratedArchitecture | None = None) -> None:
        super().__init__()
        self.architecture = architecture = architecture or CalibratedArchitecture()
        width = architecture.widths[0]
        self.stem = conv(1, width, 6, stride=2)
        self.body = UNet(architecture.widths, architecture.blocks)
        self.residual = conv(width, 4)
        self.hidden = nn.Conv2d(width, _HIDDEN, 3, padding=1)
        self.cues = _silent(12, _HIDDEN)
        self.gate = nn.Conv2d(_HIDDEN, 4, 1)
        self.slopes = nn.Conv2d(_HIDDEN, 4 * SEGMENTS, 1)
        self.loadings = nn.Conv2d(_HIDDEN, 4 * FIELDS, 1)
        for layer in (self.residual, self.slopes, self.loadings):
            layer.weight.data *= 0.1
        for parameter in self.gate.parameters():
            nn.init.zeros_(parameter)
        self.loadings.get_parameter("bias").data.fill_(0.5)
        if architecture.noise_floor:
            self.floor_stem = _silent(FLOORS, width)
            self.floor_cues = _silent(FLOORS + 1, _HIDDEN)
        if architecture.grain:
            self.grain_stem = _silent(1 + STATISTICS, width)
            self.grain_cues = _silent(STATISTICS, _HIDDEN)
        if architecture.context:
            self.context_reach = architecture.reach
            self.context_margin = self.margin + fusion.REACH
            self.fusion = fusion.Fusion(architecture.reach)
            self.context_stem = _silent(1 + self.fusion.groups, width, 4, stride=2)
            self.context_cues = _silent(fusion.FEATURES + 8, _HIDDEN)

    def forward(
        self,
        image: Tensor,
        joint: bool = True,
        core: Crop = WHOLE,
        neighbours: Neighbours | None = None,
    ) -> Posterior:
        return self._denoise(self._see(image, neighbours), Box.of(image.shape, core), joint)

    def _see(self, image: Tensor, neighbours: Neighbours | None) -> Seen:
        height, width = image.shape[-2:]
        padding = (0, -width % self.multiple, 0, -height % self.multiple)
        padded = F.pad(image, padding, value=torch.nan)[:, None]
        plane = values = padded.nan_to_num()
        known = 1 - padded.isnan().float()
        wide, close = (box_sum(known, side).clamp_min_(1) for side in (_BACKGROUND, 3))
        detail = (values - box_sum(values, _BACKGROUND) / wide) * known
        # `unit` cancels out of the result; it only keeps the numbers in a safe range.
        unit = detail.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-20)
        fused = None
        if neighbours is not None and self.architecture.context:
            unit = unit.clamp_min(1e-6)  # neighbours may be far brighter than the plane
            fuse = self.fusion.forward
            if torch.compiler.is_compiling():  # torch 2.13 and 2.16 compile its gradient wrongly
                fuse = torch.compiler.disable(fuse)
            fused = fuse(values, known, detail, unit, neighbours)
            values = values + fused.shift * unit
            detail = (values - box_sum(values, _BACKGROUND) / wide) * known
        fine = (values - box_sum(values, 3) / close) * known / unit
        detail = detail / unit
        detail = detail + (1 - known) * box_sum(detail, 3) / close

        inside = (box_sum(known, 5) > 20).float()  # pixels with few gaps around them
        floors = noise_floors(detail.detach(), inside) if self.architecture.noise_floor else None
        rough = grain(detail.detach(), inside) if self.architecture.grain else None
        # A tiny plane shows too little noise to judge it by. Fitted on validation specimens.
        widening = max(1, 10 / math.sqrt(min(height, 32) * min(width, 32)))
        spread = 0.3 * widening * unit
        return Seen(plane, known, values, detail, fine, unit, spread, floors, rough, fused)

    def _denoise(self, seen: Seen, wanted: Box, joint: bool) -> Posterior:
        """D's own posterior inside a box."""
        grid, channels = seen.values[..., ::2, ::2], self.architecture.widths[0]
        whole = Box.of(grid.shape)
        near = wanted.halved().grown(_HEAD_REACH) & whole
        (stem,) = in_strips(lambda box: [self._stem(seen, box)], grid, whole, 1, channels)
        features = self.body(stem, near)

        def head(box: Box) -> list[Tensor]:
            return self._head(seen, compact(features[..., *box.inside(near).slices]), box, joint)

        parts = in_strips(head, grid, wanted.halved(), _HEAD_REACH, 2 * _HIDDEN)
        crop = wanted.inside(wanted.halved().scaled(2)).slices
        mean, slopes, loadings = (part[..., *crop] for part in parts)
        return Posterior(mean[:, 0], slopes, loadings)

    def _stem(self, seen: Seen, box: Box) -> Tensor:
        """D's first features, for a box at half size."""
        pixels = box.scaled(2).slices
        # As the same filters on 2 x 2 blocks, which gives channels-last with no copy.
        blocks = compact(F.pixel_unshuffle(seen.detail[..., *pixels], 2))
        stem = F.conv2d(blocks, F.pixel_unshuffle(self.stem.weight, 2), padding=1)
        if seen.fused is not None:
            stem += self.context_stem(seen.fused.leftovers[..., *pixels])
        told = {}
        if seen.floors is not None:
            told[self.floor_stem] = seen.floors[..., *box.slices].sqrt()
        if seen.grain is not None:  # D has no biases, so ratios reach it times an intensity
            rms, statistics = (part[..., *box.slices] for part in seen.grain)
            told[self.grain_stem] = torch.cat([rms, rms * statistics], 1)
        return _plus_pointwise(stem, told) if told else stem

    def _head(self, seen: Seen, features: Tensor, box: Box, joint: bool) -> list[Tensor]:
        """The mean, slopes and loadings, from D's last features in a box at half size."""
        pixels = box.scaled(2).slices
        residual = _unfold(self.residual(features))
        size = features.float().square().mean(1, keepdim=True).add(1e-12).sqrt()
        told = {self.cues: self._cues(seen.fine[..., *pixels], residual.detach(), size.detach())}
        if seen.fused is not None:
            told[self.context_cues] = self._context_cues(seen.fused, box, size.detach())
        if seen.floors is not None:
            told[self.floor_cues] = self._floor_cues(
                seen.floors[..., *box.slices], residual.detach()
            )
        if seen.grain is not None:
            told[self.grain_cues] = seen.grain[1][..., *box.slices]
        hidden = _plus_pointwise(self.hidden(features / size), told).relu_()
        gate = _unfold(_pointwise(self.gate, hidden))
        # The clamp lets the gate shut fully: on a bright bead even a trace does harm.
        residual = residual * 2 * gate.sigmoid() * (gate / 2 + 2).clamp(0, 1)

        slopes = _pointwise(self.slopes, hidden).clamp_(-16, 8).exp_()
        slopes = _unfold(slopes * (seen.spread * size))
        loadings = slopes[:, :0]
        if joint:
            loadings = _unfold(_pointwise(self.loadings, hidden))
            loadings = loadings * loadings.square().sum(1, keepdim=True).add(1e-12).rsqrt()
        return [seen.values[..., *pixels] - residual * seen.unit, slopes, loadings]

    @staticmethod
    def _cues(fine: Tensor, residual: Tensor, size: Tensor) -> Tensor:
        """Log ratios between the image's roughness, D's residual and D's features.

        Beside a very bright object the features are thousands of times the noise, and what
        leaks from them into the residual exceeds it. D cannot see that, but the head can
        from these ratios, and then it shuts the gate.
        """
        near = box_sum(fine.square(), 3)
        powers = torch.cat([near / 9, box_sum(near, 5) / 225, box_sum(residual.square(), 3) / 9], 1)
        ratios = F.pixel_unshuffle(powers, 2) / size.square()
        return ratios.add(1e-9).log() / 4

    @staticmethod
    def _floor_cues(floors: Tensor, residual: Tensor) -> Tensor:
        """How far what D would remove exceeds each floor, and how evenly it is spread."""
        power = block_mean(residual.square())
        ratios = (torch.cat([floors, power], 1) + 1e-12) / (box_sum(power, 7) / 49 + 1e-12)
        return ratios.clamp(1e-6, 1e3).log() / 2

    @staticmethod
    def _context_cues(fused: fusion.Fused, box: Box, size: Tensor) -> Tensor:
        """What fusion saw, how many planes it averaged, and how far that moved the plane."""
        near, halved = box.scaled(2).slices, box.slices
        moved = box_sum(fused.shift[..., *near].detach().square(), 3) / 9
        cues = [
            fused.features[..., *halved].float() / 4,
            F.pixel_unshuffle(fused.planes[..., *near].log(), 2),
            (F.pixel_unshuffle(moved, 2) / size.square()).add(1e-4).log() / 4,
        ]
        return torch.cat(cues, 1) * fused.present[..., *halved]

    def loss(self, batch: Batch, rng: torch.Generator) -> Tensor:
        windows = losses.draw_windows(batch.noisy, rng)
        seen, whole = self._see(batch.noisy, batch.neighbours), Box.of(batch.noisy.shape)
        posterior, average = self._denoise(seen, whole, True), seen.values[:, 0, *whole.slices]
        # The loss holds the mean's total to the input's. With context, the average's is better.
        level = (average.detach() - batch.noisy).nanmean((1, 2), keepdim=True).nan_to_num()
        loss = losses.posterior_loss(posterior, batch._replace(noisy=batch.noisy + level), windows)
        return loss + 0.1 * losses.outline_loss(posterior, batch, windows[-1])

    def widen(self, factor: float) -> None:
        self.slopes.get_parameter("bias").data += math.log(factor)

    def hidden_filters(self) -> list[nn.Parameter]:
        return [filters for name, filters in self.named_parameters() if "body." in name]
