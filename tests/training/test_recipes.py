import itertools
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import load_file

import napari_prl
from benchmarks.tables import tables
from napari_prl.learn.loop import Recipe, Trainer
from napari_prl.model.calibrated import CalibratedArchitecture, CalibratedPRL
from napari_prl.model.generator import Batch
from napari_prl.model.guarded import without_guard
from napari_prl.model.neighbours import Neighbours
from napari_prl.simulate.detector import detect
from napari_prl.simulate.overlays import burn_in
from napari_prl.simulate.patterns import grating
from napari_prl.simulate.specimens import specimen
from training import corpus
from training.farther import farther
from training.guard import fit_guard
from training.large import WithLargePlanes
from training.levels import Level, Photographs
from training.mixture import has_contrast
from training.paper import train_paper
from training.pretrain import pretrain
from training.revive import revive
from training.specialise import specialise
from training.stacks import StackMixture
from training.stage import calibrate, run_stage, validate
from training.workers import Replay


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """A data folder in miniature."""
    folder = tmp_path_factory.mktemp("data")
    for name, count, side in (("train400", 20, 160), ("micrographs", 20, 160), ("set12", 1, 48)):
        (folder / name).mkdir()
        for index in range(1, count + 1):
            image = specimen(np.random.default_rng([5, index]), side).clip(0, 1)
            iio.imwrite(folder / name / f"{index:02}.png", (255 * image).astype("u1"))
    (folder / "stacks" / "train").mkdir(parents=True)
    for index in range(20):
        stack = np.stack([np.roll(image, shift, 0) for shift in range(5)])
        tifffile.imwrite(folder / "stacks" / "train" / f"{index}.tif", np.tile(stack, (1, 3, 3)))
    return folder


def test_validation_files_are_never_trained_on(pictures):
    train, validation = (
        set(corpus._files(pictures / "train400", s)) for s in ("train", "validation")
    )
    assert validation
    assert not train & validation
    assert len(train | validation) == 20


def test_the_detector_is_noisy_and_nearly_unbiased():
    truth = np.full((64, 64), 30, np.float32)
    pairs = [detect(np.random.default_rng(seed), truth) for seed in range(200)]
    assert min(np.std(x - y) for x, y in pairs) > 1
    assert np.median([abs(np.mean(x - y)) for x, y in pairs]) < 0.2


def test_the_detector_hides_no_bias_in_single_photons():
    truth = np.full((96, 96), 0.5, np.float32)
    errors = [np.subtract(*detect(np.random.default_rng(seed), truth)) for seed in range(300)]
    assert np.quantile([abs(error.mean()) / error.std() for error in errors], 0.95) < 0.1


def test_the_truth_does_not_show_where_no_photon_came():
    truth = 1e-10 * np.indices((32, 32), np.float32)[0]
    pairs = [detect(np.random.default_rng(seed), truth) for seed in range(300)]
    dark = [observed for observed, _ in pairs if abs(observed).max() < 1e-7]
    assert len(dark) > 50
    assert max(abs(np.polyfit(truth.ravel(), observed.ravel(), 1)[0]) for observed in dark) < 0.1


@pytest.mark.parametrize(("final_rate", "step"), [(0, 0), (0.5, 2)])
def test_only_an_annealed_stage_goes_back_to_its_best_weights(pictures, final_rate, step):
    network = CalibratedPRL(CalibratedArchitecture(widths=(4,), blocks=(1,)))
    start, losses = network.stem.weight.clone(), itertools.count()
    trainer = Trainer(
        network,
        Photographs(pictures, "train", Level("poisson", 2), 16, 2),
        lambda _: {"loss": next(losses)},
        Recipe(steps=2, final_rate=final_rate),
        torch.device("cpu"),
    )
    assert run_stage("", trainer)["validation"]["step"] == step
    assert network.stem.weight.equal(start) == (step == 0)


def test_a_stage_stops_if_its_gradients_are_not_finite(pictures):
    network = CalibratedPRL(CalibratedArchitecture(widths=(4,), blocks=(1,)))
    network.stem.weight.register_hook(lambda gradient: gradient * torch.nan)
    batches = Photographs(pictures, "train", Level("poisson", 2), 16, 2)
    trainer = Trainer(
        network, batches, lambda _: {"loss": 0}, Recipe(steps=20), torch.device("cpu")
    )
    with pytest.raises(FloatingPointError, match="not finite in 11 steps"):
        run_stage("", trainer)


def test_pretraining_from_scratch_then_a_level_then_the_tables(pictures, tmp_path, capsys):
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    pretrain(pictures, first, steps=3, patch=48, batch=2, specimens=3, mixed=False, compile=False)
    specialise(pictures, second, "poisson-2", str(first), seconds=0.1, mixed=False)
    assert [stage["stage"] for stage in napari_prl.load_model(second).provenance] == [
        "pretraining",
        "specialising",
    ]
    tables(pictures, str(second), ["poisson-2"], ["set12"], tmp_path)
    assert "PSNR" in capsys.readouterr().out
    assert iio.imread(tmp_path / "poisson-2.png").std() > 10


def test_a_guard_is_fitted_behind_weights_that_stay_as_they_are(pictures, tmp_path):
    start = Path(__file__).parents[1] / "model" / "version_3.safetensors"
    path = tmp_path / "guarded.safetensors"
    fit_guard(pictures, path, str(start), 20, 20, steps=200, specimens=3)
    before, after = (napari_prl.load_model(one) for one in (start, path))
    assert after.network.stem.weight.equal(before.network.stem.weight)
    (cases,) = map(load_file, tmp_path.glob("*/*/gauge_cases-train/*"))
    lowest, *_, highest = after.network.guard.gauge(cases["plane"].float()).T
    assert ((lowest < cases["noise"]) & (cases["noise"] < highest)).float().mean() > 0.7


def test_a_verdict_is_fitted_further_behind_the_same_gauge(pictures, tmp_path):
    start = Path(__file__).parents[1] / "model" / "version_3.safetensors"
    path = tmp_path / "guarded.safetensors"
    fit_guard(pictures, path, str(start), verdict_patches=20, steps=80, specimens=3, like="default")
    before, after = (napari_prl.load_model(one).network.guard for one in ("default", path))
    torch.testing.assert_close(after.gauge.state_dict(), before.gauge.state_dict())
    first, now = (guard.verdict[0].weight.flatten() for guard in (before, after))
    assert 0.9 < torch.cosine_similarity(first, now, 0) < 1 - 1e-6


def test_a_longer_reach_changes_nothing_until_there_are_farther_planes(rng):
    near = napari_prl.load_model(Path(__file__).parents[1] / "model" / "version_2.safetensors")
    far = CalibratedPRL(near.network.architecture.model_copy(update={"reach": 15}))
    far.load_state_dict(farther(near.network.state_dict()))
    stack = torch.tensor(rng.poisson(9, (31, 32, 32))).float()

    def mean(network, reach):
        neighbours = Neighbours.batch([Neighbours.around(stack, 15, reach, reach)], (32, 32))
        return network(stack[15:16], neighbours=neighbours).mean

    torch.testing.assert_close(mean(far, 7), mean(near.network, 15), atol=1e-3, rtol=0)
    assert (mean(far, 15) - mean(far, 7)).abs().max() > 0.01


def test_gratings_hold_no_negative_light():
    assert min(grating(np.random.default_rng(seed), 48).min() for seed in range(150)) >= 0


def test_the_paper_recipe_ends_with_intervals_that_cover(pictures, tmp_path):
    train_paper(
        pictures,
        path := tmp_path / "paper.safetensors",
        "gaussian-25",
        steps=2,
        batch=2,
        warm_steps=2,
        samples=2,
        mixed=False,
    )
    assert 0.9 < napari_prl.load_model(path).provenance[-1]["calibrated"]["coverage"] < 0.99


def test_batches_mix_planes_alone_with_planes_in_context(pictures):
    batches = StackMixture(pictures, "train", 32, 6, 3, alone=0.5)
    for seed in range(20):
        batch = batches(np.random.default_rng(seed))
        counts = batch.neighbours.counts.flatten(2).amax(2)
        assert not counts[:3].any()
        assert (counts <= torch.tensor([8, 4, 2, 1, 1, 2, 4, 8])).all()
        assert counts.any()
        assert batch.clean.isfinite().all()
        assert all(has_contrast(patch) for patch in batch.noisy.numpy())
    torch.testing.assert_close(batches(np.random.default_rng(seed)), batch, equal_nan=True)


def test_large_dim_planes_now_and_then_take_the_place_of_a_batch():
    usual = Batch(*torch.zeros(2, 4, 32, 32))
    batches = WithLargePlanes(lambda _: usual, corpus.Shelf(corpus.specimens(2, "train"), 64))
    drawn = [batches(np.random.default_rng(seed)) for seed in range(100)]
    large = [batch for batch in drawn if batch is not usual]
    assert 3 < len(large) < 20
    for batch in large:
        assert batch.noisy.shape == batch.clean.shape == (2, 256, 256)
        assert batch.clean.mean() < 0.21
        assert all(has_contrast(plane) for plane in batch.noisy.numpy())


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_and_eager_gradients_agree_layer_by_layer(rng):
    torch.manual_seed(0)
    network = CalibratedPRL(
        CalibratedArchitecture(
            widths=(4,), blocks=(0,), context=True, reach=15, noise_floor=True, grain=True
        )
    ).to(memory_format=torch.channels_last)
    for layer in (
        network.context_stem,
        network.context_cues,
        network.cues,
        network.gate,
        network.floor_stem,
        network.floor_cues,
        network.grain_stem,
        network.grain_cues,
    ):
        torch.nn.init.normal_(layer.weight, std=0.1)
    stack = torch.tensor(rng.poisson(rng.uniform(1, 9, (32, 32)), (31, 32, 32))).float()
    neighbours = Neighbours.batch([Neighbours.around(stack, 15)], (32, 32))

    def score():
        posterior = network(stack[15:16], neighbours=neighbours)
        parts = (posterior.mean - stack.mean(0), posterior.slopes, posterior.loadings[:, 0])
        return sum(part.square().mean() for part in parts)

    names, weights = zip(*network.named_parameters(), strict=True)
    eager, fast = (torch.autograd.grad(f(), weights) for f in (score, torch.compile(score)))
    for name, one, other in zip(names, eager, fast, strict=True):
        assert (one - other).norm() < 0.01 * one.norm(), name


def test_dead_units_fire_again_and_change_no_result(rng):
    torch.manual_seed(0)
    network = CalibratedPRL(CalibratedArchitecture(widths=(8,), blocks=(1,)))
    network.body.before[0].a.weight.data[:3] = 0
    batch = Batch(*torch.tensor(rng.poisson(5, (2, 2, 32, 32))).float())
    before = network(batch.noisy).mean
    assert [revive(network, [batch]) for _ in range(2)] == [3, 0]
    torch.testing.assert_close(network(batch.noisy).mean, before, atol=1e-4, rtol=0)


def test_replay_fills_whole_batches_from_fresh_ones_and_keeps_pairs_together():
    def fresh(rng):
        clean = torch.from_numpy(rng.random((2, 8, 8), np.float32))
        return Batch(clean + 1, clean)

    replay = Replay(fresh, batch=6, kept=4, workers=0, device=torch.device("cpu"))
    batches = [replay(np.random.default_rng(step)) for step in range(5)]
    for batch in batches:
        assert batch.noisy.shape == (6, 8, 8)
        torch.testing.assert_close(batch.noisy, batch.clean + 1)
    first, last = (set(batches[n].clean.amax((1, 2)).tolist()) for n in (0, -1))
    assert not first & last


def test_an_overlay_has_no_noise_and_leaves_the_rest_alone(rng):
    pair = np.stack([rng.poisson(9, (96, 96)), np.full((96, 96), 9)]).astype(np.float32)
    noisy, clean = burn_in(rng, pair)
    inked = clean != 9
    assert 0 < inked.mean() < 0.5
    np.testing.assert_array_equal(noisy[~inked], pair[0][~inked])
    assert np.all(abs(noisy - clean) <= abs(pair[0] - pair[1]) + 1e-3)


def test_calibration_brings_coverage_to_95_per_cent(noisy, truth):
    network = without_guard(napari_prl.load_model().network)
    network.widen(0.3)
    batch = Batch(*torch.tensor(np.array([[noisy], [truth]]), dtype=torch.float32))
    batch.noisy[:, :20] = torch.nan
    assert calibrate(network, [batch]) > 2
    with torch.no_grad():
        assert validate(network, [batch])["coverage"] == pytest.approx(0.95, abs=0.002)
