import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from typer.testing import CliRunner

from napari_prl import run
from napari_prl.cli import app


@pytest.fixture
def folder(tmp_path, rng, monkeypatch):
    """Three movies with the same two squares, each outlined in another way."""
    monkeypatch.chdir(tmp_path)
    metadata = {"axes": "TCYX", "TimeIncrement": 2, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    labels = np.zeros((32, 40), "u2")
    labels[4:14, 6:16], labels[20:30, 20:30] = 1, 2
    for name in ("a", "b", "c"):
        pixels = rng.poisson(5 + 20 * (labels == 1), (4, 2, 32, 40)).astype("u2")
        tifffile.imwrite(
            f"{name}.ome.tif", pixels, metadata=metadata | {"Channel": {"Name": ["=G", "µR"]}}
        )
    tifffile.imwrite("a_masks.tif", labels)
    iio.imwrite("b_cp_masks.png", labels)
    boxes = ({"top": 4, "left": 6, "name": "cell"}, {"top": 20, "left": 20, "name": "empty"})
    kind = {"roitype": roifile.ROI_TYPE.RECT}
    rois = [
        roifile.ImagejRoi(**b, **kind, bottom=b["top"] + 10, right=b["left"] + 10) for b in boxes
    ]
    roifile.roiwrite("c_RoiSet.zip", rois)
    return tmp_path


def measure(*options):
    return CliRunner().invoke(app, ["measure", ".", "--labels", ".", "-o", "table.csv", *options])


def test_a_folder_becomes_one_table_whatever_fails(folder):
    (folder / "broken.tif").write_text("no image")
    tifffile.imwrite("lonely.tif", np.ones((32, 40), "u2"))
    done = measure("--background", "2", "--baseline", "0:2")
    assert done.exit_code == 1
    for words in ("3 measured, 2 failed", "broken.tif", "lonely_masks.tif"):
        assert words in done.stdout
    table = pd.read_csv("table.csv")
    assert table["channel"].unique().tolist() == ["'=G", "µR"]
    assert table["area_um2"].unique().tolist() == [25]
    for name, rows in table[table["channel"] == "µR"].groupby("file"):
        options = {"along": "T", "plane": 1, "background": 2, "baseline": slice(2)}
        expected = (result := run(name)).regions("a_masks.tif", **options)
        assert rows["time_s"].tolist() == [0, 2, 4, 6]
        np.testing.assert_allclose(
            rows[["upper", "dff"]], expected[["upper", "dff"]], rtol=1e-3, atol=1e-5
        )
        assert rows["weights"].iloc[0] == result.model.digest


def test_a_ratio_and_a_background_by_name(folder):
    words = ["measure", "c.ome.tif", "--labels", "c_RoiSet.zip", "-o", "table.csv"]
    CliRunner().invoke(app, [*words, "--ratio", "0", "µR", "--background", "empty"])
    table = pd.read_csv("table.csv")
    assert table["name"].tolist() == ["cell"] * 4
    assert table["ratio"].tolist() == pytest.approx([1] * 4, abs=0.15)


def test_only_its_own_table_is_replaced(folder):
    (folder / "table.csv").write_text("my,notes")
    assert "not a table as napari-prl wrote it" in str(measure("--overwrite").exception)
    (folder / "table.csv").unlink()
    assert measure().exit_code == 0
    assert "--overwrite" in str(measure().exception)
    assert measure("--overwrite").exit_code == 0
