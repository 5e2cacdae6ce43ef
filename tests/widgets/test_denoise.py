import numpy as np
import pytest
import tifffile
from app_model.types import KeyBinding
from napari.layers._layer_actions import _duplicate_layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QTableView

import napari_prl
from napari_prl import run
from napari_prl.inference.engine import Engine
from napari_prl.widgets.common.layer_images import layer_image
from napari_prl.widgets.contributions.reader import get_reader


@pytest.fixture
def widget(dock):
    return dock("Denoise")


@pytest.fixture
def press(widget, idle, qtbot):
    def denoise():
        qtbot.mouseClick(widget.denoise_button, Qt.MouseButton.LeftButton)
        idle(widget)

    return denoise


def outputs(viewer):
    return {
        layer.metadata["napari_prl"]["map"]: layer
        for layer in viewer.layers
        if "napari_prl" in layer.metadata
    }


def test_one_click_gives_four_layers(viewer, widget, press, noisy):
    assert not widget.denoise_button.isEnabled()
    viewer.add_image(noisy, name="<b>x</b>", colormap="green")
    press()
    assert (widget.image_name.text(), widget.image_name.textFormat()) == (
        "<b>x</b>",
        Qt.TextFormat.PlainText,
    )
    assert widget.device_in_use.text() in ("CPU", "CUDA", "MPS")
    found = outputs(viewer)
    for name, values in run(noisy).maps().items():
        np.testing.assert_array_equal(found[name].data, values)
        record = found[name].metadata["napari_prl"]
        assert (record["model"], record["level"], record["version"]) == (
            "default",
            0.95,
            napari_prl.__version__,
        )
    assert [layer.name for layer in viewer.layers if layer.visible] == ["<b>x</b> mean"]
    assert found["upper"].contrast_limits == found["mean"].contrast_limits
    assert found["mean"].colormap.name == "green"


@pytest.mark.parametrize("name", ["Denoise", "Measure", "Fine-tune"])
def test_every_control_has_a_tooltip_and_the_dock_is_narrow(dock, name):
    widget = dock(name)
    controls = [
        c
        for kind in (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit)
        for c in widget.findChildren(kind)
    ]
    own = [c for c in controls if not isinstance(c.parent(), QAbstractSpinBox | QTableView)]
    assert len(own) > 6
    assert [c for c in own if not (c.toolTip() or c.parent().toolTip())] == []
    assert widget.widget().minimumSizeHint().width() <= 380


@pytest.mark.parametrize("whole", [False, True])
def test_outputs_lie_exactly_on_the_source(viewer, widget, press, rng, whole):
    affine = np.eye(4)
    affine[1:3, 1:] = [[1, 0.2, 5], [-0.1, 0.9, -3]]
    source = viewer.add_image(
        rng.poisson(5, (5, 40, 48)),
        scale=(3, 2, 0.5),
        translate=(6, 10, -4),
        rotate=30,
        shear=(0, 0, 0.3),
        affine=affine,
        units=("s", "um", "um"),
        axis_labels=("t", "y", "x"),
    )
    viewer.dims.set_point(0, 6 + 3 * 3)
    widget.form["whole_stack"].value = whole
    widget.form["samples"].value = 3
    widget.form.show_values(width=True, sd=True, noise=True)
    press()
    found, first = outputs(viewer), 0 if whole else 3
    assert len(found) == 8
    for layer in found.values():
        for index in [(0, 0, 0), (0, 39, 5), (0, 7, 47)]:
            place = layer.data_to_world((0, *index))[-3:]
            np.testing.assert_allclose(
                place, source.data_to_world(np.add(index, (first, 0, 0))), atol=1e-6
            )
        assert (layer.units[-3:], layer.axis_labels[-3:]) == (source.units, source.axis_labels)
    assert viewer.dims.point[-3] == 15
    expected = run(source.data, axes="TYX")
    part = slice(None) if whole else slice(3, 4)
    np.testing.assert_allclose(found["noise"].data, (source.data - expected.mean)[part], atol=1e-4)
    np.testing.assert_allclose(
        found["width"].data, (expected.upper - expected.lower)[part], atol=1e-4
    )
    np.testing.assert_allclose(found["sd"].data ** 2, expected.variance[part], rtol=1e-3)
    np.testing.assert_allclose(found["samples"].data, expected.sample(3)[:, part], atol=1e-3)


@pytest.mark.parametrize(("choice", "context"), [("auto", "T"), ("depth", "Z"), ("none", None)])
def test_the_context_is_chosen_and_recorded(viewer, widget, press, rng, choice, context):
    source = viewer.add_image(rng.poisson(5, (4, 3, 40, 48)), axis_labels=("t", "z", "y", "x"))
    viewer.dims.current_step = (2, 1, 0, 0)
    widget.form.show_values(context_name=choice, whole_stack=False)
    press()
    mean, expected = outputs(viewer)["mean"], run(source.data, axes="TZYX", context=context)
    assert mean.metadata["napari_prl"]["context"] == (context or "none")
    np.testing.assert_allclose(mean.data[0, 0], expected.mean[2, 1], rtol=1e-4)


def test_a_colour_image_stays_colour(viewer, press, rng):
    source = viewer.add_image(rng.poisson([3, 30, 90], (40, 48, 3)).astype("u1"))
    press()
    assert outputs(viewer)["mean"].rgb
    np.testing.assert_allclose(outputs(viewer)["mean"].data, run(source.data).mean, rtol=1e-5)


def test_a_second_run_replaces_the_first_even_after_a_rename(viewer, widget, press, noisy):
    source = viewer.add_image(noisy)
    widget.form["sd"].value = True
    press()
    outputs(viewer)["mean"].name, source.name = "mine", "renamed"
    widget.form["sd"].value = False
    press()  # the mean is active now, and stands for its source
    assert len(viewer.layers) == 5
    np.testing.assert_array_equal(outputs(viewer)["mean"].data, run(noisy).mean)


def test_a_second_run_follows_a_moved_source_and_a_new_plane(viewer, widget, press, noisy):
    source = viewer.add_image(np.stack([noisy, noisy + 500])[:, :48, :64])
    viewer.dims.current_step = (0, 0, 0)
    widget.form["whole_stack"].value = False
    press()
    source.scale, source.rotate, source.shear = (1, 2, 0.5), 20, (0, 0, 0.3)
    source.affine = np.diag([1, 3, 1, 1])
    viewer.dims.point = (1, 0, 0)
    press()
    for layer in outputs(viewer).values():
        np.testing.assert_allclose(layer.data_to_world((0, 7, 9)), source.data_to_world((1, 7, 9)))
    mean = outputs(viewer)["mean"]
    np.testing.assert_allclose(mean.data[0], run(source.data[1]).mean, rtol=1e-5)


def test_a_new_level_updates_the_bounds_in_place(viewer, widget, press, idle, noisy, passes):
    viewer.add_image(noisy, name="a")
    press()
    before = outputs(viewer)
    before["upper"].name = "mine"
    widget.form["percent"].value = 68
    idle(widget)
    assert (outputs(viewer), len(passes)) == (before, 1)
    assert (before["lower"].name, before["upper"].name) == ("a lower 68%", "mine")
    assert before["lower"].metadata["napari_prl"]["level"] == 0.68
    np.testing.assert_array_equal(
        [before["lower"].data, before["upper"].data], run(noisy).interval(0.68)
    )


def test_the_methods_text_names_the_weights_and_the_level(viewer, widget, press, noisy, qapp):
    viewer.add_image(noisy)
    widget.form["percent"].value = 68
    press()
    widget.methods_button.click()
    text = qapp.clipboard().text()
    assert text == run(noisy, level=0.68).methods()
    assert napari_prl.load_model().digest in text
    assert "68% credible" in text
    assert "fine-tuned" not in text


def test_the_pixel_under_the_cursor(viewer, widget, press, noisy):
    viewer.add_image(noisy, scale=(2, 0.5))
    press()
    viewer.cursor.position = (20.4, 15.1)
    mean, lower, upper = (float(part.strip("[],")) for part in widget.readout.text().split())
    result = run(noisy)
    assert [mean, lower, upper] == pytest.approx(
        [m[10, 30] for m in (result.mean, result.lower, result.upper)], abs=0.051
    )
    viewer.cursor.position = (-5, 0)
    assert widget.readout.text() == ""


def test_a_lazy_stack_is_computed_as_it_is_browsed(
    viewer, widget, press, qtbot, lazy_stack, gate, monkeypatch
):
    stack, spy = lazy_stack((116, 64, 80))
    viewer.add_image([stack, stack[:, ::2, ::2]], contrast_limits=(0, 20))
    viewer.dims.set_point(0, 40)
    spy.read.clear()
    monkeypatch.setattr("napari_prl.widgets.denoise.work.check", lambda _: (_ for _ in ()))
    gate.release()
    press()
    mean = outputs(viewer)["mean"]
    assert mean.data.shape == stack.shape
    viewer.dims.set_point(0, 90)  # returns although the network is held up
    assert np.isnan(mean.get_value((90, 5, 5)))
    gate.release()
    qtbot.waitUntil(lambda: bool(np.isfinite(mean.get_value((90, 5, 5)))))
    assert spy.read <= {*range(25, 56), *range(75, 107)}
    gate.release(4)
    qtbot.waitUntil(lambda: mean.data.store.kept((94,)) is not None)  # it looks ahead
    viewer.dims.set_point(0, 91)
    assert np.isfinite(mean.get_value((91, 5, 5)))


def test_indexing_a_lazy_output_gives_true_values_at_any_level(
    viewer, widget, press, idle, lazy_stack
):
    stack, _ = lazy_stack((6, 40, 48))
    viewer.add_image(stack, contrast_limits=(0, 20))
    widget.form["samples"].value = 2
    press()
    widget.form["percent"].value = 50
    idle(widget)
    expected, found = run(stack.compute(), level=0.5), outputs(viewer)
    np.testing.assert_allclose(found["upper"].data[5, 3:9], expected.upper[5, 3:9], rtol=1e-5)
    np.testing.assert_allclose(found["mean"].data, expected.mean, rtol=1e-5)
    np.testing.assert_allclose(
        found["samples"].data[1, ..., 7], expected.sample(2)[1, ..., 7], rtol=1e-4
    )


def test_a_stack_shows_the_viewed_plane_first_and_cancel_stops_within_a_tile(
    viewer, widget, qtbot, rng, gate
):
    viewer.add_image(rng.poisson(5, (6, 400, 400)))
    viewer.dims.set_point(0, 4)
    widget.denoise_button.click()
    gate.release()
    qtbot.waitUntil(lambda: "mean" in outputs(viewer), timeout=60_000)
    qtbot.waitUntil(lambda: widget.bar.value() == round(1000 / 6))
    widget.cancel_button.click()
    gate.release(10)
    widget._thread.submit(lambda: None).result()
    done = np.isfinite(outputs(viewer)["mean"].data).all((1, 2))
    assert done[4]
    assert done.sum() <= 2
    assert widget.denoise_button.isEnabled()
    assert "NaN" in widget.status.text()


@pytest.mark.parametrize("what", ["layer", "dock", "window"])
def test_a_run_stops_cleanly_when_its_surroundings_go(
    viewer, widget, qtbot, rng, passes, gate, what
):
    source = viewer.add_image(rng.poisson(5, (600, 600)))
    widget.form["tile"].value = 256
    widget.denoise_button.click()
    {
        "layer": lambda: viewer.layers.remove(source),
        "dock": lambda: viewer.window.remove_dock_widget(widget),
        "window": viewer.close,
    }[what]()
    gate.release(100)
    widget._thread.submit(lambda: None).result()
    qtbot.wait(20)
    assert len(passes) <= 1
    assert not outputs(viewer)


def test_an_engine_failure_shows_and_the_buttons_work(
    viewer, widget, press, rng, passes, monkeypatch
):
    viewer.add_image(rng.poisson(5, (300, 100)))
    widget.form["tile"].value = 256
    one_pass = Engine._one_pass

    def failing(*arguments):
        patches = one_pass(*arguments)
        if len(passes) == 2:
            raise RuntimeError("the second tile broke")
        return patches

    monkeypatch.setattr(Engine, "_one_pass", failing)
    press()
    assert widget.status.text() == "the second tile broke"
    assert widget.bar.isHidden()
    assert not outputs(viewer)
    press()
    assert len(outputs(viewer)) == 4


def test_results_are_saved_with_the_layers_calibration(viewer, widget, press, idle, rng, tmp_path):
    source = viewer.add_image(
        rng.poisson(5, (5, 40, 48)), scale=(2, 65, 65), units=("s", "nm", "nm")
    )
    widget.form["whole_stack"].value = False
    press()
    widget.save(tmp_path / "out.ome.tif")
    idle(widget)
    layers = viewer.open(tmp_path / "out.ome.tif", plugin="napari-prl")
    assert [layer.name for layer in layers] == [
        "out mean",
        "out variance",
        "out lower",
        "out upper",
    ]
    np.testing.assert_allclose(layers[0].scale, (0.065, 0.065))
    np.testing.assert_allclose(layers[3].data, run(source.data, axes="TYX").upper[2], rtol=1e-4)
    assert layers[0].metadata["napari_prl"]["context"] == "T"


def test_a_file_opened_by_naparis_own_reader_keeps_its_header(
    viewer, widget, press, idle, rng, tmp_path
):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    metadata["Channel"] = {"Name": ["DAPI", "GFP"]}
    tifffile.imwrite(
        tmp_path / "a.tif", rng.poisson(5, (2, 40, 48)).astype("u2"), ome=True, metadata=metadata
    )
    viewer.open(tmp_path / "a.tif", plugin="napari")
    press()
    widget.save(tmp_path / "out.ome.tif")
    idle(widget)
    saved = napari_prl.read_images(tmp_path / "out.ome.tif")[0]
    assert (saved.axes, saved.channel_names) == ("CYX", ("DAPI", "GFP"))
    assert saved.steps == pytest.approx({"Y": 0.1, "X": 0.1})


def test_the_reader_declines_a_plain_folder(tmp_path):
    assert get_reader(str(tmp_path)) is None


def test_a_rolled_view_shows_every_plane_at_the_end(viewer, widget, press, rng, monkeypatch):
    monkeypatch.setattr("napari_prl.inference.image_posterior._BATCH_PIXELS", 1)
    viewer.add_image(rng.poisson(5, (30, 40, 48)))
    viewer.dims.order = (1, 0, 2)
    refreshed = []
    viewer.layers.events.inserted.connect(
        lambda event: event.value.events.set_data.connect(lambda _: refreshed.append(widget.busy))
    )
    press()
    assert refreshed[-1] is False
    assert np.isfinite(outputs(viewer)["mean"]._slice.image.raw).all()


def test_a_folder_is_processed(widget, idle, noisy, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noisy)
    widget.denoise_folder(tmp_path, tmp_path / "out")
    idle(widget)
    assert widget.status.text() == "1 denoised."
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "out" / "a_lower.ome.tif"), run(noisy).lower
    )


@pytest.mark.parametrize("key", ["cell", "calcium", "exposures", "time_series", "photograph"])
def test_samples_come_with_their_truth(viewer, key):
    layers = viewer.open_sample("napari-prl", key)
    for counts in (layer for layer in layers if layer.visible):
        truth = viewer.layers[f"{counts.name} (truth)"]
        assert np.var(counts.data - truth.data) == pytest.approx(truth.data.mean(), rel=0.03)


def test_the_widgets_are_in_the_layers_menus(viewer):
    from napari._app_model import get_app_model

    menus = get_app_model().menus
    found = {
        item.command.id
        for menu in ("filter", "measure")
        for item in menus.get_menu(f"napari/layers/{menu}")
    }
    assert sum("napari-prl" in command for command in found) == 3


def test_channels_are_denoised_at_once_into_the_same_composite(viewer, widget, press, rng):
    counts = rng.poisson([[[[3]]], [[[300]]]], (2, 6, 40, 48))
    look = {"colormap": ["green", "magenta"], "scale": (2, 0.1, 0.1), "units": ("s", "um", "um")}
    sources = viewer.add_image(counts, channel_axis=0, name=["a", "b"], **look)
    viewer.layers.selection = sources
    assert widget.context_used.text() == "Neighbouring frames (time) serve as context."
    press()
    means = [viewer.layers[f"{name} mean"] for name in "ab"]
    assert len(viewer.layers) == 4
    sources[1].contrast_limits, means[0].gamma = (250, 340), 0.7
    for source, mean, pixels in zip(sources, means, counts, strict=True):
        for name in ("colormap", "blending", "contrast_limits", "gamma", "units"):
            assert getattr(mean, name) == getattr(source, name)
        np.testing.assert_allclose(mean.data, run(pixels).mean, rtol=1e-3)
    for shown in (sources, means):
        viewer.keymap[KeyBinding.from_str("N")](viewer)
        assert [layer for layer in viewer.layers if layer.visible] == shown

    box = next(box for box in widget.uncertainty.values() if box.text().endswith(" b"))
    box.click()
    assert viewer.layers["b variance"].visible
    assert viewer.layers["b upper 95%"].contrast_limits == [250, 340]
    box.click()
    assert len(viewer.layers) == 4
    viewer.layers.remove(means[0])
    assert sources[0].visible


def test_each_channel_of_one_stack_has_its_own_contrast(viewer, press, rng):
    viewer.add_image(rng.poisson([[[3]], [[300]]], (2, 40, 48)), axis_labels=("c", "y", "x"))
    press()
    mean, tops = outputs(viewer)["mean"], []
    for channel in (0, 1, 0):
        viewer.dims.set_point(0, channel)
        tops.append(mean.contrast_limits[1])
    assert tops == [pytest.approx(10, abs=3), pytest.approx(355, abs=25), tops[0]]


def type_into(control, text, qtbot):
    control.native.selectAll()
    qtbot.keyClicks(control.native, text)
    qtbot.keyClick(control.native, Qt.Key.Key_Return)


def test_axes_and_steps_are_shown_and_can_be_corrected(viewer, widget, press, rng, qtbot, tmp_path):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 3}
    pixels = rng.poisson(5, (4, 40, 48)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, resolution=(5, 5), metadata=metadata)
    viewer.open(tmp_path / "a.tif", plugin="napari")
    assert list(vars(widget.calibration.value).values()) == ["ZYX", "0.2", "", "3"]
    type_into(widget.calibration["axes"], "TY", qtbot)
    assert "expected 3 letters" in widget.status.text()
    type_into(widget.calibration["axes"], "tyx", qtbot)
    type_into(widget.calibration["time_step"], "0,5", qtbot)
    press()
    image = widget.runs[0].result.image
    assert (image.axes, image.steps) == ("TYX", pytest.approx({"T": 0.5, "Y": 0.2, "X": 0.2}))


def test_a_plain_tiff_opens_as_a_composite_with_its_scale(viewer, rng, tmp_path):
    metadata = {"axes": "TCYX", "unit": "um", "finterval": 2}
    pixels = rng.poisson(5, (3, 2, 40, 48)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, resolution=(5, 5), metadata=metadata)
    layers = viewer.open(tmp_path / "a.tif", plugin="napari-prl")
    assert [(one.name, one.colormap.name, one.blending) for one in layers] == [
        ("a channel 0", "green", "additive"),
        ("a channel 1", "magenta", "additive"),
    ]
    np.testing.assert_allclose(layers[1].scale, (2, 0.2, 0.2))
    np.testing.assert_array_equal(layers[1].data, pixels[:, 1])


@pytest.mark.parametrize("plugin", ["napari-prl", "napari"])
def test_a_saved_result_is_known_as_one(
    viewer, widget, press, noisy, tmp_path, plugin, monkeypatch
):
    monkeypatch.setattr("napari_prl.widgets.contributions.reader._WHOLE_BYTES", 0)
    layers = viewer.open((result := run(noisy + 100)).save(tmp_path / "a.ome.tif"), plugin=plugin)
    press()
    assert "is a result of napari-prl" in widget.status.text()
    for layer, values in zip(layers[1:], list(result.maps().values())[1:], strict=False):
        assert not layer.visible
        assert layer.contrast_limits[1] == pytest.approx(np.quantile(values, 0.999), rel=0.25)


def test_findings_are_told_and_marked(viewer, widget, press, truth, rng):
    image = rng.poisson(30 * truth).astype(float)
    image[40:80, 100:150] = 1500
    viewer.add_image(image * np.linspace(1, 1.1, 192), name="a", scale=(2, 2))
    press()
    assert "a: Bright areas have almost no noise" in widget.findings.text()
    (box,) = viewer.layers["a check"].data
    assert viewer.layers["a check"].data_to_world(box.mean(0)) == pytest.approx((120, 250), abs=6)


def test_an_old_napari_is_named(viewer, dock, monkeypatch):
    monkeypatch.setattr("napari.__version__", "0.6.4")
    with pytest.raises(ImportError, match="need 0.10 or newer"):
        dock("Denoise")


def test_all_docks_fit_a_small_screen(make_napari_viewer, qtbot):
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1366, 700)
    for name in ("Denoise", "Measure", "Fine-tune"):
        _, widget = viewer.window.add_plugin_dock_widget("napari-prl", name)
    assert widget.window().minimumSizeHint().height() <= 700


def test_a_duplicate_keeps_its_files_axes(viewer, rng, tmp_path):
    pixels = rng.poisson(5, (8, 32, 32)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    viewer.open(tmp_path / "a.tif", plugin="napari")
    _duplicate_layer(viewer.layers)
    assert [layer_image(layer).axes for layer in viewer.layers] == ["CYX", "CYX"]
