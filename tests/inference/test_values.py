import numpy as np
import pytest
import torch
from scipy import ndimage

from napari_prl import run
from napari_prl.inference.pixels.hot_pixels import without_hot_pixels
from napari_prl.model.library import default_model
from napari_prl.simulate.specimens import specimen


def maps(result):
    return np.stack(list(result.maps().values()))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_denoises_and_covers_the_truth(rng):
    """Errors come in patches, so coverage takes many specimens to judge."""
    truth = np.array([1 + 20 * specimen(np.random.default_rng([4, i]), 128) for i in range(24)])
    result = run(noisy := rng.poisson(truth))
    assert rms(result.mean - truth) < 0.45 * rms(noisy - truth)
    assert 0.93 < np.mean((result.lower <= truth) & (truth <= result.upper)) < 0.99


def test_every_dtype_and_layout_gives_one_result(rng):
    counts = rng.poisson(0.2, (64, 80))
    expected = maps(run(counts.astype("u1")))
    frozen = counts.astype("u2")
    frozen.flags.writeable = False
    strided = np.repeat(counts, 2, 1)[:, ::2]
    backwards = counts[::-1].copy()[::-1]
    forms = [counts.astype(kind) for kind in ("u2", "i4", ">u2", "f8", "f2")]
    for form in [*forms, frozen, strided, backwards, np.asfortranarray(counts), counts.tolist()]:
        found = maps(run(form))
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(form, counts)


def test_only_float32_reaches_the_network(noisy):
    seen = []
    hook = default_model().network.register_forward_pre_hook(lambda _, a: seen.append(a[0].dtype))
    run(noisy.astype(float))
    hook.remove()
    assert list(map(str, seen)) == ["torch.float32"]


@pytest.mark.parametrize(
    ("gain", "offset"), [(2, 100), (2 / 65535, 100 / 65535), (1e12, -1e12), (1e-15, 0)]
)
def test_the_result_moves_with_gain_and_offset(rng, gain, offset):
    counts = rng.poisson(3, (64, 64))
    plain, moved = run(counts), run(gain * counts + offset)
    for name in ("mean", "lower", "upper"):
        np.testing.assert_allclose(
            (getattr(moved, name) - offset) / gain, getattr(plain, name), atol=1e-3
        )
    np.testing.assert_allclose(moved.variance / gain**2, plain.variance, rtol=1e-3)


@pytest.mark.parametrize("photons", [0.2, 2, 20, 200])
def test_flat_fields_keep_their_total(rng, photons):
    counts = rng.poisson(photons, (256, 256))
    assert run(counts).mean.sum() == pytest.approx(counts.sum(), rel=0.005)


@pytest.mark.parametrize("photons", [0.0005, 0.003, 0.02])
def test_a_few_photons_in_a_large_plane_keep_their_total(rng, photons):
    counts = rng.poisson(photons, (384, 384))
    assert run(counts).mean.sum() == pytest.approx(counts.sum(), rel=0.1)


@pytest.mark.parametrize("photons", [0.02, 0.2])
def test_sparse_counts_keep_their_uncertainty_and_no_negative_bound(rng, photons):
    result = run(rng.poisson(photons, (128, 128)))
    assert result.lower.min() >= 0
    assert result.variance.min() > 0
    assert np.mean((result.lower <= photons) & (photons <= result.upper)) > 0.85


def test_a_dark_background_is_not_taken_for_padding(rng):
    spots = np.zeros((128, 128))
    spots[40, 40] = spots[90, 70] = 3e4
    truth = 0.01 + ndimage.gaussian_filter(spots, 2)
    assert run(rng.poisson(truth)).variance.min() > 0


def test_each_plane_equals_its_own_run(rng, truth):
    stack = rng.poisson([truth[:64, :64] * level / 20 for level in (500, 50, 5, 0.5, 0.1)])
    together = run(stack)
    for index, plane in enumerate(stack):
        alone = run(plane)
        assert abs(together.mean[index] - alone.mean).max() < 0.01 * np.sqrt(alone.variance).mean()
        np.testing.assert_allclose(together.variance[index], alone.variance, rtol=0.01)


def test_bare_background_beside_cells_shows_no_structure(rng, truth):
    result = run(rng.poisson(np.hstack([truth, np.ones_like(truth)])))
    bare = result.lower[:, 220:]
    assert np.mean(bare > 1) < 0.05
    assert bare.std() < 0.1


@pytest.mark.parametrize("photons", [300, 30_000, 100_000])
def test_bright_beads_are_not_harmed(rng, photons):
    beads = np.zeros((256, 256))
    beads[tuple(rng.integers(8, 248, (2, 40)))] = photons * 2 * np.pi * 1.5**2
    truth = 5 + ndimage.gaussian_filter(beads, 1.5)
    counts = rng.poisson(truth)
    mean = run(counts).mean
    for where in (truth > 10, truth <= 10):
        assert rms((mean - truth)[where]) <= rms((counts - truth)[where])


def test_a_slow_ramp_has_no_steps(rng):
    truth = np.tile(np.linspace(20_000, 20_400, 400), (96, 1))
    mean = run(truth + rng.normal(0, 3, truth.shape), tile=128).mean
    assert abs(np.diff((mean - truth).mean(0))).max() < 1


@pytest.mark.parametrize("heat", [60, 255, 4000, 65535])
def test_hot_pixels_leave_no_checkerboard(rng, heat):
    counts = rng.poisson(5, (128, 128))
    hot = np.zeros(counts.shape, bool)
    hot[tuple(rng.integers(10, 118, (2, 5)))] = True
    mean = run(np.where(hot, heat, counts)).mean
    around = ndimage.binary_dilation(hot, iterations=12) & ~ndimage.binary_dilation(
        hot, iterations=3
    )
    assert rms(mean[around] - 5) < 0.5 * rms(counts[around] - 5)
    phases = [mean[i::2, j::2][around[i::2, j::2]].mean() for i in (0, 1) for j in (0, 1)]
    assert np.ptp(phases) < 0.3


def test_sharp_beads_and_single_photons_are_not_taken_for_hot_pixels(rng):
    points = np.zeros((256, 256))
    points[8::40, 8::40] = 1e5
    photons = rng.poisson(0.02, points.shape)
    planes = [
        rng.poisson(5 + ndimage.gaussian_filter(points, 0.35)),
        rng.poisson(0.001, points.shape),
        photons,
        photons * 200 + rng.normal(0, 1, points.shape),
    ]
    planes = torch.tensor(np.array(planes), dtype=torch.float32)
    *counted, amplified = (without_hot_pixels(planes) != planes).sum((1, 2)).tolist()
    assert counted == [0, 0, 0]
    assert amplified < 0.01 * photons.sum()


@pytest.mark.parametrize("value", [0, 7.5, 255])
def test_a_constant_stays(value):
    result = run(np.full((40, 50), value))
    np.testing.assert_array_equal(
        maps(result), np.broadcast_to([[[value]], [[0]], [[value]], [[value]]], (4, 40, 50))
    )


@pytest.mark.parametrize("border", ["thin", "wedge", "gap"])
def test_padding_stays_blank_and_does_not_bleed(rng, truth, border):
    y, x = np.indices(truth.shape)
    blank = {"thin": (y < 2) | (x > 188), "wedge": y + x < 90, "gap": abs(x - 90) < 8}[border]
    bright = truth + 100
    counts = rng.poisson(bright)
    result = run(np.where(blank, 0, counts))
    inner = (
        ndimage.binary_erosion(blank, iterations=4, border_value=1) if border == "wedge" else blank
    )
    assert np.isfinite(maps(result)).all()
    assert not maps(result)[:, inner].any()
    rim = ndimage.binary_dilation(blank, iterations=3) & ~blank
    assert rms((result.mean - bright)[rim]) < 0.7 * rms((counts - bright)[rim])


@pytest.mark.parametrize("form", ["nan", "inf", "masked"])
def test_missing_pixels_come_back_nan_and_harm_no_others(noisy, truth, rng, form):
    missing = rng.random(noisy.shape) < 0.005
    missing[50:80, 60:100] = True
    image = (
        np.ma.array(noisy, mask=missing)
        if form == "masked"
        else np.where(missing, float(form), noisy)
    )
    result = run(image)
    assert (np.isnan(maps(result)) == missing).all()
    assert rms((result.mean - truth)[~missing]) < 1.05 * rms((run(noisy).mean - truth)[~missing])


def test_a_plane_of_nan_is_nan():
    assert np.isnan(maps(run(np.full((20, 20), np.nan)))).all()


@pytest.mark.parametrize(("top", "scale"), [(255, 1), (4095, 1), (255, 1 / 255), (3000, 1)])
def test_saturated_pixels_have_no_upper_bound(truth, rng, top, scale):
    counts = np.minimum(rng.poisson(truth * top / 12), top)
    result = run(counts * scale)
    assert (counts == top).sum() > 50
    assert np.isinf(result.upper[counts == top]).all()
    assert np.isinf(result.variance[counts == top]).all()
    assert np.isfinite(result.upper[counts < 0.7 * top]).all()
    assert np.isfinite([result.mean, result.lower]).all()


def test_one_brightest_pixel_of_255_is_saturated_only_in_8_bits(noisy):
    counts = noisy + (255 - noisy.max())
    assert np.count_nonzero(counts == 255) == 1
    assert np.isfinite(run(counts).upper).all()
    assert np.isinf(run(counts.astype("u1")).upper[counts == 255]).all()


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((0, 8)), {}, "empty"),
        (np.zeros(8), {}, "1-D"),
        (np.zeros((8, 8), complex), {}, "complex"),
        (np.zeros((8, 8), bool), {}, "boolean"),
        (np.zeros((8, 8), object), {}, "object"),
        (np.zeros((8, 8)), {"level": 95}, "0.95 for 95%"),
        (np.zeros((8, 8)), {"level": float("nan")}, "between 0 and 1"),
        (np.zeros((8, 8)), {"axes": "TYX"}, "2 letters"),
        (np.zeros((8, 8)), {"tile": 0}, "at least 16"),
        (np.zeros((8, 8)), {"device": "gpu"}, "'cuda'"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        run(image, **options)


def test_cuda_on_a_cpu_build_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    with pytest.raises(ValueError, match="CPU-only.*pytorch.org"):
        run(np.zeros((8, 8)), device="cuda")


def test_changing_the_input_later_changes_no_result(noisy):
    result, level = run(noisy), noisy.mean()
    noisy[:] = 0
    assert result.regions(np.ones(noisy.shape, int))["mean"][0] == pytest.approx(level)


def test_a_tiny_spot_is_no_hot_pixel(rng):
    rows, columns = np.indices((64, 64)) - 32
    spot = 3000 * np.exp(-(rows**2 + columns**2) / (2 * 0.3**2))
    hot = 3000.0 * (spot == 3000)
    planes = torch.tensor(rng.poisson([5 + spot, 5 + hot])).float()
    kept, removed = without_hot_pixels(planes)[:, 32, 32]
    assert kept > 2700
    assert removed < 20


def test_a_tiny_spot_beside_another_is_no_hot_pixel(rng):
    light = np.full((64, 64), 5.0)
    light[31:34, 31:34] += np.outer(*[[2.2, 50, 2.2]] * 2)
    light[36:38, 35:37] += 600
    plane = torch.tensor(rng.poisson(light[None])).float()
    assert without_hot_pixels(plane)[0, 32, 32] > 2000


@pytest.mark.parametrize("place", [(0, 0), (0, 32)])
def test_a_tiny_spot_at_the_edge_is_no_hot_pixel(rng, place):
    squared = np.square(np.indices((64, 64)) - np.reshape(place, (2, 1, 1))).sum(0)
    spot, noise = 30_000 * 0.03**squared, rng.normal(0, 620, squared.shape) * (squared > 2)
    planes = torch.tensor(noise + np.stack([spot, spot * (squared == 0)])).float()
    kept, removed = without_hot_pixels(planes)[:, *place]
    assert kept > 25_000
    assert removed < 2000
