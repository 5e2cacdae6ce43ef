import pytest
import torch

from napari_prl.learn.muon import Muon


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (32, 8, 1, 1)])
def test_it_steps_as_torchs_muon_does_on_the_flattened_filters(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    filters = torch.nn.Parameter(start.to(memory_format=torch.channels_last, copy=True))
    matrix = torch.nn.Parameter(start.flatten(1).clone())
    ours, theirs = Muon([filters], 0.1), torch.optim.Muon([matrix], 0.1, 0.02)
    for gradient in torch.randn(3, *shape):
        filters.grad, matrix.grad = gradient.clone(), gradient.flatten(1)
        ours.step()
        theirs.step()
    moved = (matrix - start.flatten(1)).norm()
    assert (filters.flatten(1) - matrix).norm() < 0.05 * moved  # theirs is in bfloat16
