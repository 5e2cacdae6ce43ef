import dask
import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

from napari_prl import run
from napari_prl.inference.engine import Engine
from napari_prl.model.tiles import Box, split


def assert_same(result, expected, share=0.02):
    sd = np.sqrt(expected.variance)
    for name in ("mean", "lower", "upper"):
        assert (
            np.nanmax(abs(np.asarray(getattr(result, name)) - getattr(expected, name)) / sd)
            <= share
        )
    np.testing.assert_allclose(np.sqrt(result.variance), sd, rtol=share)


@pytest.fixture
def large(truth, rng):
    return rng.poisson(np.tile(truth, (2, 3))[:, :500])


@pytest.mark.parametrize(
    "shape", [(67, 43), (5, 5), (1, 64), (1, 1), (1, 1, 64, 64), (2, 20, 30, 3)]
)
def test_the_shape_comes_back(rng, shape):
    result = run(rng.poisson(5, shape))
    for values in [*result.maps().values(), *result.interval(0.5), result.sample(2)[1]]:
        assert values.shape == shape
        assert np.isfinite(values).all()


@pytest.mark.parametrize("shape", [(200, 6, 6), (100, 1, 64)])
@pytest.mark.parametrize("context", [None, 0])
def test_tiny_images_have_honest_intervals(rng, shape, context):
    result = run(rng.poisson(20, shape), context=context)
    assert np.mean((result.lower <= 20) & (result.upper >= 20)) > 0.9


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(16, 1500))
def test_tiles_cover_the_plane_once(height, width, side):
    tiles = split(Box(0, 0, height, width), side, 16)
    covered = np.zeros((height, width), np.uint8)
    for tile in tiles:
        covered[tile.slices] += 1
        assert tile.top % 16 == tile.left % 16 == 0
        assert max(tile.shape) <= side
    assert (covered == 1).all()


@pytest.mark.parametrize("tile", [100, 256, 5000])
def test_tiles_match_one_pass(large, tile):
    assert_same(run(large, tile=tile), run(large))


def test_out_of_memory_falls_back_to_smaller_tiles(large, monkeypatch):
    expected, one_pass = run(large), Engine._one_pass

    def cramped(self, windows, joint):
        if sum(window.box.area for window in windows) > 330**2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return one_pass(self, windows, joint)

    monkeypatch.setattr(Engine, "_one_pass", cramped)
    assert_same(run(large), expected)


def test_no_memory_at_all_is_a_clear_error(noisy, monkeypatch):
    def full(*_):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr(Engine, "_one_pass", full)
    with pytest.raises(MemoryError, match="another device"):
        run(noisy)


def test_colour_and_named_axes_go_channel_by_channel(rng):
    planes = rng.poisson([[[2]], [[20]], [[200]]], (3, 40, 56))
    expected = run(planes).mean
    forms = [
        (np.moveaxis(planes, 0, -1), None, (2, 0, 1)),
        (np.moveaxis(planes, 0, 1), "ycx", (1, 0, 2)),
        (planes.T, "XYC", (2, 1, 0)),
        (xr.DataArray(np.moveaxis(planes, 0, 1), dims=("y", "channel", "x")), None, (1, 0, 2)),
        (zarr.array(planes), None, (0, 1, 2)),
    ]
    for image, axes, back in forms:
        np.testing.assert_allclose(run(image, axes=axes).mean.transpose(back), expected, rtol=1e-5)


def test_progress_counts_every_tile(large):
    seen = []
    run(np.stack([large[:200, :200]] * 2), tile=112, progress=lambda *state: seen.append(state))
    assert seen == [(done, 8) for done in range(1, 9)]


def test_a_result_too_large_for_memory_is_refused_at_once():
    result = run(zarr.zeros((100_000, 4096, 4096), chunks=(1, 512, 512), dtype="u2"))
    with pytest.raises(MemoryError, match="result.save"):
        result.maps()


@pytest.mark.parametrize("chunks", [(1, -1, -1), (2, 37, 111), -1])
def test_dask_gives_the_same_lazily_whatever_the_chunks(large, passes, chunks):
    stack = np.ma.masked_equal([large[:200, :300], large[100:300, :300]], 17)
    lazy = run(da.from_array(stack, chunks, asarray=False), tile=160)
    assert all(isinstance(values, da.Array) for values in lazy.maps().values())
    assert not passes
    (found,) = dask.compute(lazy.maps())
    assert len(passes) == lazy.posterior.plan.tile_count == 8
    for name, values in run(stack, tile=160).maps().items():
        np.testing.assert_array_equal(found[name], values)


def test_lazy_samples_and_intervals_match_in_any_axis_order(rng):
    image = rng.poisson(5, (70, 2, 50))
    lazy, eager = (
        run(da.from_array(image, 20), axes="XCY", tile=32),
        run(image, axes="XCY", tile=32),
    )
    np.testing.assert_array_equal(lazy.sample(3, seed=4), eager.sample(3, seed=4))
    np.testing.assert_array_equal(lazy.interval(0.5)[1], eager.interval(0.5)[1])


def test_only_the_wanted_plane_of_a_lazy_stack_and_its_context_are_read(lazy_stack, passes):
    stack, spy = lazy_stack((116, 300, 12900))
    result = run(stack, tile=256)
    assert not spy.read
    assert result.mean[57, :10, :10].compute().mean() == pytest.approx(5, abs=1)
    assert spy.read == set(range(42, 73))
    assert len(passes) == 1
