"""The default generator: a bias-free U-Net whose posterior is known in closed form."""

import math
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

from napari_prl.model import losses
from napari_prl.model.fields import FIELDS
from napari_prl.model.filters import box_mean, box_sum
from napari_prl.model.generator import WHOLE, Batch, Crop, Generator
from napari_prl.model.posterior import SEGMENTS, Posterior

_HIDDEN = 48
_BACKGROUND = 33  # side of the window whose mean is taken off the input


class CalibratedArchitecture(BaseModel, frozen=True, extra="forbid"):
    """Channels and residual blocks at 1/2, 1/4, 1/8 and 1/16 of the resolution."""

    generator: Literal["calibrated"] = "calibrated"
    widths: tuple[Annotated[int, Field(ge=1, le=512)], ...] = (32, 64, 128, 192)
    blocks: tuple[Annotated[int, Field(ge=0, le=8)], ...] = (2, 2, 1, 2)

    @model_validator(mode="after")
    def _levels_agree(self) -> Self:
        if not 1 <= len(self.widths) == len(self.blocks) <= 4:
            raise ValueError("widths and blocks must have the same length, from 1 to 4")
        return self


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = _conv(width, width), _conv(width, width)
        nn.init.kaiming_normal_(self.a.weight)
        self.b.weight.data *= 0.2

    def forward(self, features: Tensor) -> Tensor:
        return self.b(self.a(features).relu_()).add_(features)


class _Level(nn.Module):
    """One resolution of the U-Net, with the coarser ones inside it."""

    def __init__(self, widths: tuple[int, ...], blocks: tuple[int, ...]) -> None:
        super().__init__()
        width, *coarser = widths
        self.before = nn.Sequential(*(_Block(width) for _ in range(blocks[0])))
        self.inner = _Level(widths[1:], blocks[1:]) if coarser else None
        if coarser:
            self.down = _conv(width, coarser[0], 2, stride=2)
            self.up = _conv(coarser[0], 4 * width, 1)
            self.after = nn.Sequential(*(_Block(width) for _ in range(blocks[0])))

    def forward(self, features: Tensor, wanted: Crop = WHOLE) -> Tensor:
        features = self.before(features)
        if self.inner is None:
            return features[..., *wanted]
        coarse = F.pixel_shuffle(self.up(self.inner(self.down(features))), 2)
        return self.after(features[..., *wanted] + coarse[..., *wanted])


def _pointwise(layer: nn.Conv2d, hidden: Tensor) -> Tensor:
    """A 1 x 1 convolution as a product, which turns channels-last into channels-first for free."""
    weights = layer.weight.flatten(1).expand(len(hidden), -1, -1)
    mixed = torch.baddbmm(layer.get_parameter("bias")[:, None], weights, hidden.flatten(2))
    return mixed.unflatten(2, hidden.shape[2:]).float()


def _unfold(half: Tensor) -> Tensor:
    """(B, 4 C, H/2, W/2) to contiguous float32 (B, C, H, W)."""
    return F.pixel_shuffle(half.float().contiguous(), 2)


class CalibratedPRL(Generator):
    """The posterior of a*x + b is a*posterior(x) + b for a > 0.

    D has no biases and sees the image minus its local mean. The head, which has biases,
    sees only ratios.
    """

    margin = 128
    equivariant = True

    def __init__(self, architecture: CalibratedArchitecture | None = None) -> None:
        super().__init__()
        self.architecture = architecture = architecture or CalibratedArchitecture()
        width = architecture.widths[0]
        self.stem = _conv(1, width, 6, stride=2)
        self.body = _Level(architecture.widths, architecture.blocks)
        self.residual = _conv(width, 4)
        self.hidden = nn.Conv2d(width, _HIDDEN, 3, padding=1)
        self.cues = _conv(12, _HIDDEN, 1)
        self.gate = nn.Conv2d(_HIDDEN, 4, 1)
        self.slopes = nn.Conv2d(_HIDDEN, 4 * SEGMENTS, 1)
        self.loadings = nn.Conv2d(_HIDDEN, 4 * FIELDS, 1)
        for layer in (self.residual, self.slopes, self.loadings):
            layer.weight.data *= 0.1
        for parameter in (*self.cues.parameters(), *self.gate.parameters()):
            nn.init.zeros_(parameter)
        self.loadings.get_parameter("bias").data.fill_(0.5)

    def forward(self, image: Tensor, joint: bool = True, core: Crop = WHOLE) -> Posterior:
        height, width = image.shape[-2:]
        padding = (0, -width % self.multiple, 0, -height % self.multiple)
        padded = F.pad(image, padding, value=torch.nan)[:, None]
        values, known = padded.nan_to_num(), 1 - padded.isnan().float()
        detail = (values - box_mean(values, known, _BACKGROUND)) * known
        # `unit` cancels out of the result; it only keeps the numbers in a safe range.
        unit = detail.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-20)
        nearby = box_mean(values, known, 3)
        fine = (values - nearby) * known / unit
        detail = detail / unit
        detail = detail + (1 - known) * box_mean(detail, known, 3)

        # The finest level's last blocks and the head see only a few pixels, so they can skip
        # most of a tile's context.
        near, halved, crop = zip(*map(self._near, core, (height, width)), strict=True)
        stem = self.stem(detail).contiguous(memory_format=torch.channels_last)
        features = self.body(stem, halved)
        values, fine = values[..., *near], fine[..., *near]
        residual = _unfold(self.residual(features))
        size = features.float().square().mean(1, keepdim=True).add(1e-12).sqrt()
        cues = self.cues(self._cues(fine, residual.detach(), size.detach()))
        hidden = self.hidden(features / size).add_(cues).relu_()
        gate = _unfold(_pointwise(self.gate, hidden))
        # The clamp lets the gate shut fully: on a bright bead even a trace does harm.
        residual = residual * 2 * gate.sigmoid() * (gate / 2 + 2).clamp(0, 1)

        slopes = _pointwise(self.slopes, hidden).clamp_(-16, 8).exp_()
        # A tiny plane shows too little noise to judge it by. Fitted on validation specimens.
        doubt = max(1, 10 / math.sqrt(min(height, 32) * min(width, 32)))
        slopes = _unfold(slopes * (0.3 * doubt * unit * size))
        loadings = slopes[:, :0]
        if joint:
            loadings = _unfold(_pointwise(self.loadings, hidden))
            loadings = loadings * loadings.square().sum(1, keepdim=True).add(1e-12).rsqrt()
        mean = (values - residual * unit)[:, 0]
        return Posterior(mean[..., *crop], slopes[..., *crop], loadings[..., *crop])

    def _near(self, core: slice, length: int) -> tuple[slice, slice, slice]:
        """Along one axis: what is near `core`, that at half resolution, and `core` within it."""
        start, stop, _ = core.indices(length)
        reach = 2 * self.architecture.blocks[0] + 4
        first, last = max(0, start // 2 - reach), (stop + 1) // 2 + reach
        inside = slice(start - 2 * first, stop - 2 * first)
        return slice(2 * first, 2 * last), slice(first, last), inside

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
        return (ratios.add(1e-9).log() / 4).contiguous(memory_format=torch.channels_last)

    def loss(self, batch: Batch, rng: torch.Generator) -> Tensor:
        windows = losses.draw_windows(batch.noisy, rng)
        return losses.posterior_loss(self(batch.noisy), batch, windows)

    def widen(self, factor: float) -> None:
        self.slopes.get_parameter("bias").data += math.log(factor)

    def hidden_filters(self) -> list[nn.Parameter]:
        return list(self.body.parameters())
