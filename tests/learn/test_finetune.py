import itertools
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from typer.testing import CliRunner

import napari_prl
from napari_prl.cli import app
from napari_prl.learn import finetuning
from napari_prl.learn.pairs import find_pairs
from napari_prl.learn.planes import aligned_planes
from napari_prl.learn.split import prepare
from napari_prl.model.guarded import without_guard
from napari_prl.simulate.specimens import specimen


def rippled(truth, rng):
    y, x = np.indices(truth.shape)
    return rng.poisson(truth) + 4 * np.sin(0.9 * x + 0.4 * y + rng.uniform(0, 7))


@pytest.fixture(scope="module")
def truths():
    return [
        2 + 20 * specimen(np.random.default_rng([4, n]), 128 + 16 * n, psf=1.5) for n in range(4)
    ]


def test_an_unknown_detector_is_learned_from_noisy_references(truths, rng, tmp_path):
    digest = napari_prl.load_model().digest
    references = [rng.poisson(8 * t) for t in truths]
    model = napari_prl.finetune([rippled(t, rng) for t in truths], references, steps=150)
    report = model.report
    assert report.improved
    assert report.after.psnr > report.before.psnr + 3
    assert sum(pair.held_out for pair in report.pairs) == 1
    assert [pair.gain for pair in report.pairs] == pytest.approx([1 / 8] * 4, rel=0.05)

    reopened = napari_prl.load_model(model.save(tmp_path / "mine.safetensors"))
    assert reopened.report == report
    assert reopened.provenance[-1]["steps"] == 150
    unseen = np.array([1 + 20 * specimen(np.random.default_rng([5, i]), 128) for i in range(16)])
    result = napari_prl.run([rippled(one, rng) for one in unseen], model=reopened, context=None)
    assert 0.9 < np.mean((result.lower <= unseen) & (unseen <= result.upper)) < 0.985
    assert "the fine-tuned model" in result.methods()
    movie = rng.poisson(unseen[0], (15, 128, 128))  # frames with their own ripples would disagree
    errors = [
        np.std(napari_prl.run(movie, reopened, context=context).mean[7] - unseen[0])
        for context in ("auto", None)
    ]
    assert errors[0] < 0.9 * errors[1]  # tuned on single planes, it still uses context
    assert napari_prl.Model(napari_prl.load_model().network, "").digest == digest


@pytest.mark.parametrize(("bias", "kept"), [(0, True), (-99, False)])
def test_the_guard_is_kept_unless_it_costs_on_the_pairs(noisy, truth, monkeypatch, bias, kept):
    monkeypatch.setattr(finetuning.FineTuning, "_judged", lambda _, candidate, *__: candidate)
    start = napari_prl.load_model()
    start.network.guard.verdict[-1].bias.data[0] += bias  # at -99, it hands everything back
    tuned = napari_prl.finetune(noisy, truth, steps=1, model=start)
    assert tuned.network.architecture.guard == kept


def test_harmful_steps_are_not_kept(noisy, truth, monkeypatch):
    monkeypatch.setattr(finetuning, "_RATE", 0.1)
    model = napari_prl.finetune(noisy, truth, steps=4)
    found, expected = napari_prl.run(noisy, model).mean, napari_prl.run(noisy).mean
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_harm_that_gets_past_validation_hands_back_the_start(noisy, truth, monkeypatch):
    monkeypatch.setattr(finetuning, "_RATE", 0.01)
    monkeypatch.setattr(finetuning, "_choose_weights", lambda *_: None)
    model = napari_prl.finetune(noisy, truth, steps=4)
    assert not model.report.improved
    assert "the model 'default'" in napari_prl.run(noisy, model).methods()
    assert "Nothing was gained" in str(model.report)
    assert model.digest == napari_prl.load_model().digest


def test_one_image_is_split_into_areas_that_do_not_overlap(noisy, truth):
    def prepared():
        yield (yield from prepare(find_pairs(noisy, truth), None, 0))

    *_, split = prepared()
    parts = [example.noisy for example in (*split.training, *split.choosing, *split.testing)]
    assert sum(part.size for part in parts) == noisy.size
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(parts, 2))


def test_a_crashed_run_carries_on(noisy, truth, tmp_path):
    def crash(done, total):
        if done > 0.7:
            raise KeyboardInterrupt

    target, seen = tmp_path / "mine.safetensors", []
    with pytest.raises(KeyboardInterrupt):
        napari_prl.finetune(noisy, truth, steps=6, checkpoint=target, progress=crash)
    napari_prl.finetune(
        noisy, truth, steps=6, checkpoint=target, progress=lambda done, _: seen.append(done)
    )
    assert seen == pytest.approx([5 / 6, 1])
    assert not list(tmp_path.glob(".*checkpoint"))


@pytest.mark.parametrize("nested", [False, True])
def test_evaluate_reports_the_coverage_of_the_truth_from_a_noisy_reference(truth, rng, nested):
    frames = rng.poisson(truth, (9, *truth.shape))
    report = napari_prl.evaluate(frames[0], frames[not nested :].mean(0))
    result = napari_prl.run(frames[0])
    actual = np.mean((result.lower <= truth) & (truth <= result.upper))
    assert report.coverage == pytest.approx(actual, abs=0.02)
    assert report.after.reference_coverage < actual - 0.1


def test_evaluate_is_not_flattered_by_a_model_that_erases_texture(rng):
    truth = 100 * ndimage.gaussian_filter(rng.poisson(0.3, (160, 160)) / 0.3, 1.0)
    smoothing = without_guard(napari_prl.load_model().network)
    smoothing.residual.weight.data *= 8  # takes out far more than the noise
    harmful, noisy = napari_prl.Model(smoothing, "harmful"), rng.poisson(truth)
    result, report = napari_prl.run(noisy, harmful), napari_prl.evaluate(noisy, truth, harmful)
    actual = np.mean((result.lower <= truth) & (truth <= result.upper))
    assert actual < 0.6
    assert report.coverage == pytest.approx(actual, abs=0.03)
    assert str(report).startswith("Do not use this model: it harmed 1 of 1")
    assert "closer to their references" in napari_prl.evaluate(noisy, truth).verdict


def test_stacks_are_scored_with_their_context_unless_the_reference_holds_it(truth, rng):
    light = np.stack([truth[:128, :128]] * 7)
    frames, references = rng.poisson(light), rng.poisson(100 * light)
    report, alone = (napari_prl.evaluate(frames, references, context=c) for c in ("auto", None))
    assert [pair.context for pair in report.pairs] == [6] * 7
    assert report.psnr > alone.psnr + 2
    for shared in (frames.mean(0), ndimage.uniform_filter1d(frames.astype(float), 5, 0)):
        pairs = napari_prl.evaluate(frames, shared).pairs
        assert [(pair.context, pair.shared_frames) for pair in pairs] == [(0, True)] * 7


def test_repeated_frames_keep_the_reference_apart_from_the_context(truth, rng):
    frames = rng.poisson(truth[:96, :96], (20, 96, 96))
    pairs = [pair for _, pair in aligned_planes(find_pairs(frames), [], "auto")]
    assert [len(pair.before) + len(pair.after) for pair in pairs] == [2, *[4] * 6, 2]
    outside = np.corrcoef(pairs[0].clean.ravel(), frames[3:].mean(0).ravel())[0, 1]
    assert outside == pytest.approx(1, abs=1e-6)
    assert napari_prl.finetune(frames, steps=3).report.pairs[1].context == 4


def test_a_specimen_that_wobbles_is_refused_as_repeated_frames(truth, rng):
    def wobbled():
        flow = ndimage.gaussian_filter(rng.normal(size=(2, *truth.shape)), (0, 20, 20))
        return ndimage.map_coordinates(
            truth, np.indices(truth.shape) + flow / flow.std(), mode="reflect"
        )

    with pytest.raises(ValueError, match="moves or changes between frames"):
        napari_prl.finetune(rng.poisson([wobbled().clip(0) for _ in range(8)]), steps=2)


def test_evaluate_agrees_with_scikit_image(noisy, truth):
    from skimage import metrics

    report, mean = napari_prl.evaluate(noisy, truth), napari_prl.run(noisy).mean
    fit = report.pairs[0]
    reference = fit.gain * truth + fit.offset
    span, low = np.ptp(reference), reference.min()
    assert report.psnr == pytest.approx(
        metrics.peak_signal_noise_ratio(reference, mean, data_range=span), abs=0.01
    )
    options = {"data_range": span, "gaussian_weights": True, "use_sample_covariance": False}
    assert report.ssim == pytest.approx(
        metrics.structural_similarity(reference - low, mean - low, **options), abs=1e-3
    )


def test_the_commands_from_two_folders(truths, rng, tmp_path):
    for folder in ("low", "high"):
        (tmp_path / folder).mkdir()
    for name, truth in zip("ab", truths, strict=False):
        tifffile.imwrite(tmp_path / "low" / f"{name}_noisy.tif", rippled(truth, rng))
        tifffile.imwrite(tmp_path / "high" / f"{name}_gt.TIF", truth)
    tifffile.imwrite(tmp_path / "low" / "lonely.tif", truths[0])
    folders, model = (
        [str(tmp_path / "low"), str(tmp_path / "high")],
        str(tmp_path / "mine.safetensors"),
    )

    done = CliRunner().invoke(app, ["finetune", *folders, "-o", model, "--steps", "5"])
    assert done.exit_code == 0, done.exception
    for words in ("a_noisy.tif + a_gt.TIF", "No partner", "lonely.tif", "before", "gain"):
        assert words in done.output
    assert isinstance(
        CliRunner().invoke(app, ["finetune", *folders, "-o", model]).exception, FileExistsError
    )
    done = CliRunner().invoke(
        app, ["evaluate", *folders, "--model", model, "--plot", str(tmp_path / "c.svg")]
    )
    assert "PSNR" in done.output
    assert "Nominal level" in (tmp_path / "c.svg").read_text(encoding="utf-8")
    with pytest.warns(UserWarning, match="lonely.tif"):
        napari_prl.evaluate(*folders)


def test_a_script_with_no_main_guard(noisy, truth, tmp_path):
    np.save(tmp_path / "pair.npy", [noisy, truth])
    (tmp_path / "script.py").write_text(
        "import multiprocessing, numpy, napari_prl\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print(napari_prl.finetune(*numpy.load('pair.npy'), steps=2).report)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.count("PSNR, dB") == 1
