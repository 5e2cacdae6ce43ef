import numpy as np
import pytest
import torch
from scipy import stats

from napari_prl import run
from napari_prl.inference.patch import LOADINGS, SLOPES, Patch
from napari_prl.inference.sampling import draw_samples
from napari_prl.measure.latent_bank import draw_scores
from napari_prl.model.fields import FIELDS, WIDTHS
from napari_prl.model.tiles import Box


def test_many_samples_converge_to_the_closed_forms(noisy):
    result, count = run(noisy[:32, :32] + 5), 4000
    samples, sd = result.sample(count), np.sqrt(result.variance)
    assert abs((samples.mean(0) - result.mean) / sd).max() < 4.5 / np.sqrt(count)
    assert np.mean(samples.var(0) / result.variance) == pytest.approx(1, abs=0.02)
    # An SD is harder to estimate where the tails are heavy.
    standard_error = np.sqrt((stats.kurtosis(samples) + 2) / (4 * count))
    assert (abs(samples.std(0) / sd - 1) / standard_error).max() < 5
    for level in (0.5, 0.95, 0.99):
        tail = (1 - level) / 2
        lower, upper = result.interval(level)
        for beyond in (samples < lower, samples > upper):
            assert abs(beyond.mean(0) - tail).max() < 5 * np.sqrt(tail / count)
            assert beyond.mean() == pytest.approx(tail, rel=0.1)


def test_samples_follow_the_seed_and_not_the_tiling(noisy):
    whole = run(noisy)
    samples = whole.sample(3, seed=1)
    np.testing.assert_array_equal(samples, whole.sample(3, seed=1))
    assert abs(samples - whole.sample(3, seed=2)).mean() > 0.1
    assert (
        abs(samples - run(noisy, tile=80).sample(3, seed=1)) < 0.1 * np.sqrt(whole.variance)
    ).all()


def test_planes_have_independent_samples(noisy):
    result = run(np.stack([noisy, noisy]))
    one, other = (result.sample(1)[0] - result.mean).reshape(2, -1)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.1


@pytest.mark.parametrize("field", [0, 1, 3, 5, 7, 9])
def test_both_samplers_have_the_stated_correlation(field):
    width, length = WIDTHS[field], 200
    loadings = torch.eye(FIELDS)[field]
    channels = torch.zeros(LOADINGS.start + FIELDS, 1, length)
    channels[SLOPES], channels[LOADINGS] = 1, loadings[:, None, None]
    dense = draw_samples(Patch(channels, -np.inf), Box(16, 48, 17, 48 + length), 600, (0,))[:, 0]
    places = np.arange(length)
    sparse = draw_scores(channels[LOADINGS, 0], places, 0 * places, 2000, 0).numpy().T
    lag = max(1, round(1.5 * width))
    expected = np.exp(-(lag**2) / (4 * width**2)) if width else 0
    for z in (dense, sparse):
        assert np.mean(z**2) == pytest.approx(1, abs=0.07)
        assert np.mean(z[:, lag:] * z[:, :-lag]) / np.mean(z**2) == pytest.approx(
            expected, abs=0.03
        )
