"""The generator as Zhang and Jin (2019) published it."""

from collections.abc import Iterator
from typing import Literal

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from napari_prl.model import losses
from napari_prl.model.fields import FIELDS
from napari_prl.model.filters import box_mean
from napari_prl.model.generator import WHOLE, Batch, Crop, Generator
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import SEGMENTS, Posterior

LATENT = 6
KL_WEIGHT = 0.1
_PIXELS_AT_ONCE = 16_384  # of R's hidden layers, so that they stay in the cache


class PaperArchitecture(BaseModel, frozen=True, extra="forbid"):
    """The network sees image / scale - shift: 255 and 0 (Gaussian), or the peak and 0.5.

    With `patch`, S is averaged over squares of that side, as it was trained on. On those its deep
    layers see little but padding, so on a whole image it gives latents that R has never met.
    """

    generator: Literal["paper"] = "paper"
    scale: float = Field(gt=0, allow_inf_nan=False)
    shift: float = Field(allow_inf_nan=False)
    samples: int = Field(1000, ge=2, le=10_000)
    patch: int | None = Field(None, ge=8)


def _encoder(channels: int) -> nn.Sequential:
    """S and Q: the mean and the log SD of a diagonal Gaussian over the latent."""
    net = nn.Sequential()
    for block, width in enumerate((32, 64, 128, 192, 192, 192, 192)):
        if block:
            net.append(nn.AvgPool2d(2, ceil_mode=True))
        for inputs in (channels, width, width):
            net.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()])
        channels = width
    return net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 2 * LATENT)])


def _gaussian(encoded: Tensor) -> tuple[Tensor, Tensor]:
    centre, log_sd = encoded.float().chunk(2, 1)
    return centre, log_sd.clamp(-10, 5)


class PaperPRL(Generator):
    """D is DnCNN-17, z is six numbers for the whole image, and R is pointwise.

    Six numbers cannot carry an image's error, so the samples' spread is no interval. The
    posterior takes its mean and variance from the samples, and the rest from `calibrate`.
    Until then its intervals are NaN, and it cannot be saved.
    """

    margin = 32
    equivariant = False
    spread: Tensor  # variance = spread[0] * the samples' variance + spread[1]
    mixture: Tensor  # the loadings, the same at every pixel

    def __init__(self, architecture: PaperArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.D = nn.Sequential(nn.Conv2d(1, 64, 3, padding=1), nn.ReLU())
        for _ in range(15):
            self.D.extend([nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)])
            self.D.append(nn.ReLU())
        self.D.append(nn.Conv2d(64, 1, 3, padding=1, bias=False))
        self.S, self.Q, self.R = _encoder(1), _encoder(2), nn.Sequential()
        for inputs in (1 + LATENT, 32, 32, 32, 32):  # 1 x 1 convolutions, channels last
            self.R.extend([nn.Linear(inputs, 32), nn.ReLU(inplace=True)])
        self.R.append(nn.Linear(32, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        for net in (self.S, self.Q):
            net[-1].get_parameter("weight").data *= 0.1
        self.register_buffer("spread", torch.full((2,), torch.nan))
        self.register_buffer("mixture", torch.ones(FIELDS))

    def _scaled(self, image: Tensor) -> Tensor:
        """(B, 1, H, W) on the network's scale, with missing pixels filled from their neighbours."""
        x = image[:, None] / self.architecture.scale - self.architecture.shift
        return torch.where(x.isnan(), box_mean(x.nan_to_num(), (~x.isnan()).float(), 5), x)

    def _prior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        height, width = (min(side, self.architecture.patch or side) for side in x.shape[2:])
        squares = x.unfold(2, height, height).unfold(3, width, width).reshape(-1, 1, height, width)
        return _gaussian(self.S(squares).unflatten(0, (len(x), -1)).mean(1))

    def _merge(self, d: Tensor, z: Tensor) -> Tensor:
        """R for pixels (B, P) and latents (B, LATENT)."""
        tiled = z[:, None].expand(-1, d.shape[1], -1)
        return self.R(torch.cat([d[..., None], tiled], 2))[..., 0].float()

    def _residuals(self, x: Tensor, count: int) -> Iterator[Tensor]:
        """`count` draws of R(D(x), z), each (B, H, W), the same ones on every call."""
        d, (centre, log_sd) = self.D(x).flatten(1), self._prior(x)
        pieces = d.split(max(1, _PIXELS_AT_ONCE // len(d)), 1)
        for normal in torch.randn(count, LATENT, generator=torch.Generator().manual_seed(0)):
            z = centre + log_sd.exp() * normal.to(x.device)
            yield torch.cat([self._merge(piece, z) for piece in pieces], 1).view_as(x[:, 0])

    def published_samples(self, image: Tensor, count: int) -> Iterator[Tensor]:
        """The paper's own samples of y, in the image's units. Their spread is not calibrated."""
        for residual in self._residuals(self._scaled(image), count):
            yield image - residual * self.architecture.scale

    def _moments(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The samples' mean and variance by Welford's update, which holds one at a time."""
        mean, squares = torch.zeros_like(image), torch.zeros_like(image)
        count = min(self.architecture.samples, 16) if self.draft else self.architecture.samples
        for seen, sample in enumerate(self.published_samples(image, count), 1):
            step = sample.nan_to_num() - mean
            mean += step / seen
            squares += step.square() * (1 - 1 / seen)
        return mean, squares / (count - 1)

    @staticmethod
    def _posterior(mean: Tensor, variance: Tensor, spread: Tensor, mixture: Tensor) -> Posterior:
        slopes = (spread[0] * variance + spread[1]).sqrt()[:, None].expand(-1, SEGMENTS, -1, -1)
        loadings = (mixture / mixture.norm())[:, None, None].expand(len(mean), -1, *mean.shape[1:])
        return Posterior(mean, slopes, loadings)

    def forward(
        self,
        image: Tensor,
        joint: bool = True,
        core: Crop = WHOLE,
        neighbours: Neighbours | None = None,
    ) -> Posterior:
        mean, variance = (moment[:, *core] for moment in self._moments(image))
        return self._posterior(mean, variance, self.spread, self.mixture[: FIELDS * joint])

    def loss(self, batch: Batch, rng: torch.Generator) -> Tensor:
        """Half the summed squared error of one sample with z from Q, plus 0.1 KL(Q, S)."""
        x, y = self._scaled(batch.noisy), self._scaled(batch.clean)
        prior, log_prior_sd = self._prior(x)
        centre, log_sd = _gaussian(self.Q(torch.cat([x, y], 1)))
        z = centre + log_sd.exp() * torch.randn(centre.shape, generator=rng).to(x.device)
        error = (y - x).flatten(1) + self._merge(self.D(x).flatten(1).float(), z)
        fit = (error * ~batch.noisy.isnan().flatten(1)).square().sum(1) / 2
        log_ratio, shift = log_sd - log_prior_sd, (centre - prior) / log_prior_sd.exp()
        kl = ((2 * log_ratio).exp() + shift.square() - 1) / 2 - log_ratio
        return (fit + KL_WEIGHT * kl.sum(1)).mean()

    def calibrate(self, held_out: Batch) -> None:
        """Fit the spread and the correlation to held-out patches."""
        with torch.no_grad():
            mean, variance = self._moments(held_out.noisy)
        error = (held_out.clean - mean).square().nanmean()
        start = torch.stack([error / (variance.mean() + 1e-20), error]) / 2
        free = torch.zeros(2 + FIELDS, device=mean.device, requires_grad=True)
        optimiser, rng = torch.optim.Adam([free], 0.1), torch.Generator().manual_seed(0)
        for _ in range(60):
            with torch.enable_grad():
                posterior = self._posterior(mean, variance, start * free[:2].exp(), free[2:].exp())
                optimiser.zero_grad()
                losses.posterior_loss(
                    posterior, held_out, losses.draw_windows(mean, rng)
                ).backward()
            optimiser.step()
        self.spread, self.mixture = start * free[:2].detach().exp(), free[2:].detach().exp()

    def widen(self, factor: float) -> None:
        self.spread = self.spread * factor**2

    def hidden_filters(self) -> list[nn.Parameter]:
        return [filters for filters in self.D[1:-1].parameters() if filters.ndim == 4]
