import numpy as np
import pandas as pd
import pytest

from napari_prl import run
from napari_prl.measure import regions


@pytest.fixture
def labels():
    labels = np.zeros((48, 48), np.int64)
    labels[2, 2], labels[5:8, 5:8], labels[10:40, 12:44] = 1, 2, 10**12
    labels[44:, :3] = labels[:2, 44:] = 7  # one region in two pieces
    return labels


def test_labels_in_any_order_need_one_pass_for_each_tile(noisy, rng, passes, monkeypatch):
    monkeypatch.setattr("napari_prl.inference.image_posterior.KEPT_BYTES", 400_000)  # one tile
    result, labels = run(noisy, tile=64), np.zeros(noisy.shape, int)
    labels[8::16, 8::16].flat = 1 + rng.permutation(144)
    result.regions(labels, denoised=False)  # which fits the noise
    passes.clear()
    table = result.regions(labels)
    assert len(passes) <= 9
    expected = result.mean[labels > 0][labels[labels > 0].argsort()]
    np.testing.assert_allclose(table["denoised"], expected, rtol=1e-5)


def test_closed_forms_match_brute_force_sampling(noisy, labels):
    result = run(noisy[:48, :48] + 5)
    samples, table = result.sample(3000), result.regions(labels)
    assert table["label"].tolist() == [1, 2, 7, 10**12]
    assert table["area"].tolist() == [1, 9, 20, 960]
    assert (table["denoised_lower"][0], table["denoised_upper"][0]) == pytest.approx(
        (result.lower[2, 2], result.upper[2, 2])
    )
    means = {}
    for row in table.itertuples():
        means[row.label] = drawn = samples[:, labels == row.label].mean(1)
        assert row.denoised == pytest.approx(result.mean[labels == row.label].mean(), rel=1e-5)
        assert row.integrated == pytest.approx(result.image.pixels[labels == row.label].sum())
        assert row.integrated_upper == pytest.approx(row.upper * row.area)
        held = np.mean((row.denoised_lower <= drawn) & (drawn <= row.denoised_upper))
        assert held == pytest.approx(0.95, abs=0.02)


def test_the_probability_of_being_brighter_matches_sampling(rng):
    result = run(rng.poisson(20, (48, 48)))
    labels = np.zeros((48, 48), int)
    labels[10:20, 10:20], labels[10:20, 20:30] = 1, 2  # neighbours, whose errors are correlated
    one, other = (result.sample(2000)[:, labels == n].mean(1) for n in (1, 2))
    found = result.probability_brighter(labels, 1, 2)
    assert found == pytest.approx(np.mean(one > other), abs=0.05)
    assert found + result.probability_brighter(labels, 2, 1) == pytest.approx(1)


def test_blocks_and_tiles_do_not_change_a_large_region(noisy, monkeypatch):
    whole = np.ones(noisy.shape, bool)
    expected = run(noisy).regions(whole)
    regions._between()
    monkeypatch.setattr(regions, "_BLOCK", 50)
    pd.testing.assert_frame_equal(run(noisy, tile=96).regions(whole), expected, rtol=1e-4)


def test_regions_are_followed_along_an_axis(noisy, labels):
    stack = np.array([[noisy[:48, :48] * t * c for c in (1, 10)] for t in (1, 2, 3)])
    result = run(stack, axes="TCYX")
    table = result.regions(labels == 2, along="T", plane=1)
    assert table["index"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(
        table["denoised"], result.mean[:, 1, 5:8, 5:8].mean((1, 2)), rtol=1e-5
    )
    moving = np.zeros(stack.shape, int)
    moving[0, 0, :2, :2] = moving[2, 0, :3, :3] = 4
    assert result.regions(moving, along=0, plane=0)[["index", "area"]].to_numpy().tolist() == [
        [0, 4],
        [2, 9],
    ]


def test_missing_pixels_are_left_out_and_saturated_ones_unbound(noisy, labels):
    image = noisy[:48, :48].astype(float)
    image[2, 2] = image[5, 5] = np.nan
    image[20:25, 20:25] = 255
    table = run(image).regions(labels)
    assert table["area"].tolist() == [0, 8, 20, 960]
    assert table["mean"].isna().tolist() == [True, False, False, False]
    assert np.isinf(table["upper"]).tolist() == [False, False, False, True]


def test_no_labels_and_bad_labels(noisy):
    result = run(noisy)
    assert result.regions(np.zeros(noisy.shape, int)).empty
    with pytest.raises(ValueError, match=r"\(5, 5\).*\(192, 192\)"):
        result.regions(np.ones((5, 5), int))
    with pytest.raises(ValueError, match="fractions"):
        result.regions(result.mean)
