"""A live-cell experiment, from the file to the figure."""

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
import zarr
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QApplication

from napari_prl import Roi, run
from napari_prl.measure.footprints import RawMeter
from napari_prl.simulate import calcium
from napari_prl.widgets.measure import work

SQUARE = np.array([(-7, -7), (-7, 7), (7, 7), (7, -7)]) + 0.5
BOXES = [SQUARE + centre for centre in ((36, 40), (60, 12), (12, 12))]  # a cell, then background
ROIS = {n: Roi(str(n), "polygon", [box]) for n, box in enumerate(BOXES, 1)}
FRAMES = 24


@pytest.fixture(scope="module")
def pixels():
    truth = np.stack(calcium.calcium_truth(), 1)[8 : 8 + FRAMES, :, :72, :64]
    return np.random.default_rng(0).poisson(truth).astype("u2")


@pytest.fixture
def path(tmp_path, pixels):
    metadata = {"axes": "TCYX", "TimeIncrement": 0.25, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        tmp_path / "a.ome.tif", pixels, metadata=metadata | {"Channel": {"Name": ["G", "R"]}}
    )
    return tmp_path / "a.ome.tif"


@pytest.fixture
def shapes(viewer, measure, path):
    viewer.open(path, plugin="napari-prl")
    measure.draw("Rectangle")
    measure.form.value.rois.add_rectangles(BOXES)
    return measure.form.value.rois


@pytest.fixture(scope="module")
def result(pixels):
    return run(pixels, axes="TCYX", pixel_size=0.5, time_step=0.25)


def assert_equal(table, expected):
    pd.testing.assert_frame_equal(
        table[expected.columns].reset_index(drop=True), expected, rtol=1e-3
    )


def from_script(measure):
    measure.sharing.copy("As script")
    exec(QApplication.clipboard().text(), names := {})
    return names


def test_traces_equal_the_apis_and_the_scripts(measure, settled, shapes, result):
    assert settled("Regions")["channel"].unique().tolist() == ["a G", "a R"]
    shapes.selected_data = {2}
    measure.background_button.click()
    measure.form["quantity"].value = "dF/F"
    settled(None)
    measure.plot.baseline.setRegion((0.24, 0.77))  # as at the end of a drag
    table, options = settled("Regions"), {"along": "T", "background": 3}
    expected = result.regions(ROIS, plane=0, baseline=slice(1, 4), denoised=False, **options)
    assert_equal(table[table["channel"] == "a G"], expected)
    assert_equal(from_script(measure)["regions"]["a G"], expected)
    x, y = measure.plot.drawn[0].line.getData()
    np.testing.assert_allclose(
        [x, y], expected[expected["label"] == 1][["time", "dff"]].T, rtol=1e-3
    )
    measure.sharing.copy("Methods text")
    assert "frames 1 to 3" in QApplication.clipboard().text()

    measure.form["quantity"].value = "ratio"
    assert_equal(settled("Regions"), expected := result.ratio(ROIS, 0, 1, **options))
    assert_equal(from_script(measure)["ratios"], expected)


def test_channels_along_an_axis_and_tracked_labels(viewer, measure, settled, path, result):
    viewer.open(path, plugin="napari")
    labels = np.zeros((FRAMES, 2, 72, 64), int)
    for frame in range(1, FRAMES):
        labels[frame, :, 20:30, frame : frame + 10] = 4
    layer = viewer.add_labels(labels)
    table, expected = settled("Regions"), result.regions(labels, plane=1, along="T", denoised=False)
    assert_equal(table[table["channel"] == "R"], expected)
    assert_equal(from_script(measure)["regions"]["R"], expected)
    measure.form["quantity"].value = "ratio"
    assert_equal(settled("Regions"), from_script(measure)["ratios"])
    layer.paint((5, 0, 60, 50), 9)
    measure.form["quantity"].value = "raw"
    assert 9 in settled("Regions")["label"].tolist()


def test_the_cursor_the_slider_and_the_selection_go_together(
    viewer, measure, settled, shapes, qtbot
):
    viewer.dims.set_point(0, 1.0)
    settled(None)
    assert measure.plot.time_cursor.value() == 1.0
    assert measure.table.rows["index"].unique().tolist() == [4]
    curve, view = measure.plot.chart.curves[2], measure.plot.plotItem.vb
    place = view.mapViewToScene(QPointF(curve.x[10], curve.y[10]))
    measure.plot._on_click(type("Click", (), {"scenePos": lambda _: place})())
    assert (viewer.dims.point[0], set(shapes.selected_data)) == (2.5, {1})
    settled(None)
    rows = [index.row() for index in measure.table.selectionModel().selectedRows()]
    assert measure.table.rows["label"].iloc[rows].tolist() == [2, 2]
    swatch = measure.table.model().index(rows[0], 0).data(Qt.ItemDataRole.DecorationRole)
    assert swatch.name() == curve.colour
    np.testing.assert_allclose(swatch.getRgbF(), shapes.edge_color[1], atol=0.01)
    measure.table.sortByColumn(2, Qt.SortOrder.DescendingOrder)
    assert measure.table.rows["mean"].is_monotonic_decreasing
    measure.table.selectRow(0)
    measure.table.clicked.emit(measure.table.model().index(0, 0))
    assert set(shapes.selected_data) == {0}


def test_dragging_one_roi_measures_only_that_one(viewer, settled, shapes, monkeypatch, passes):
    before, counts, measure = settled("Regions"), [], RawMeter.measure
    monkeypatch.setattr(
        RawMeter, "measure", lambda m, p: counts.append(m._footprints.count) or measure(m, p)
    )
    passes.clear()
    viewer.dims.set_point(0, 2.0)
    shapes._data_view.shift(0, np.array([9.0, 0]))
    shapes.refresh()
    moved = settled("Regions")["mean"] != before["mean"]
    assert (counts, passes) == ([1, 1], [])
    assert before["label"][moved].unique().tolist() == [1]


def test_the_background_stays_the_same_roi_when_others_are_deleted(measure, settled, shapes):
    settled(None)
    measure.form.show_values(background=3, quantity="net")
    for index, left in ((1, 2), (1, 0)):
        shapes.selected_data = {index}
        shapes.remove_selected()
        assert measure.form.value.background == left
    settled(None)
    assert "No background is subtracted" in measure.status.text()


def test_fijis_rois_load_with_their_names(viewer, measure, settled, path, result, tmp_path):
    viewer.open(path, plugin="napari-prl")
    rois = [
        roifile.ImagejRoi.frompoints(box[:, ::-1] + 0.5, name=n)
        for box, n in zip(BOXES, ("=a", "b", "c"), strict=True)
    ]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    measure.load(tmp_path / "RoiSet.zip")
    table = settled("Regions")
    expected = result.regions(tmp_path / "RoiSet.zip", along="T", plane=0, denoised=False)
    assert table["name"][0] == "=a"
    measure.sharing.copy("Regions")
    assert "\t'=a\t" in QApplication.clipboard().text()
    assert_equal(table[table["channel"] == "a G"], expected.drop(columns="name"))


def test_a_line_gives_both_channels_and_a_kymograph(
    viewer, measure, settled, path, result, tmp_path
):
    viewer.open(path, plugin="napari-prl")
    measure.draw("Line")
    measure.form.value.rois.add_lines([line := np.array([(36.0, 15), (36, 60)])])
    assert settled()["channel"].unique().tolist() == ["a G", "a R"]
    measure.form["plot"].value = "Kymograph"
    table = settled("Kymograph")
    green = table[table["channel"] == "a G"]
    np.testing.assert_allclose(green["upper"], result.upper[:, 0, 36, 15:61].ravel(), rtol=1e-3)
    assert_equal(green, from_script(measure)["kymographs"]["a G", 1])
    assert_equal(green, result.kymograph(line, plane=0))
    assert not measure.kymograph.pixmap().isNull()
    measure.sharing.export(tmp_path / "k.svg")
    assert "95% interval width" in (tmp_path / "k.svg").read_text("utf-8")


def test_random_actions_leave_no_error_and_no_stale_number(make_napari_viewer, qtbot):
    from benchmarks.actions import session

    assert session(make_napari_viewer(), np.random.default_rng(0), 200) > 3


def test_rois_show_their_numbers_also_after_one_is_deleted(measure, settled, shapes):
    measure.form["background"].value = 3
    settled(None)
    assert list(shapes.text.values) == ["1", "2", "3 background"]
    shapes.selected_data = {0}
    shapes.remove_selected()
    settled(None)
    assert list(shapes.text.values) == ["1", "2 background"]
    measure.form["quantity"].value = "net"
    table = settled("Regions")
    assert set(table["background_roi"]) == {2}


def test_measure_turns_to_another_image_once_that_is_denoised(viewer, dock, idle, measure, rng):
    denoise = dock("Denoise")
    for name in ("one", "other"):
        viewer.add_image(rng.poisson(5, (32, 32)), name=name)
        denoise.denoise()
        idle(denoise)
    assert measure.form.value.image.name == "other mean"


def test_undoing_a_stroke_is_measured_and_a_slider_move_is_not(
    viewer, measure, settled, path, monkeypatch
):
    viewer.open(path, plugin="napari-prl")
    labels = viewer.add_labels(zarr.zeros((FRAMES, 72, 64), dtype="u1"), scale=(0.25, 0.5, 0.5))
    for label, place in ((1, (0, 20, 20)), (2, (0, 50, 40))):
        labels.paint(place, label)
    assert set(settled("Regions")["label"]) == {1, 2}
    labels.undo()
    assert set(settled("Regions")["label"]) == {1}
    monkeypatch.delattr(work, "raw_traces")
    viewer.dims.set_current_step(0, 3)
    assert set(settled("Regions")["label"]) == {1}


def test_an_edit_of_a_hidden_image_is_never_exported_stale(viewer, measure, settled, rng, tmp_path):
    image = viewer.add_image(rng.poisson(5, (32, 32)))
    viewer.add_labels(np.ones((32, 32), int))
    image.visible = False
    before = settled("Regions")["observed"].item()
    image.data[:] += 100
    image.refresh()
    measure.sharing.export(tmp_path / "a.csv", "Regions")
    assert not (tmp_path / "a.csv").exists()
    assert settled("Regions")["observed"].item() == pytest.approx(before + 100)
