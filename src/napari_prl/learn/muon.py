"""The Muon optimiser (Jordan et al., 2024), for convolution filters.

torch's own takes only matrices and always works in bfloat16, which a CPU without that
type emulates twelve times slower: its update would cost more than the network's step.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_DECAY = 0.02
_QUINTIC = (3.4445, -4.775, 2.0315)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of (B, rows, columns), and move every singular value to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    # Filters are up to nine times as wide as tall, so the iteration runs on their Gram matrix.
    gram = matrices @ matrices.mT
    product = torch.eye(gram.shape[1], device=gram.device).expand_as(gram)
    for _ in range(5):
        factor = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        gram, product = factor.bmm(gram).bmm(factor), factor.bmm(product)
    return product.bmm(matrices)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each layer's update made orthogonal."""

    def __init__(self, filters: list[nn.Parameter], rate: float) -> None:
        super().__init__(filters, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)  # layers of one shape go together, which spares a GPU's launches
        for filters in group["params"]:
            if filters.grad is not None:  # the fusion's have none in a batch with no context
                alike[filters.shape].append(filters)
        for layers in alike.values():
            updates = orthogonalise(torch.stack([self._nesterov(filters) for filters in layers]))
            tallness = max(1, updates.shape[1] / updates.shape[2])
            for filters, update in zip(layers, updates, strict=True):
                filters.mul_(1 - group["lr"] * _DECAY)
                filters.sub_(update.reshape_as(filters), alpha=group["lr"] * tallness**0.5)

    def _nesterov(self, filters: Tensor) -> Tensor:
        assert filters.grad is not None
        if not (state := self.state[filters]):
            state["momentum"] = torch.zeros_like(filters)
        momentum = state["momentum"].lerp_(filters.grad, 1 - _MOMENTUM)
        return filters.grad.lerp(momentum, _MOMENTUM).flatten(1)
