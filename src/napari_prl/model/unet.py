"""The U-Net without biases that denoises, and that judges neighbouring planes."""

import torch.nn.functional as F
from torch import Tensor, nn

from napari_prl.model.generator import WHOLE, Crop


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """A padded convolution with no bias."""
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)


class Block(nn.Module):
    """Two convolutions, whose result is added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = conv(width, width), conv(width, width)
        nn.init.kaiming_normal_(self.a.weight)
        self.b.weight.data *= 0.2

    def forward(self, features: Tensor) -> Tensor:
        return self.b(self.a(features).relu_()).add_(features)


class UNet(nn.Module):
    """One resolution, with the coarser ones inside it."""

    def __init__(self, widths: tuple[int, ...], blocks: tuple[int, ...]) -> None:
        super().__init__()
        width, *coarser = widths
        self.before = nn.Sequential(*(Block(width) for _ in range(blocks[0])))
        self.inner = UNet(widths[1:], blocks[1:]) if coarser else None
        if coarser:
            self.down = conv(width, coarser[0], 2, stride=2)
            self.up = conv(coarser[0], 4 * width, 1)
            self.after = nn.Sequential(*(Block(width) for _ in range(blocks[0])))

    def forward(self, features: Tensor, wanted: Crop = WHOLE) -> Tensor:
        features = self.before(features)
        if self.inner is None:
            return features[..., *wanted]
        coarse = F.pixel_shuffle(self.up(self.inner(self.down(features))), 2)
        return self.after(features[..., *wanted] + coarse[..., *wanted])
