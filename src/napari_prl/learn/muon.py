"""The Muon optimiser (Jordan et al., 2024), for convolution filters.

torch's own takes only matrices and always works in bfloat16, which a CPU without that
type emulates twelve times slower: its update would cost more than the network's step.
"""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_DECAY = 0.02
_QUINTIC = (3.4445, -4.775, 2.0315)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and move every singular value to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    # Filters are up to nine times as wide as tall, so the iteration runs on their Gram matrix.
    gram = matrix @ matrix.T
    product = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal().add_(linear)
        gram, product = factor @ gram @ factor, factor @ product
    return product @ matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each layer's update made orthogonal."""

    def __init__(self, filters: list[nn.Parameter], rate: float) -> None:
        super().__init__(filters, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for filters in group["params"]:
            if filters.grad is None:  # the fusion's, in a batch with no context
                continue
            momentum = self.state[filters].setdefault("momentum", torch.zeros_like(filters))
            momentum.lerp_(filters.grad, 1 - _MOMENTUM)
            update = orthogonalise(filters.grad.lerp(momentum, _MOMENTUM).flatten(1))
            tallness = max(1, update.shape[0] / update.shape[1])
            filters.mul_(1 - group["lr"] * _DECAY)
            filters.sub_(update.reshape_as(filters), alpha=group["lr"] * tallness**0.5)
