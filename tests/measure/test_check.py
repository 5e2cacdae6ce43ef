import numpy as np
import pytest
import tifffile
from scipy import ndimage
from typer.testing import CliRunner

from benchmarks.troubles import DETECTORS, camera
from napari_prl import CheckWarning, run
from napari_prl.cli import app

PROCESSING = {
    "clipped": lambda raw, *_: (raw - np.quantile(raw, 0.3)).clip(0),
    "filtered": lambda raw, *_: ndimage.median_filter(raw, 3),
    "non-linear": lambda raw, *_: 255 * ((raw - 80) / raw.max()).clip(0) ** 0.45,
    "projected": lambda _, truth, rng: camera(rng, np.stack([truth] * 12)).max(0),
    "rounded": lambda _, truth, rng: (rng.poisson(truth) / 16).round(),
}


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_raw_image_passes(truth, rng, detector):
    check = run(DETECTORS[detector][0](rng, truth)).check()
    assert (check.ok, check.findings) == (True, [])


@pytest.mark.parametrize("kind", PROCESSING)
def test_processing_is_named(truth, rng, kind):
    check = run(PROCESSING[kind](camera(rng, truth), truth, rng)).check()
    assert [finding.kind for finding in check.details] == [kind]


def test_an_image_that_was_denoised_before_is_named(noisy):
    assert "as after" in run(run(noisy).mean).check().findings[0]


def test_light_that_a_result_has_lost_is_found_where_it_was(noisy):
    result = run(noisy)
    result.mean[64:96, 128:160] *= 0.2
    (sentence,) = result.check().findings
    assert "less light than the image, near x 144, y 80" in sentence


def test_findings_come_unasked(noisy, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "raw.tif", noisy)
    tifffile.imwrite(tmp_path / "smooth.tif", smooth := ndimage.median_filter(noisy, 3))
    checked = CliRunner().invoke(app, ["check", str(tmp_path)])
    assert checked.exit_code == 1
    assert "raw.tif: ok (gain " in checked.stdout
    assert "smooth.tif: not ok" in checked.stdout
    denoised = CliRunner().invoke(app, ["denoise", str(tmp_path), "-o", str(tmp_path / "out")])
    assert "smooth: Neighbouring pixels repeat each other" in denoised.stdout
    assert run(smooth).regions(np.ones(smooth.shape, int))["check"][0] == "filtered"
    monkeypatch.setattr("napari_prl.results.result._CHECKED_PIXELS", 0)
    with pytest.warns(CheckWarning, match="median filter"):
        run(smooth)


def test_an_image_that_is_left_as_it_came_says_so_and_is_ok(noisy, rng, tmp_path):
    fields = ndimage.gaussian_filter(rng.normal(size=(2, 128, 128)), 0.7, axes=(1, 2))
    tifffile.imwrite(tmp_path / "speckle.tif", rng.poisson(5000 * np.sum(fields**2, 0)) * 1.0)
    said = "% of the pixels are left as they came"
    assert said in repr(run(tmp_path / "speckle.tif").check())
    for command in (["check"], ["denoise", "-o", str(tmp_path / "out")]):
        done = CliRunner().invoke(app, [*command, str(tmp_path / "speckle.tif")])
        assert (done.exit_code, said in done.stdout) == (0, True)
    for plain in (noisy, rng.poisson(0.002, (128, 128))):
        assert not run(plain).check().notices
