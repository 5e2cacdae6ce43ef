import gc
from dataclasses import replace

import numpy as np
import pytest
import tifffile

import napari_prl
from napari_prl.learn.examples import Example
from napari_prl.learn.finetuning import FineTuning


@pytest.fixture
def widget(viewer, dock, truth, rng):
    ripple = 6 * np.sin(0.9 * np.arange(truth.shape[1]))
    viewer.add_image(truth, name="clean")
    viewer.add_image(rng.poisson(truth) + ripple, name="noisy")
    widget = dock("Fine-tune")
    widget.form["clean"].value = viewer.layers["clean"]
    return widget


@pytest.fixture(autouse=True)
def budget_of_steps(monkeypatch):
    """So that the machine's speed has no say."""

    def in_steps(*arguments, **options):
        return replace(FineTuning(*arguments, **options), seconds=None, steps=25)

    monkeypatch.setattr("napari_prl.widgets.finetune.work.FineTuning", in_steps)


def train_briefly(widget, button, qtbot, idle):
    button.click()
    idle(widget)


def test_from_two_layers_to_a_saved_model_that_denoises(
    viewer, widget, dock, qtbot, idle, truth, model_folder, monkeypatch
):
    # On a strip of one small image, coverage after a few steps is chance. So PSNR alone decides.
    monkeypatch.setattr("napari_prl.learn.finetuning._miscalibration", lambda scores: 0.0)
    denoise = dock("Denoise")
    assert widget.text.toPlainText() == "noisy + clean (192 x 192)"
    widget.form["model_name"].value = "rig 2"
    train_briefly(widget, widget.start_button, qtbot, idle)
    assert "Saved as rig 2" in widget.status.text()
    assert "PSNR" in widget.text.toPlainText()
    assert len(widget.view.loss.getData()[0]) > 10
    assert not widget.view.pictures[2].pixmap().isNull()
    assert [path.name for path in model_folder.iterdir()] == ["rig 2.safetensors"]
    gc.collect()
    assert not any(type(thing) is Example for thing in gc.get_objects())

    denoise.form["model"].value = "rig 2"
    denoise.denoise_button.click()
    idle(denoise)
    tuned = viewer.layers["noisy mean"]
    assert tuned.metadata["napari_prl"]["model"] == "rig 2"
    assert np.std(tuned.data - truth) < 0.8 * np.std(
        napari_prl.run(viewer.layers["noisy"].data).mean - truth
    )

    first = napari_prl.load_model("rig 2")
    widget.start_button.click()
    idle(widget)
    assert "already" in widget.status.text()
    train_briefly(widget, widget.continue_button, qtbot, idle)
    second = napari_prl.load_model("rig 2")
    assert len(second.provenance) == len(first.provenance) + 1
    assert second.report.before.psnr == pytest.approx(first.report.psnr, abs=0.01)


def test_models_are_exported_and_imported_as_one_file(widget, dock, tmp_path):
    widget.export_model(path := tmp_path / "shared.safetensors")
    widget.import_model(path)
    assert dock("Denoise").form["model"].choices[1] == "shared"
    widget.import_model(path)
    assert "already" in widget.status.text()
    path.write_text("no model")
    widget.import_model(path)
    assert "shared.safetensors is truncated or" in widget.status.text()


def test_a_bad_name_or_pair_is_refused_in_the_dock(viewer, widget, idle, model_folder):
    widget.form["model_name"].value = "../elsewhere"
    widget.start_button.click()
    idle(widget)
    assert "cannot name a model" in widget.status.text()
    widget.form["model_name"].value = "mine"
    widget.form["noisy"].value = viewer.layers["clean"]
    widget.form["clean"].value = viewer.layers["noisy"]
    widget.start_button.click()
    idle(widget)
    assert "swapped" in widget.status.text()
    assert widget.start_button.isEnabled()
    assert not model_folder.exists()


def test_the_matching_of_folders_shows_before_training(widget, truth, tmp_path):
    for name in ("low/a_noisy.tif", "low/b.tif", "high/a_gt.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / name, truth)
    widget.form["noisy_folder"].value = str(tmp_path / "low")
    widget.form["clean_folder"].value = str(tmp_path / "high")
    widget.form["from_folders"].value = True
    assert widget.text.toPlainText().splitlines() == [
        "a_noisy.tif + a_gt.tif (192 x 192)",
        f"No partner: {tmp_path / 'low' / 'b.tif'}",
    ]


def test_a_lone_layer_is_not_its_own_reference(viewer, dock, noisy):
    widget = dock("Fine-tune")
    layer = viewer.add_image(noisy)
    assert (widget.form.value.noisy, widget.form.value.clean) == (layer, "none: repeated frames")
