"""Give new filters to units that never fire, which no gradient can bring back."""

import torch
from torch import Tensor, nn

from napari_prl.model.generator import Batch, Generator
from napari_prl.model.unet import Block


@torch.no_grad()
def revive(network: Generator, batches: list[Batch]) -> int:
    """Returns how many were dead. They start with no say, so the network's output is unchanged."""
    blocks = [module for module in network.modules() if isinstance(module, Block)]
    fired: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        fired[layer] = (output.amax((0, 2, 3)) > 0) | fired.get(layer, False)

    hooks = [block.a.register_forward_hook(note) for block in blocks]
    for batch in batches:
        network(batch.noisy, neighbours=batch.neighbours)
    for hook in hooks:
        hook.remove()
    for block in blocks:
        dead, filters = ~fired[block.a], nn.init.kaiming_normal_(torch.empty_like(block.a.weight))
        # With a mean of 0 they fire on detail, whatever the level of each input.
        block.a.weight[dead] = (filters - filters.mean((2, 3), keepdim=True))[dead]
        block.b.weight[:, dead] = 0
    return sum(int((~alive).sum()) for alive in fired.values())
