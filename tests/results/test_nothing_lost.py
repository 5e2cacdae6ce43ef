import os
import shutil
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from typer.testing import CliRunner

import napari_prl
from napari_prl import open_result, run
from napari_prl.cli import app
from napari_prl.inference.engine import Engine
from napari_prl.results import inputs, provenance
from napari_prl.results.batch import FileBatch


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def pixels(rng):
    return rng.poisson(9, (32, 40)).astype("u2")


def test_overwrite_replaces_only_a_result(tmp_path, pixels):
    zarr.save_array(store := tmp_path / "raw.zarr", pixels)
    tifffile.imwrite(tiff := tmp_path / "raw.tif", pixels)
    for source, target in ((da.from_zarr(store), store), (pixels, store), (pixels, tiff)):
        with pytest.raises(FileExistsError, match="the input|did not write"):
            run(source).save(target, overwrite=True)
    saved = run(pixels).save(tmp_path / "out.ome.zarr")
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="did not write"):
        run(pixels).save(saved, overwrite=True)
    with pytest.raises(FileExistsError, match="not a napari-prl model"):
        napari_prl.load_model().save(tiff, overwrite=True)
    np.testing.assert_array_equal([zarr.load(store), tifffile.imread(tiff)], [pixels, pixels])


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
@pytest.mark.parametrize(("format", "writers"), [("tiff", 2), ("zarr", 1), ("zarr", 2)])
def test_killed_writers_lose_nothing(tmp_path, format, writers):
    from benchmarks.kills import trials

    assert any(list(trials(tmp_path, format, writers, 3, timed=False)))


def test_a_result_keeps_the_fingerprint_of_the_pixels_that_were_read(tmp_path, pixels):
    tifffile.imwrite(source := tmp_path / "a.tif", pixels)
    os.utime(source, (1e9, 1e9))
    result = run(source)
    tifffile.imwrite(source, pixels + 1)
    result.save(tmp_path / "out" / "a_mean.ome.tif", ["mean"])
    done = command("denoise", source, "-o", tmp_path / "out", "--maps", "mean")
    assert "was not made from this input" in str(done.exception)


def test_an_input_that_is_rewritten_in_mid_batch_fails_by_name(tmp_path, pixels):
    for name in ("a.tif", "b.tif"):
        tifffile.imwrite(tmp_path / name, pixels)
        os.utime(tmp_path / name, (1e9, 1e9))
    batch = FileBatch([tmp_path], tmp_path / "out", Engine())
    tifffile.imwrite(tmp_path / "b.tif", pixels + 1)
    list(batch.run())
    assert batch.summary.written == ["a"]
    assert "b.tif has changed" in str(batch.summary)
    assert not list(tmp_path.glob("out/*b_*"))


def test_the_old_result_stands_if_the_last_rename_fails(tmp_path, pixels, monkeypatch):
    path, replace = run(pixels).save(tmp_path / "a.ome.zarr"), Path.replace

    def failing(self, target):
        if target == path:
            raise PermissionError("in use")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(PermissionError):
        run(pixels + 100).save(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert open_result(path).mean.mean() < 10


def test_the_size_is_told_and_a_full_disk_refused_before_any_work(
    tmp_path, rng, monkeypatch, passes
):
    tifffile.imwrite(tmp_path / "a.tif", rng.poisson(9, (250, 250)).astype("u2"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    done = command("denoise", tmp_path, "-o", tmp_path / "out")
    assert "need 1.0 MB" in str(done.exception)
    assert not passes
    assert (
        "will take 0.2 MB" in command("denoise", tmp_path, "-o", tmp_path, "--maps", "mean").stderr
    )


def test_a_full_disk_while_fine_tuning_is_a_message(noisy, truth, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    tifffile.imwrite(low := tmp_path / "a.tif", noisy)
    tifffile.imwrite(high := tmp_path / "b.tif", truth)
    monkeypatch.setattr(Path, "write_bytes", full)
    words = ["finetune", low, high, "-o", tmp_path / "m.safetensors", "--steps", 1]
    monkeypatch.setattr(sys, "argv", ["napari-prl", *map(str, words)])
    with pytest.raises(SystemExit, match="Error: .*No space left"):
        napari_prl.cli.main()
    assert sorted(tmp_path.iterdir()) == [low, high]


def test_a_linked_folder_is_processed_and_a_jpeg_is_named(tmp_path, pixels):
    for folder in ("in", "elsewhere"):
        (tmp_path / folder).mkdir()
    tifffile.imwrite(tmp_path / "elsewhere" / "a.tif", pixels)
    (tmp_path / "in" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in" / "circle").symlink_to(tmp_path / "in")
    (tmp_path / "in" / "b.JPG").touch()
    done = command("denoise", tmp_path / "in", "-o", tmp_path / "out")
    assert "1 denoised, 1 not read" in done.stdout
    assert "b.JPG" in done.stdout
    assert (tmp_path / "out" / "link" / "a_mean.ome.tif").exists()


def test_numbered_files_are_one_stack_when_asked_for(tmp_path, rng):
    (folder := tmp_path / "movie").mkdir()
    for number, frame in enumerate(frames := rng.poisson(9, (3, 32, 40)).astype("u2")):
        tifffile.imwrite(folder / f"{number}.tif", frame)
    command("denoise", folder, "-o", tmp_path / "out", "--stack", "--time-step", 2)
    saved = open_result(tmp_path / "out" / "movie_mean.ome.tif")
    assert (saved.context, saved.image.steps, saved.has_source) == ("T", {"T": 2}, True)
    np.testing.assert_allclose(saved.mean, run(frames, axes="TYX").mean, rtol=1e-4)


def test_planning_looks_at_each_path_a_fixed_number_of_times(tmp_path, pixels, monkeypatch):
    counts, resolve = [], Path.resolve
    for files in (10, 40):
        (folder := tmp_path / str(files)).mkdir()
        for number in range(files):
            tifffile.imwrite(folder / f"{number}.tif", pixels)
        with monkeypatch.context() as patch:
            calls = []
            patch.setattr(
                Path, "resolve", lambda path, calls=calls: calls.append(0) or resolve(path)
            )
            FileBatch([folder], tmp_path / "out", Engine(), overwrite=True)
        counts.append(len(calls))
    assert 0 < counts[1] <= 4 * counts[0]


def test_inputs_may_lie_on_two_windows_drives(monkeypatch):
    import ntpath

    class OnWindows(PureWindowsPath):
        def exists(self):
            return True

        def is_dir(self):
            return False

        def expanduser(self):
            return self

        absolute = expanduser

    for module in (inputs, provenance):
        monkeypatch.setattr(module, "os", SimpleNamespace(path=ntpath))
        monkeypatch.setattr(module, "Path", OnWindows)
    paths = [OnWindows("C:/data/a.tif"), OnWindows("D:/more/b.tif")]
    assert [place.name for place in inputs._search(paths, []).values()] == ["a.tif", "b.tif"]
    assert provenance.way_to_source(SimpleNamespace(files=paths), OnWindows("E:/out/a.tif")) == {}
