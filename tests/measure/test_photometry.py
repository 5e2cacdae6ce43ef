"""Figures from the raw pixels: unbiased, and with intervals that hold a simulated truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from benchmarks.regions import cells, lazily
from benchmarks.troubles import DETECTORS
from napari_prl import run
from napari_prl.measure.estimates import Estimate, Ratio

BACKGROUND = 10**6


def assert_honest(table, truth, columns="mean lower upper"):
    value, lower, upper = table[columns.split()].to_numpy().T
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.95, abs=0.04)
    assert abs(np.mean(value - truth)) < 0.2 * np.std(value - truth)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(("height", "floor"), [(0.5, 0.5), (30, 5)])
def test_cells_of_one_plane_are_unbiased_and_covered(rng, detector, height, floor):
    (detect, gain, offset), (shape, labels) = DETECTORS[detector], cells(rng)
    table = lazily(detect(rng, light := floor + height * shape)).regions(labels, denoised=False)
    assert_honest(table, offset + gain * ndimage.mean(light, labels, table["label"]))


def test_noise_that_is_handed_back_is_not_taken_for_white(rng, monkeypatch):
    monkeypatch.setattr("napari_prl.model.guard.pooled_doubt", lambda odds, *_: odds * 0 + 1)
    result = run(noisy := DETECTORS["correlated"][0](rng, 300 * (1 + cells(rng)[0])))
    np.testing.assert_allclose(result.mean, noisy, rtol=1e-5)
    assert result.photometry.noise(()).correlation.sum() > 2.5


def test_correlated_noise_is_found_on_structure_that_fills_the_field(rng):
    light = 3e4 * np.exp(3 * ndimage.gaussian_filter(rng.normal(size=(192, 192)), 3))
    found = {
        name: run(DETECTORS[name][0](rng, light)).photometry.noise(()).correlation.sum()
        for name in ("photon counter", "correlated")
    }
    assert found["photon counter"] < 1.2
    assert found["correlated"] > 2


@pytest.mark.parametrize("detector", ["photon counter", "camera"])
def test_net_means_dff_and_ratios_of_a_movie(rng, detector):
    (detect, gain, _), (shape, labels) = DETECTORS[detector], cells(rng, 160)
    course = np.where(np.arange(16) < 8, 0, 1.3)
    light = 5 + 2 * np.stack([1 + course, 2 + 0 * course], 1)[..., None, None] * shape
    result, options = lazily(detect(rng, light), "TCYX"), {"along": "T", "background": BACKGROUND}
    table = result.regions(labels, plane=0, baseline=slice(8), denoised=False, **options)
    rise = course[table["index"]]
    assert_honest(table, 2 * gain * (1 + rise) * ndimage.mean(shape, labels, table["label"]))
    assert_honest(table, rise, "dff dff_lower dff_upper")
    assert_honest(result.ratio(labels, 0, 1, **options), (1 + rise) / 2, "ratio lower upper")
    assert result.check().gain == pytest.approx([gain, gain], rel=0.1)


def test_a_spot_too_faint_for_the_posterior_keeps_its_light(rng):
    centres = np.zeros((384, 384))
    centres[8::16, 8::16] = 2 * np.pi
    light, labels = 10 + 3 * ndimage.gaussian_filter(centres, 1), ndimage.label(centres)[0]
    table = lazily(rng.poisson(light)).regions(labels := ndimage.maximum_filter(labels, 3))
    assert_honest(table, ndimage.mean(light, labels, table["label"]))


def test_regions_with_no_photon_still_reach_upward(rng):
    table = run(rng.poisson(0.003, (384, 384))).regions(cells(rng)[1], denoised=False)
    assert np.mean((table["lower"] <= 0.003) & (table["upper"] >= 0.003)) > 0.93
    assert table["lower"].min() >= 0


def test_a_few_photons_get_about_poissons_own_interval():
    count = np.array([0.0, 1, 3, 10, 100])
    found = Estimate.of_photons(count, count, np.ones(5), 0.95)
    np.testing.assert_allclose(found.upper, stats.chi2.ppf(0.975, 2 * count + 2) / 2, rtol=0.07)


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(0.1, 30), st.floats(0.1, 30))
def test_a_ratio_is_unbounded_just_when_its_denominator_may_be_zero(a, b, first, second):
    top, bottom = (
        Estimate(*np.array([[value], [sd**2], [1.96 * sd], [1.96 * sd]]))
        for value, sd in ((a, first), (b, second))
    )
    ratio = Ratio.of(top, bottom, 0.95)
    assert ratio.unbounded[0] == (b <= 1.96 * second) == np.isinf(ratio.upper[0])
    assert ratio.lower[0] <= ratio.value[0] <= ratio.upper[0]


def test_traces_are_in_seconds_and_need_only_a_sample_of_planes(rng, passes, monkeypatch):
    monkeypatch.setattr("napari_prl.api._EAGER_PIXELS", 0)
    movie, labels = rng.poisson(4, (400, 32, 32)), np.ones((32, 32), int)
    table = run(movie, time_step=0.5).regions(labels, along="T", denoised=False)
    np.testing.assert_allclose(table["mean"], movie.mean((1, 2)))
    np.testing.assert_allclose(table["time"], np.arange(400) / 2)
    assert sum(map(len, passes)) <= 24


def test_saturation_that_was_corrected_is_flagged(truth, rng):
    counts = rng.poisson(30 * truth).astype(float)
    counts[40:80, 100:150] = 1500
    labels = np.zeros(truth.shape, int)
    labels[50:60, 110:120], labels[150:160, 10:20] = 1, 2
    table = run(counts * np.linspace(1, 1.1, 192)).regions(labels)
    assert table["saturated"].tolist() == [100, 0]
    assert np.isinf(table[["upper", "denoised_upper"]]).to_numpy().tolist() == [[1, 1], [0, 0]]
    assert table["check"][0] == "saturated"


def test_a_wide_lines_raw_band_holds_the_truth(rng):
    light = np.tile(2 + np.sin(np.arange(600) / 3), (40, 1))
    table = run(rng.poisson(light)).profile([(20, 0), (20, 599)], 15, draws=100)
    assert_honest(table, light[0], "observed observed_lower observed_upper")


def test_two_channels_draws_are_independent(noisy):
    result = run(np.stack([noisy, noisy]), axes="CYX")
    first, second = (result._profile([(9, 9), (9, 40)], 1, c, 2000, 0)[0] for c in (0, 1))
    assert abs(np.corrcoef(first.deviations[5], second.deviations[5])[0, 1]) < 0.1


@pytest.mark.parametrize(("apart", "two"), [(0, False), (6, True)])
def test_a_peak_that_may_be_two_is_marked(rng, apart, two):
    x = np.arange(96) - 48
    ridge = sum(30 * np.exp(-((x - side * apart / 2) ** 2) / 8) for side in (-1, 1))
    table = run(rng.poisson(np.tile(5 + ridge, (96, 1)))).peak([(48, 24), (48, 72)], 9)
    assert table["may_be_two"].tolist() == [two] * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"background": 9}, "regions are 1"),
        ({"baseline": (0, 2)}, "slice"),
        ({"baseline": slice(9, 12)}, "there are 3 planes"),
        ({"along": None, "plane": 0, "baseline": [0]}, 'along="T"'),
    ],
)
def test_bad_choices_say_why(rng, options, cause):
    result = run(rng.poisson(9, (3, 24, 24)), axes="TYX")
    with pytest.raises(ValueError, match=cause):
        result.regions(np.ones((24, 24), int), **{"along": "T"} | options)
