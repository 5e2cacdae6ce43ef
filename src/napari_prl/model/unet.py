"""The U-Net without biases that denoises, and that judges neighbouring planes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_prl.model.strips import in_strips
from napari_prl.model.tiles import Box


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """A padded convolution with no bias."""
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)


def compact(features: Tensor) -> Tensor:
    """In the memory layout that convolutions are fastest on."""
    return features.contiguous(memory_format=torch.channels_last)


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

    def forward(self, features: Tensor, wanted: Box | None = None) -> Tensor:
        """The result inside `wanted`. On the way up, only what that needs is computed."""
        whole, width, blocks = Box.of(features.shape), features.shape[1], len(self.before)
        wanted = wanted or whole

        def before(box: Box) -> list[Tensor]:
            return [self.before(features[..., *box.slices])]

        if self.inner is None:
            return in_strips(before, features, wanted, 2 * blocks, width)[0]
        (features,) = in_strips(before, features, whole, 2 * blocks, width)
        near = wanted.halved().grown(blocks) & whole.halved()
        coarse, skip = self.inner(self.down(features), near), features[..., *near.scaled(2).slices]

        def after(box: Box) -> list[Tensor]:
            finer = F.pixel_shuffle(self.up(compact(coarse[..., *box.slices])), 2)
            return [self.after(finer.add_(skip[..., *box.scaled(2).slices]))]

        (merged,) = in_strips(after, coarse, wanted.halved().inside(near), blocks, 4 * width)
        return merged[..., *wanted.inside(wanted.halved().scaled(2)).slices]
