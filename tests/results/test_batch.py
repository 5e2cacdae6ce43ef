import os

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile
from distributed import Client, LocalCluster
from typer.testing import CliRunner

from napari_prl import read_images, run
from napari_prl.cli import app
from napari_prl.inference.engine import Engine
from napari_prl.io.write_tiff import TiffMaps
from napari_prl.results.batch import FileBatch


def denoise(*arguments):
    return CliRunner().invoke(app, ["denoise", *map(str, arguments)])


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def folder(tmp_path, rng):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    for name in ("a.1.tif", "a.2.tif", "a.1.ome.tif", "sub/a.1.tif", "A B µ.TIF"):
        tifffile.imwrite(tmp_path / "in" / name, rng.poisson(9, (40, 48)).astype("u2"))
    for name in ("Thumbs.db", "._a.tif", "notes.txt"):
        (tmp_path / "in" / name).write_text("no image")
    return tmp_path / "in"


def test_names_stay_distinct_and_clutter_is_passed_over(folder):
    done = denoise(folder, "-o", folder, "--maps", "mean")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "5 denoised.")
    sources = {
        "a.1.tif": "a.1.tif",
        "a.2": "a.2.tif",
        "a.1.ome.tif": "a.1.ome.tif",
        "sub/a.1": "sub/a.1.tif",
        "A B µ": "A B µ.TIF",
    }
    for output, source in sources.items():
        np.testing.assert_array_equal(
            tifffile.imread(folder / f"{output}_mean.ome.tif"), run(folder / source).mean
        )
    again = denoise(folder, "-o", folder, "--maps", "mean")
    assert "0 denoised, 5 done before, 5 earlier outputs passed over." in again.output


def test_other_settings_or_a_changed_input_are_not_taken_for_done(folder, tmp_path):
    source, out = folder / "a.2.tif", tmp_path / "out"
    denoise(source, "-o", out)
    before = contents(out)
    assert "--overwrite" in str(denoise(source, "-o", out, "--level", 0.5).exception)
    tifffile.imwrite(source, tifffile.imread(source) + 1)
    assert "--overwrite" in str(denoise(source, "-o", out).exception)
    assert contents(out) == before
    assert denoise(source, "-o", out, "--overwrite").exit_code == 0
    assert contents(out) != before


@pytest.mark.parametrize("hashed_bytes", [2**26, 100])
def test_one_changed_pixel_in_the_middle_of_an_input_is_noticed(
    tmp_path, rng, monkeypatch, hashed_bytes
):
    monkeypatch.setattr("napari_prl.io.stamps._HASHED_BYTES", hashed_bytes)
    source, out = tmp_path / "a.tif", tmp_path / "out"
    tifffile.imwrite(source, rng.poisson(9, (3, 40, 48)).astype("u2"), photometric="minisblack")
    os.utime(source, (1e9, 1e9))
    denoise(source, "-o", out)
    assert "1 done before" in denoise(source, "-o", out).output
    tifffile.memmap(source)[1, 20, 20] += 1
    os.utime(source)
    assert "--overwrite" in str(denoise(source, "-o", out).exception)


def test_a_clash_with_an_input_is_found_before_any_work(folder, passes):
    tifffile.imwrite(folder / "a.2_mean.ome.tif", np.ones((20, 20), "u1"))
    before = contents(folder)
    assert "would change the input" in str(denoise(folder, "-o", folder, "--overwrite").exception)
    assert not passes
    assert contents(folder) == before


def test_broken_files_are_named_and_the_rest_finish(folder, tmp_path, rng):
    (folder / "a.0.tif").write_text("not a TIFF")
    tifffile.imwrite(
        damaged := folder / "a.15.tif", rng.poisson(9, (64, 64)).astype("u2"), compression="zlib"
    )
    damaged.write_bytes(damaged.read_bytes()[:-500] + bytes(500))
    done = denoise(folder, "-o", tmp_path / "out")
    assert done.exit_code == 1
    for words in ("5 denoised, 2 failed", "a.0.tif", "a.15.tif"):
        assert words in done.output
    assert len(contents(tmp_path / "out")) == 20


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_batch_leaves_no_partial_file_and_carries_on(
    folder, tmp_path, monkeypatch, error
):
    denoise(folder, "-o", tmp_path / "unbroken")
    write, calls = TiffMaps.write, []

    def failing(*arguments):
        calls.append(write(*arguments))
        if len(calls) > 9:
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(TiffMaps, "write", failing)
        assert denoise(folder, "-o", tmp_path / "out").exit_code != 0
    assert len(contents(tmp_path / "out")) == 8
    assert "3 denoised, 2 done before" in denoise(folder, "-o", tmp_path / "out").output
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_every_real_format_goes_through(data, tmp_path):
    done = denoise(data / "formats", "-o", tmp_path, "--maps", "mean")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "22 denoised.")
    for path in (data / "formats").iterdir():
        for source in read_images(path) if path.suffix != ".tsv" else ():
            outputs = read_images(tmp_path / f"{source.name}_mean.ome.tif")
            assert outputs[0].steps == pytest.approx(
                {a: s for a, s in source.steps.items() if a in outputs[0].axes}
            )
            assert outputs[0].channel_names == source.channel_names or "S" in source.axes
            total = sum(np.sum(output.pixels, dtype=float) for output in outputs)
            assert total == pytest.approx(np.sum(source.pixels, dtype=float), rel=0.02), path.name


def test_a_cluster_gives_the_same_files_even_if_it_loses_a_worker(tmp_path, rng):
    pixels = rng.poisson(9, (6, 100, 260)).astype("u2")
    tifffile.imwrite(source := tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "TYX"})
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        done = denoise(
            source,
            "-o",
            tmp_path / "unbroken",
            "--tile",
            160,
            "--scheduler",
            cluster.scheduler_address,
        )
        assert done.exit_code == 0, done.output

        def model_reads():
            from napari_prl.model.library import default_model

            return default_model.cache_info().misses

        assert set(client.run(model_reads).values()) == {1}
        batch = FileBatch([source], tmp_path / "out", Engine(tile=160), format="zarr")
        for count, _ in enumerate(batch.run(client)):
            if count == 5:
                pids = client.run(lambda: os.getpid())
                psutil.Process(min(pids.values())).kill()
        assert batch.summary.written == ["a"]

        lazy = run(da.from_array(pixels, (1, 77, 90)), tile=160).mean[:2].compute()
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")
    expected = run(pixels, tile=160).mean
    np.testing.assert_allclose(
        read_images(tmp_path / "out" / "a_mean.ome.zarr")[0].pixels, expected, atol=1e-4
    )
    np.testing.assert_allclose(lazy, expected[:2], atol=1e-4)
