import pytest
import torch
import torch.nn.functional as F

from napari_prl.model import losses


def test_the_total_of_a_few_photons_counts():
    truth, noisy = torch.full((1, 96, 96), 5 / 96**2), torch.zeros(1, 96, 96)
    noisy[0, 10:60:10, 40] = 1
    right, too_high = (
        losses.mean_loss(truth - factor * truth, truth - noisy, torch.ones(1))
        for factor in (1, 1.4)
    )
    assert too_high - right > 0.3


def test_a_faint_grid_costs_more_than_a_smooth_error_of_its_size(rng):
    noise = torch.tensor(rng.normal(size=(1, 32, 32)))
    noise -= noise.mean()
    grid, smooth = (
        losses.mean_loss(0.03 * (phase.cos() * torch.ones(1, 32, 1)), noise, torch.ones(1))
        for phase in (torch.pi * torch.arange(32), 2 * torch.pi * torch.arange(32) / 32)
    )
    assert grid > smooth + 0.2


def test_blocks_in_the_widths_cost_and_a_slope_or_a_gap_does_not():
    slope = (0.2 * torch.arange(16.0)).exp().expand(1, 16, 16)
    blocks = F.interpolate(slope[None, :, ::2, ::2], scale_factor=2)[0]
    known = torch.ones(1, 16, 16, dtype=torch.bool)
    assert losses.blockiness_loss(blocks, known) > 0.01
    known[0, 5, 5] = False
    assert losses.blockiness_loss(slope * known, known) == pytest.approx(0, abs=1e-6)
