import itertools

import pytest
import torch

from napari_prl.learn.loop import Recipe, Trainer
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL
from napari_prl.model.generator import Batch
from napari_prl.model.neighbours import Neighbours


def batches(rng):
    clean = torch.tensor(rng.uniform(2, 9, (4, 1, 1)), dtype=torch.float32).expand(4, 32, 32)
    return Batch(torch.tensor(rng.poisson(clean), dtype=torch.float32), clean)


def trainer(checkpoint=None, losses=None, **recipe):
    torch.manual_seed(0)
    network = CalibratedPRL(CalibratedArchitecture(widths=(8, 8), blocks=(1, 1)))
    scores = losses or itertools.count(0, -1)
    recipe = Recipe(rate=5e-3, muon_rate=0.01, warmup=2, validations=4, **recipe)
    return Trainer(
        network, batches, lambda _: {"loss": next(scores)}, recipe, torch.device("cpu"), checkpoint
    )


def test_training_from_scratch_lowers_the_loss_and_moves_every_weight():
    training = trainer(steps=40)
    start = {name: value.clone() for name, value in training.network.state_dict().items()}
    steps = list(training.run())
    assert steps[-1].loss < steps[1].loss - 0.5
    assert [step.step for step in steps if step.scores] == [0, 10, 20, 30, 40]
    assert not any(
        torch.equal(start[name], value) for name, value in training.network.state_dict().items()
    )


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    unbroken = trainer(steps=12)
    list(unbroken.run())
    list(itertools.islice(trainer(tmp_path / "state", steps=12).run(), 8))
    resumed = trainer(tmp_path / "state", steps=12)
    assert resumed.step == 6
    list(resumed.run())
    torch.testing.assert_close(
        resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0
    )


def test_the_best_validated_weights_are_kept():
    training, at_best = trainer(losses=iter([5, 1, 3, 4, 2]), steps=8), None
    for step in training.run():
        if step.step == 2:
            at_best = {name: value.clone() for name, value in training.network.state_dict().items()}
    torch.testing.assert_close(training.best, at_best, rtol=0, atol=0)


def test_a_time_budget_ends_and_no_budget_is_refused():
    assert list(trainer(seconds=0.2).run())[-1].spent == 1
    with pytest.raises(ValueError, match="seconds or steps"):
        Recipe()


def test_the_papers_schedule():
    recipe = Recipe(steps=1, schedule="paper")
    assert [recipe.rate_factor(0, s) for s in (0, 0.3, 0.5, 0.9)] == pytest.approx(
        [1, 0.1, 0.01, 0.001]
    )


def test_a_part_that_is_not_finite_does_not_spoil_the_rest_of_its_batch():
    def spoiled(rng):
        noisy, clean, *_ = batches(rng)
        return Batch(noisy, clean * torch.tensor([1, 1, 1, torch.inf])[:, None, None])

    moved = []
    for clip_patches in (None, 2):
        training = trainer(steps=1, clip_patches=clip_patches)
        training.batches, start = spoiled, training.network.stem.weight.clone()
        list(training.run())
        assert training.network.stem.weight.isfinite().all()
        moved.append(not training.network.stem.weight.equal(start))
    assert moved == [False, True]


def test_a_batch_splits_in_order_and_drops_neighbours_that_are_not_there():
    stack = torch.arange(5.0)[:, None, None].expand(5, 4, 4)
    neighbours = Neighbours.batch([None, None, None, Neighbours.around(stack, 3), None], (4, 4))
    parts = list(Batch(stack, -stack, neighbours, 2 * stack).split(2))
    assert [part.neighbours is None for part in parts] == [True, False, True]
    torch.testing.assert_close(parts[1].neighbours.means, neighbours.means[2:4])
    torch.testing.assert_close(torch.cat([part.variance for part in parts]), 2 * stack)
