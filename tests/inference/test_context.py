"""Neighbouring planes as context: which axis, what is read, and that every route agrees."""

import collections
import pickle

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from napari_prl import read_images, run
from napari_prl.cli import app
from napari_prl.inference.axes import Layout
from napari_prl.inference.engine import Engine
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.plan import Plan, context_axis
from napari_prl.inference.windows import Windows
from napari_prl.model.neighbours import GROUPS, Total


@pytest.fixture(scope="module")
def movie(truth):
    """Drifting, with a gap and a repeated frame."""
    light = [np.roll(truth, t // 3, 1)[:72, :100] for t in range(18)]
    frames = np.random.default_rng(1).poisson(light).astype("f4")
    frames[4, 10:30, 20:50], frames[9] = np.nan, frames[8]
    return frames


@pytest.fixture(scope="module")
def expected(movie):
    return run(movie)


def assert_close(found, result, share=0.002, plane=...):
    difference = abs(np.asarray(found) - result.upper[plane]) / np.sqrt(result.variance[plane])
    assert (np.isnan(difference) == np.isnan(result.upper[plane])).all()
    assert np.nanmax(difference) < share


@pytest.mark.parametrize(
    ("axes", "lengths", "axis"),
    [
        ("ZTC", (9, 2, 9), 1),
        ("TZC", (1, 2, 9), 1),
        ("QZ", (50, 2), 1),
        ("Q", (6,), 0),
        ("Q", (5,), None),
        ("QQ", (8, 30), 1),
        ("CRPMS", (9, 9, 9, 9, 9), None),
        ("", (), None),
    ],
)
def test_auto_takes_time_then_depth_then_a_long_unnamed_axis(axes, lengths, axis):
    assert context_axis(Layout((*lengths, 8, 8), axes + "YX")) == axis


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ("C", "never mixed"),
        (1, "never mixed"),
        ("Z", "axes are TCYX"),
        (-1, "not Y or X"),
        (False, "context is False"),
    ],
)
def test_a_wrong_context_names_its_cause(context, cause):
    with pytest.raises(ValueError, match=cause):
        run(np.zeros((3, 2, 8, 8)), axes="TCYX", context=context)


def test_channels_are_never_mixed_and_none_keeps_planes_alone(movie):
    both = np.stack([movie[:4], 50 * movie[10:14]], 1)
    result = run(both, axes="TCYX")
    assert result.context == "T"
    assert_close(result.upper[:, 1], run(both[:, 1], axes="TYX"))
    alone = run(both, axes="TCYX", context=None)
    assert alone.context is None
    assert_close(alone.upper[2, 0], run(movie[2]))
    assert "plane by plane" in alone.methods()
    assert f"{Engine().network.context_reach} neighbouring frames" in result.methods()


def test_the_result_moves_with_gain_and_offset(movie, expected):
    assert_close((run(1e-9 * movie + 1e-7).upper - 1e-7) * 1e9, expected, 0.01)


@pytest.mark.parametrize("chunks", [1, (5, 30, 41)])
def test_dask_agrees_whatever_the_chunks(movie, expected, chunks):
    lazy = run(da.from_array(movie, (chunks, -1, -1) if chunks == 1 else chunks))
    assert_close(lazy.upper, expected)


def test_a_plane_on_demand_or_measured_is_the_same_as_in_the_sweep(movie, expected):
    posterior = pickle.loads(pickle.dumps(ImagePosterior(movie, Layout.of(movie.shape), Engine())))
    for index in (17, 4, 5, 0, 9):
        ((_, _, maps),) = posterior.maps(["upper"], 0.95, [(index,)])
        assert_close(maps["upper"], expected, plane=index)
    table = run(da.from_array(movie)).profile([(40, 0), (40, 99)], plane=12)
    np.testing.assert_allclose(table["mean"], expected.mean[12, 40], rtol=1e-4)


@pytest.mark.parametrize("format", ["tiff", "zarr"])
def test_the_command_agrees_and_records_the_context(movie, expected, tmp_path, format):
    both = np.stack([movie[::-1], movie], 1)
    tifffile.imwrite(tmp_path / "a.tif", both, imagej=True, metadata={"axes": "TCYX"})
    words = ["denoise", str(tmp_path / "a.tif"), "--maps", "upper", "--format", format, "-o"]
    assert CliRunner().invoke(app, [*words, str(tmp_path / "out")]).exit_code == 0
    (saved,) = read_images(next(tmp_path.glob("out/a_upper*")))
    assert saved.provenance["context"] == "T"
    assert_close(saved.pixels[:, 1], expected)
    other = CliRunner().invoke(app, [*words, str(tmp_path / "out"), "--context", "none"])
    assert "--overwrite" in str(other.exception)
    wrong = CliRunner().invoke(app, [*words, str(tmp_path / "z"), "--context", "z"])
    assert (wrong.exit_code, "axes are TCYX" in wrong.output) == (1, True)


@pytest.fixture(scope="module")
def wide(truth):
    light = np.tile(truth, (1, 4))[:48]
    frames = np.random.default_rng(2).poisson([np.roll(light, t, 1) for t in range(9)])
    return frames, run(frames)


@pytest.mark.parametrize("window_bytes", [2**30, 1])
def test_tiles_leave_no_seam_in_either_order(wide, monkeypatch, tmp_path, window_bytes):
    monkeypatch.setattr("napari_prl.inference.plan.WINDOW_BYTES", window_bytes)
    frames, whole = wide
    path = run(da.from_array(frames), tile=192).save(tmp_path / "a.ome.tif", ["upper"])
    assert_close(tifffile.imread(path), whole, 0.02)


def test_running_out_of_memory_changes_nothing(wide, monkeypatch):
    one_pass = Engine._one_pass

    def cramped(self, windows, joint):
        if sum(window.box.area for window in windows) > 48 * 600:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return one_pass(self, windows, joint)

    monkeypatch.setattr(Engine, "_one_pass", cramped)
    assert_close(run(wide[0]).upper, wide[1], 0.02)


class Counted:
    """A stack that counts the reads of each plane."""

    def __init__(self, pixels):
        self.pixels, self.shape, self.dtype = pixels, pixels.shape, pixels.dtype
        self.reads = collections.Counter()

    def __getitem__(self, key):
        self.reads[key[:-2]] += 1
        return self.pixels[key]


@pytest.mark.parametrize("tile", [None, 16])
def test_a_sweep_reads_each_plane_once_and_adds_a_few_times_for_each(
    rng, monkeypatch, tmp_path, tile
):
    source, additions, plus = Counted(rng.poisson(5, (40, 2, 16, 32))), [], Total.plus
    monkeypatch.setattr(Total, "plus", lambda *totals: additions.append(1) or plus(*totals))
    monkeypatch.setattr("napari_prl.api._EAGER_PIXELS", 0)
    result = run(source, axes="TCYX", tile=tile)
    result.save(tmp_path / "out.ome.tif")
    assert list(source.reads.values()) == [1] * 80
    assert len(additions) <= 4 * result.posterior.plan.tile_count


@given(st.integers(2, 34), st.data())
def test_the_groups_are_the_means_of_their_known_planes(length, data):
    stack = np.random.default_rng(length).normal(9, 1, (length, 6, 7))
    stack[stack > 10.5] = np.nan
    plan = Plan.of(Layout(stack.shape, "TYX"), Engine().network, 1024, "auto")
    windows = Windows(stack, plan, 1)
    for index in data.draw(st.lists(st.integers(0, length - 1), min_size=1, max_size=4)):
        means, counts = windows.get((index,), plan.bounds).neighbours
        for group, mean, count in zip(GROUPS, means, counts, strict=True):
            near = [index + n for n in group if abs(n) <= plan.reach]
            planes = stack[[other for other in near if 0 <= other < length]]
            assert (count.numpy() == np.isfinite(planes).sum(0)).all()
            np.testing.assert_allclose(mean * count, np.nansum(planes, 0), rtol=1e-5)
