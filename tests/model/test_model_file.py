import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import napari_prl
from napari_prl.model.paper import PaperArchitecture, PaperPRL

VERSION_1 = Path(__file__).with_name("version_1.safetensors")


@pytest.fixture
def saved(tmp_path):
    return napari_prl.load_model().save(tmp_path / "mine.safetensors")


def test_a_saved_model_gives_the_same_result(saved, noisy):
    model, default = napari_prl.load_model(saved), napari_prl.load_model()
    assert (model.name, model.provenance, model.digest) == (
        default.name,
        default.provenance,
        default.digest,
    )
    np.testing.assert_array_equal(
        napari_prl.run(noisy, model=str(saved)).upper, napari_prl.run(noisy).upper
    )


def test_a_version_1_file_still_gives_its_result():
    """The file is a tiny network of random weights. Never rewrite it, or these numbers."""
    model = napari_prl.load_model(VERSION_1)
    result = napari_prl.run(np.arange(400.0).reshape(20, 20) ** 2 % 37, model=model)
    assert model.report.after.calibration == {0.95: 0.94}
    assert [float(m[8, 9]) for m in result.maps().values()] == pytest.approx(
        [34.487, 2.8752, 31.239, 37.922], rel=1e-3
    )


def test_a_version_1_file_denoises_a_stack_plane_by_plane(rng):
    stack = rng.poisson(9, (6, 20, 24))
    result = napari_prl.run(stack, model=VERSION_1, axes="TYX")
    assert result.context is None
    np.testing.assert_allclose(result.mean[3], napari_prl.run(stack[3], VERSION_1).mean, rtol=1e-4)
    with pytest.raises(ValueError, match="one plane at a time"):
        napari_prl.run(stack, model=VERSION_1, axes="TYX", context="T")


def test_a_version_2_file_still_gives_its_result():
    """As for version 1, with context."""
    stack = np.arange(1200.0).reshape(3, 20, 20) ** 2 % 37
    result = napari_prl.run(stack, model=VERSION_1.with_stem("version_2"), axes="TYX")
    assert [float(m[1, 8, 9]) for m in result.maps().values()] == pytest.approx(
        [15.198, 2.0015, 12.571, 18.035], rel=1e-3
    )


def test_a_model_from_before_version_5_looks_seven_planes_away(rng):
    stack = rng.poisson(9, (12, 20, 24))
    whole, eight, seven = (
        napari_prl.run(stack[:planes], VERSION_1.with_stem("version_2"), axes="TYX")
        for planes in (12, 8, 7)
    )
    assert (
        abs(whole.mean[0] - eight.mean[0]).max() < 1e-3 < abs(whole.mean[0] - seven.mean[0]).max()
    )
    assert "up to 7 neighbouring frames" in whole.methods()


def test_a_version_3_file_still_gives_its_result():
    """As for version 1, with the noise floor and the grain."""
    image = np.arange(1600.0).reshape(40, 40) ** 2 % 37
    result = napari_prl.run(image, model=VERSION_1.with_stem("version_3"))
    assert [float(m[18, 19]) for m in result.maps().values()] == pytest.approx(
        [1.8592, 10.754, 0.0, 8.7051], rel=1e-3
    )


def test_a_version_4_file_still_gives_its_result():
    """As for version 1, with a guard that hands the pixel back."""
    image = np.arange(1600.0).reshape(40, 40) ** 2 % 37
    result = napari_prl.run(image, model=VERSION_1.with_stem("version_4"))
    assert [float(m[18, 19]) for m in result.maps().values()] == pytest.approx(
        [1.0, 43.7205, 0.0, 14.593], rel=1e-3
    )


def test_a_version_5_file_still_gives_its_result():
    """As for version 1, with planes up to 15 away, and a guard that hands the pixel partly back."""
    stack = np.arange(18 * 1600.0).reshape(18, 40, 40) ** 2 % 37
    result = napari_prl.run(stack, model=VERSION_1.with_stem("version_5"), axes="TYX")
    assert [float(m[1, 18, 19]) for m in result.maps().values()] == pytest.approx(
        [22.2717, 45.7215, 8.5456, 35.2167], rel=1e-3
    )


def test_a_version_6_file_still_gives_its_result():
    """The weights of version 5, with pooled odds, which hand the pixel wholly back."""
    stack = np.arange(18 * 1600.0).reshape(18, 40, 40) ** 2 % 37
    result = napari_prl.run(stack, model=VERSION_1.with_stem("version_6"), axes="TYX")
    assert [float(m[1, 18, 19]) for m in result.maps().values()] == pytest.approx(
        [27.0, 382.308, 0.0, 64.468], rel=1e-3
    )


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert napari_prl.load_model().save("~/a.safetensors") == tmp_path / "a.safetensors"


def test_saving_never_replaces_silently(saved):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        napari_prl.load_model().save(saved)


def rewrite_header(path, **changes):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["napari_prl"]) | changes
    weights = {name: value.clone() for name, value in load_file(path).items()}
    save_file(weights, path, {"napari_prl": json.dumps(header)})


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a model file was unpickled",)


DAMAGE = {
    "truncated": lambda p: p.write_bytes(p.read_bytes()[:100_000]),
    "is not a safetensors": lambda p: p.write_text("hello, this is text"),
    "pickled": lambda p: p.write_bytes(pickle.dumps(Trap())),
    "a folder": lambda p: (p.unlink(), p.mkdir()),
    "version 99.*Upgrade": lambda p: rewrite_header(p, format_version=99),
    "does not hold": lambda p: save_file({"w": torch.zeros(1)}, p),
    "a napari-prl model": lambda p: rewrite_header(
        p, architecture={"generator": "calibrated", "widths": [10**6], "blocks": [1]}
    ),
    "no model": lambda p: p.unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_named_with_its_cause(saved, cause):
    DAMAGE[cause](saved)
    with pytest.raises((ValueError, OSError), match=cause) as caught:
        napari_prl.load_model(saved)
    assert saved.name in str(caught.value)


def test_an_uncalibrated_paper_model_cannot_be_saved(tmp_path):
    model = napari_prl.Model(PaperPRL(PaperArchitecture(scale=2, shift=0.5)), "raw")
    with pytest.raises(ValueError, match="never calibrated"):
        model.save(tmp_path / "raw.safetensors")
