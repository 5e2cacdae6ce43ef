import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
from typer.testing import CliRunner

from napari_prl import open_result, run
from napari_prl.cli import app

EARLIER = Path(__file__).with_name("version_0_2")  # as 0.2.0 wrote them; never rewritten
LINE = [(3, 3), (12, 15)]


@pytest.fixture
def source(tmp_path, rng):
    pixels = rng.poisson(20, (3, 2, 40, 48)).astype("u2")
    pixels[:, 0, 30:35, 30:35] = 4095
    (tmp_path / "raw").mkdir()
    metadata = {"axes": "TCYX", "unit": "um", "finterval": 2}
    tifffile.imwrite(
        tmp_path / "raw/a.tif", pixels, imagej=True, resolution=(4, 4), metadata=metadata
    )
    return tmp_path / "raw/a.tif"


@pytest.fixture
def labels():
    return np.kron([[1, 0], [0, 2]], np.ones((20, 24), int))


@pytest.mark.parametrize("how", ["a.ome.tif", "a.ome.zarr", "tiff", "zarr", "imagej"])
def test_a_result_opens_again_and_measures_as_the_live_one(source, tmp_path, labels, how):
    live = run(source, level=0.9)
    if "." in how:
        path = live.save(tmp_path / how)
    else:
        words = ["denoise", source, "-o", tmp_path / "out", "--format", how, "--level", 0.9]
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        path = next(tmp_path.glob("out/a_lower*"))
    stored = open_result(path)
    assert (stored.level, stored.context, stored.model.digest) == (0.9, "T", live.model.digest)
    assert stored.methods() == live.methods()
    assert np.isposinf(stored.upper).any()
    for name, values in live.maps().items():
        np.testing.assert_allclose(stored.maps()[name], values, rtol=1e-4)
    for measure in (
        lambda result: result.regions(labels, along="T", plane=0),
        lambda result: result.profile(LINE, plane=(1, 1)),
    ):
        pd.testing.assert_frame_equal(measure(stored), measure(live), rtol=1e-3)


def test_the_source_is_found_only_if_it_is_the_same(source, tmp_path, labels):
    path = run(source).save(tmp_path / "out" / "a.ome.tif")
    moved = shutil.move(source, tmp_path / "renamed.tif")
    tifffile.imwrite(source, tifffile.imread(moved) + 1)
    stored = open_result(path)
    assert stored.mean.shape == (3, 2, 40, 48)
    with pytest.raises(FileNotFoundError, match=r"a\.tif.*source="):
        stored.regions(labels, plane=(0, 0))
    with pytest.raises(ValueError, match="does not hold the pixels"):
        open_result(path, source=source)
    assert len(open_result(path, source=moved).regions(labels, plane=(0, 0))) == 2


def test_a_result_of_an_array_takes_that_array_as_its_source(rng, tmp_path, labels):
    pixels = rng.poisson(9, (40, 48, 3))
    path = (live := run(pixels)).save(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(open_result(path).mean, live.mean)
    found = open_result(path, source=pixels).regions(labels, plane=1)
    pd.testing.assert_frame_equal(found, live.regions(labels, plane=1), rtol=1e-3)


def test_a_result_is_never_denoised_again(source, tmp_path):
    result = run(source)
    store = result.save(tmp_path / "a.ome.zarr", ["mean"])
    hyperstack = result.save(tmp_path / "a.tif", format="imagej")
    for again in (
        result.save(tmp_path / "a.ome.tif"),
        store,
        hyperstack,
        da.from_zarr(store / "0"),
    ):
        with pytest.raises(ValueError, match="is a result of napari-prl"):
            run(again)
    with pytest.raises(ValueError, match="is not a result"):
        open_result(source)


@pytest.mark.parametrize(("name", "maps"), [("result.ome.tif", 4), ("result.ome.zarr", 2)])
def test_what_0_2_0_wrote_opens(name, maps):
    stored = open_result(EARLIER / name)
    assert (stored.level, stored.context, len(stored.maps())) == (0.9, None, maps)
    assert stored.image.steps == pytest.approx({"T": 2, "Y": 0.1, "X": 0.1})
    np.testing.assert_array_equal(
        stored.upper, tifffile.imread(EARLIER / "result.ome.tif", series=3)
    )
    assert "napari-prl 0.2.0" in stored.methods()
    table = stored.regions(np.ones((16, 20), int), along="T")
    assert table["mean"].tolist() == pytest.approx(
        tifffile.imread(EARLIER / "raw.tif").mean((1, 2))
    )
    with pytest.raises(FileNotFoundError, match=f"{stored.model.digest}.*model="):
        stored.profile(LINE, plane=0)
