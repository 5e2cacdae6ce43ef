import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import QPointF
from qtpy.QtGui import QColor, QImage
from qtpy.QtWidgets import QApplication

from napari_prl import run
from napari_prl.widgets.contributions.demo import open_demo

LINE = np.array([(20.0, 30.0), (100.0, 90.0)])


@pytest.fixture
def widget(measure):
    return measure


def ramp(*leading):
    y, x = np.indices((120, 140))
    return np.broadcast_to(3.0 * y + 0.5 * x, (*leading, 120, 140)).copy()


def test_a_line_on_a_raw_image_gives_the_headless_band(viewer, widget, settled, noisy):
    viewer.add_image(noisy)
    viewer.add_shapes([LINE], shape_type="line", edge_width=5)
    table, expected = settled(), run(noisy).profile(LINE, 5)
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-4)
    np.testing.assert_allclose(widget.plot.drawn[0].line.getData()[1], expected["mean"], rtol=1e-5)
    widget.form["band"].value = "simultaneous"
    assert (settled()["upper"] > table["upper"]).all()


def test_a_calibrated_tiff_from_naparis_reader_is_measured_in_microns(
    viewer, settled, noisy, tmp_path
):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noisy, imagej=True, resolution=(10, 10), metadata={"unit": "um"})
    viewer.open(path, plugin="napari")
    viewer.add_shapes([LINE], shape_type="line")
    last = settled().iloc[-1]
    assert (last["distance"], last["unit"]) == (pytest.approx(10), "µm")


def test_an_earlier_run_is_not_taken_for_new_pixels_or_for_a_copy(
    viewer, widget, settled, dock, idle, noisy
):
    source, denoise = viewer.add_image(noisy, name="noisy"), dock("Denoise")
    denoise.denoise()
    idle(denoise)
    copy = viewer.add_layer(type(source)(noisy, metadata=viewer.layers[-1].metadata))
    viewer.add_shapes([LINE], shape_type="line")
    widget.form["image"].value = source
    before = settled()
    source.data = noisy + 100
    np.testing.assert_allclose(settled()["mean"], before["mean"] + 100, rtol=1e-4)
    source.data[:] = noisy + 200
    source.refresh()
    source.visible = True
    np.testing.assert_allclose(settled()["mean"], before["mean"] + 200, rtol=1e-4)
    widget.form["image"].value = viewer.layers["noisy mean"]
    assert settled() is None
    assert "out of date" in widget.status.text()
    widget.form["image"].value = copy
    assert settled() is None
    assert "without its posterior" in widget.status.text()


@pytest.mark.parametrize(
    "transform",
    [
        {"scale": (2, 0.5), "units": "um"},
        {"translate": (30, -7)},
        {"rotate": 35},
        {"shear": (0.4,)},
        {"scale": (0.1, 0.3), "rotate": 100, "affine": [[1, 0.2, 5], [-0.3, 2, 1], [0, 0, 1]]},
    ],
)
def test_a_ramp_reads_right_under_every_transform(viewer, settled, transform):
    image = viewer.add_image(ramp(), **transform)
    world = np.array([image.data_to_world(point) for point in LINE])
    viewer.add_shapes([world], shape_type="line", edge_width=0.1, units=image.units)
    table = settled()
    np.testing.assert_allclose(table["observed"], np.linspace(75, 345, len(table)), atol=1e-2)
    assert table["distance"].iloc[-1] == pytest.approx(np.hypot(*(world[1] - world[0])), rel=1e-5)
    assert table["unit"][0] == ("µm" if "units" in transform else "px")


def test_shapes_in_other_units_land_where_napari_draws_them(viewer, settled):
    viewer.add_image(ramp(), scale=(0.1, 0.1), units="um")
    viewer.add_shapes([LINE * 100], shape_type="line", edge_width=300, units="nm")
    table = settled()
    assert (table["observed"][0], table["width"][0]) == (pytest.approx(75), 3)


@pytest.mark.parametrize("made", [None, "mean", "samples"])
def test_a_flat_line_follows_the_slider_on_any_layer(viewer, dock, widget, settled, idle, made):
    viewer.add_image(ramp(7) + 1000 * np.arange(7)[:, None, None], name="a", scale=(2, 1, 1))
    viewer.add_shapes([LINE], shape_type="line")
    if made:
        denoise = dock("Denoise")
        denoise.form.show_values(samples=2, whole_stack=False)
        denoise.denoise_button.click()
        idle(denoise)
        widget.form["image"].value = viewer.layers[f"a {made}"]
    for frame in (2, 4):
        viewer.dims.set_point(-3, 2 * frame)
        assert settled()["observed"][0] == pytest.approx(75 + 1000 * frame)


def test_it_follows_dragging_and_denoises_level_without_the_network(
    viewer, dock, widget, settled, idle, noisy, passes
):
    viewer.add_image(noisy)
    denoise = dock("Denoise")
    denoise.denoise_button.click()
    idle(denoise)
    shapes = viewer.add_shapes([LINE], shape_type="line")
    settled()
    count = len(passes)
    shapes._data_view.shift(0, np.array([7.0, 0]))  # what napari does at each move of a drag
    shapes.refresh()
    assert settled()["y"][0] == 27
    denoise.form["percent"].value = 50
    idle(denoise)
    table = settled()
    assert len(passes) == count
    np.testing.assert_allclose(
        table["upper"], run(noisy, level=0.5).profile(np.add(LINE, (7, 0)))["upper"], rtol=1e-4
    )


def test_shapes_and_labels_give_regions(viewer, widget, settled, noisy):
    viewer.add_image(noisy, scale=(2, 2))
    square, triangle = (
        np.array([(19, 19), (19, 59), (59, 59), (59, 19)]),
        [(99, 99), (99, 141.5), (141.5, 99)],
    )
    viewer.add_shapes(
        [square, square + 100, triangle], shape_type=["rectangle", "ellipse", "polygon"]
    )
    table, labels = settled("Regions"), np.zeros(noisy.shape, int)
    assert table["area"].tolist() == [400, pytest.approx(314, abs=3), 231]
    labels[10:30, 10:30] = 5
    expected = run(noisy).regions(labels)
    assert table["upper"][0] == pytest.approx(expected["upper"][0])
    for layer in (
        viewer.add_labels(labels, scale=(2, 2)),
        viewer.add_labels(labels[::2, ::2], scale=(4, 4), translate=(1, 1)),
    ):
        widget.form["rois"].value = layer
        pd.testing.assert_frame_equal(settled("Regions")[expected.columns], expected)
        assert widget.table.model().rowCount() == 1


@pytest.mark.parametrize(
    ("points", "kind", "message"),
    [
        ([(1, 5, 5), (1, 5, 5)], "line", "no length"),
        ([(1, -50, 5), (1, -50, 60)], "line", "outside"),
        ([(1, -50, 5), (1, -50, 60), (1, -20, 60)], "polygon", "outside"),
        ([(1, 50, -20), (1, 50, 60)], "line", "left out"),
        ([(0, 50, 10), (2, 50, 60)], "line", "rolled view"),
    ],
)
def test_a_shape_that_cannot_be_measured_says_why(viewer, widget, settled, points, kind, message):
    viewer.add_image(ramp(3))
    if message == "rolled view":
        viewer.dims.order = (1, 0, 2)
        viewer.dims.set_point(1, 50)
    viewer.add_shapes([np.array(points, float)], shape_type=kind)
    settled(None)
    assert message in widget.status.text()


def test_the_plot_stays_and_stays_legible(viewer, widget, settled, noisy):
    image = viewer.add_image(noisy)
    shapes = viewer.add_shapes([LINE, LINE + 9], shape_type="line", edge_color="white")
    before = settled()
    viewer.add_image(ramp())
    image.colormap = "gray_r"
    for theme in ("light", "dark"):
        viewer.theme = theme
        pd.testing.assert_frame_equal(settled(), before)
        colours = [items.line.opts["pen"].color() for items in widget.plot.drawn]
        assert colours[0] != colours[1]
        np.testing.assert_allclose([c.getRgbF() for c in colours], shapes.edge_color, atol=0.01)
        assert all(abs(c.lightnessF() - widget.plot.paper.lightnessF()) > 0.25 for c in colours)
        assert (widget.plot.paper.lightnessF() > 0.5) == (theme == "light")


def test_draw_line_and_hover(viewer, widget, settled, noisy):
    viewer.add_image(noisy, scale=(2, 2))
    widget.draw_button.menu().actions()[0].trigger()
    shapes = viewer.layers.selection.active
    assert shapes.mode == "add_line"
    shapes.add_lines([LINE])
    middle = settled().iloc[50]
    widget.plot._on_move(
        widget.plot.plotItem.vb.mapViewToScene(QPointF(middle["distance"], middle["mean"]))
    )
    np.testing.assert_allclose(widget.marker.layer.data, [2 * LINE.mean(0)])
    assert viewer.layers.selection.active is shapes
    widget.plot.hovered.emit(None)
    assert not widget.marker.layer.visible


def test_exports(viewer, widget, settled, noisy, tmp_path):
    viewer.add_image(noisy, name="=1+1")
    viewer.add_shapes([LINE], shape_type="line", edge_color="red")
    table = settled()
    for name in ("a.csv", "a.png", "a.svg", "a.pdf"):
        widget.sharing.export(tmp_path / name)
    saved = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(saved["upper"], table["upper"])
    assert (saved["image"][0], saved["band"][0], saved["level"][0]) == ("'=1+1", "pointwise", 0.95)
    picture = QImage(str(tmp_path / "a.png"))
    assert any(
        picture.pixelColor(picture.width() // 2, y) == QColor("red")
        for y in range(picture.height())
    )
    for words in ("#ff0000", ">ROI 1<", ">Distance (px)<", ">=1+1<"):
        assert words in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    widget.sharing.copy("Profiles")
    assert QApplication.clipboard().text().startswith("distance\tobserved\t")


def test_the_demo_opens_with_a_band(viewer, qtbot):
    denoise, measure = open_demo(viewer)
    qtbot.waitUntil(lambda: measure.settled and not denoise.busy, timeout=60_000)
    assert "cell mean" in viewer.layers
    assert not measure.plot.drawn[0].band.path().isEmpty()
    denoise.close()
    measure.close()
