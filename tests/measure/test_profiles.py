import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import profile_line

from napari_prl import run
from napari_prl.measure.peaks import peak_shape


@pytest.fixture(scope="module")
def result(truth):
    return run(np.random.default_rng(1).poisson(truth), tile=112)


point = st.tuples(st.floats(10, 180), st.floats(10, 180)).map(lambda p: np.round(p, 2))


@given(point, point, st.sampled_from([1, 2, 5, 15]))
def test_values_agree_with_scikit_image(result, start, end, width):
    assume(np.hypot(*(start - end)) > 1)
    table = result.profile([start, end], width, draws=100)
    for column, image in (("mean", result.mean), ("observed", result.image.pixels.astype(float))):
        np.testing.assert_allclose(
            table[column], profile_line(image, start, end, width, order=1), atol=1e-3
        )
    assert table["distance"].iloc[-1] == pytest.approx(np.hypot(*(start - end)))


def test_a_row_of_pixels_has_the_pixels_own_bounds(result):
    table = result.profile([(40, 0), (40, 191)])
    np.testing.assert_allclose(table["lower"], result.lower[40], atol=1e-4)
    np.testing.assert_allclose(table["upper"], result.upper[40], atol=1e-4)


def test_bands_hold_independent_joint_samples_as_often_as_they_say(noisy):
    result = run(noisy[:24, :96] + 5)
    curves = result.sample(2000)[:, 8:13, 4:92].mean(1)
    inside = {}
    for band in ("pointwise", "simultaneous"):
        table = result.profile([(10, 4), (10, 91)], 5, band=band)
        assert table.attrs["band"] == table["band"][0] == band
        inside[band] = (table["lower"].to_numpy() <= curves) & (curves <= table["upper"].to_numpy())
    assert inside["pointwise"].mean() == pytest.approx(0.95, abs=0.01)
    assert inside["pointwise"].all(1).mean() < 0.6
    assert inside["simultaneous"].all(1).mean() == pytest.approx(0.95, abs=0.025)


def test_a_polyline_is_its_segments(result):
    corners = [(20, 20), (20, 20), (50, 60), (110, 60)]
    table = result.profile(corners)
    assert len(table) == 111
    np.testing.assert_allclose(table["distance"], np.arange(111))
    np.testing.assert_allclose(table["mean"][50:], result.mean[50:111, 60], atol=1e-5)


def test_the_seed_decides(result):
    line = [(20, 20), (90, 130)]
    pd.testing.assert_frame_equal(result.profile(line, 3), result.profile(line, 3))
    assert not result.profile(line, 3, seed=1)["upper"].equals(result.profile(line, 3)["upper"])


def test_nothing_is_extrapolated(result):
    table = result.profile([(50, -10), (50, 20)], band="simultaneous")
    assert table[["observed", "mean", "lower", "upper"]].isna().sum().tolist() == [10] * 4


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        ([(5, 5), (5, 5)], {}, "no length"),
        ([(-50, 0), (-50, 90)], {}, "outside"),
        ([(0, 5, 5), (0, 9, 9)], {}, "plane="),
        ([(5, 5), (9, 9)], {"width": 0}, "whole number"),
        ([(5, 5), (9, 1e9)], {}, "at most"),
        ([(5, 5), (9, 9)], {"band": "both"}, "simultaneous"),
    ],
)
def test_bad_lines_say_why(result, points, options, cause):
    with pytest.raises(ValueError, match=cause):
        result.profile(points, **options)


def test_distance_is_physical_and_a_stack_needs_a_plane(noisy, tmp_path):
    metadata = {"axes": "TYX", "PhysicalSizeY": 2.0, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([noisy, 3 * noisy]), metadata=metadata)
    result, line = run(tmp_path / "a.ome.tif", context=None), [(10, 10), (25, 90)]
    with pytest.raises(ValueError, match=r"plane=\(0,\)"):
        result.profile(line)
    first, second = result.profile(line, plane=0), result.profile(line, plane=1)
    assert (first["distance"].iloc[-1], first.attrs["unit"]) == (pytest.approx(50), "µm")
    np.testing.assert_allclose(second["upper"], 3 * first["upper"], rtol=0.05)


def test_saturated_and_missing_pixels_show_in_the_band(noisy):
    image = noisy.astype(float)
    image[20:30, 20:30], image[25, 60] = 255, np.nan
    table = run(image).profile([(25, 0), (25, 99)], 3, band="simultaneous")
    assert np.isinf(table["upper"][20:30]).all()
    assert np.flatnonzero(table["mean"].isna()).tolist() == [60]
    assert np.isfinite(table["upper"][35:60]).all()


def test_peak_shape_of_a_gaussian():
    x = np.arange(61) * 0.5
    height, position, left, right = peak_shape(x, 3 + 8 * np.exp(-((x[:, None] - 14.2) ** 2) / 8))[
        :, 0
    ]
    assert [height, position, right - left] == pytest.approx([8, 14.2, 2.3548 * 2], rel=0.005)


def test_a_filaments_width_lies_in_its_interval(rng):
    line = np.zeros((96, 96))
    line[:, 48] = 40 * np.sqrt(2 * np.pi) * 2
    result = run(rng.poisson(5 + ndimage.gaussian_filter(line, 2)))
    table = result.peak([(48, 28), (48, 68)], 9, level=0.99)
    for name, value in {"height": 40, "position": 20, "fwhm": 2.3548 * 2}.items():
        assert table["lower"][name] < value < table["upper"][name]
        assert table["upper"][name] - table["lower"][name] < 0.3 * value
    with pytest.raises(ValueError, match="no clear peak"):
        result.peak([(48, 5), (48, 48)], 9)
