"""A short cut for the paper's generator: D learns the noise by regression, and R passes it on."""

import torch
from torch import Tensor

from napari_prl.learn.loop import Validated
from napari_prl.model.generator import Batch
from napari_prl.model.paper import PaperPRL


class Regression(PaperPRL):
    """The same layers, of which only D is trained."""

    def loss(self, batch: Batch, rng: torch.Generator | None = None) -> Tensor:
        x, y = self._scaled(batch.noisy), self._scaled(batch.clean)
        return (x - self.D(x).float() - y).square().mean()

    def score(self, batch: Batch) -> Validated:
        error = self.loss(batch)
        return {"loss": float(error), "psnr": float(-10 * error.log10())}


@torch.no_grad()
def pass_through(network: PaperPRL) -> None:
    """Make R(d, z) = d, by two units of each layer. The others keep their random start."""
    first, *hidden, last = (layer for layer in network.R if isinstance(layer, torch.nn.Linear))
    signs = torch.tensor([1.0, -1.0])
    for layer in (first, *hidden):
        layer.weight[:2] = 0
    first.weight[:2, 0] = signs
    for layer in hidden:
        layer.weight[:2, :2] = torch.eye(2)
    last.weight.zero_()
    last.weight[0, :2] = signs
