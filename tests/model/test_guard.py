import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_prl
from benchmarks import search, troubles
from napari_prl.learn.scores import coverage
from napari_prl.model.cells import survey
from napari_prl.model.guard import pooled_doubt
from napari_prl.model.guarded import with_guard, without_guard

pytestmark = pytest.mark.filterwarnings("ignore::napari_prl.CheckWarning")


def gain_db(noisy, truth, result):
    return 10 * np.log10(np.nanmean((noisy - truth) ** 2) / np.nanmean((result.mean - truth) ** 2))


def unguarded():
    return napari_prl.Model(without_guard(napari_prl.load_model().network), "unguarded")


def speckle(rng, shape, sd):
    fields = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), sd, axes=(-2, -1))
    return np.mean(fields**2, 0) / fields.var()


@pytest.mark.parametrize(("sd", "photons"), [(0.7, 10), (0.7, 10_000), (1.0, 1000)])
def test_speckle_is_not_harmed_up_to_the_edge_of_an_odd_plane(rng, sd, photons):
    truth = photons * speckle(rng, (139, 157), sd)
    result = napari_prl.run(noisy := rng.poisson(truth))
    assert gain_db(noisy, truth, result) > -0.3
    assert coverage(truth, result.lower, result.upper) > 0.9


def test_speckle_that_changes_in_every_frame_is_not_harmed(rng):
    truth = 1000 * speckle(rng, (5, 128, 128), 0.7)
    noisy = rng.poisson(truth)
    assert gain_db(noisy, truth, napari_prl.run(noisy, axes="TYX")) > -0.3


@pytest.mark.parametrize("case", [(2, 12), (3, 619), (4, 2633), (4, 2870)])
def test_no_island_of_bright_texture_is_erased(case):
    _, noisy, truth = search.drawn(np.random.default_rng(case))
    assert gain_db(noisy, truth, napari_prl.run(noisy)) > -0.3


def test_good_odds_count_only_among_good_ones_and_where_something_was_removed():
    usable, island = torch.ones(1, 1, 24, 24), torch.zeros(1, 1, 24, 24, dtype=torch.bool)
    island[..., 9:15, 9:15] = True
    removed, left = 0 * usable, -8 * usable
    assert pooled_doubt(torch.where(island, 9.0, 0.0), removed, usable).eq(1).all()
    assert not pooled_doubt(torch.where(island, 0.0, 9.0), removed, usable).any()
    alone = pooled_doubt(torch.where(island, 0.0, 9.0), removed.where(island, left), usable)
    assert alone[island].eq(1).all()
    assert not pooled_doubt(0 * usable, left, usable).any()


def test_tiles_hand_back_what_the_whole_plane_does(rng, truth):
    wide = np.tile(truth[:96], 4)
    wide[:, 300:440] = 300 * speckle(rng, (96, 140), 0.6)
    noisy = rng.poisson(wide)
    whole, tiled = (napari_prl.run(noisy, tile=tile) for tile in (1024, 128))
    assert np.mean(whole.mean == noisy) > 0.1
    assert np.quantile(abs(tiled.mean - whole.mean) / np.sqrt(whole.variance), 0.999) < 0.3


def test_a_network_that_overshoots_is_overruled(noisy, truth):
    gains = []
    for model in (unguarded(), napari_prl.load_model()):
        model.network.residual.register_forward_hook(lambda _, __, residual: 4 * residual)
        gains.append(gain_db(noisy, truth, napari_prl.run(noisy, model)))
    assert gains[0] < -2
    assert gains[1] > -0.3


@pytest.mark.parametrize("detector", ["photon counter", "camera", "EMCCD", "photomultiplier"])
@pytest.mark.parametrize("share", [0.03, 0.3, 3])
def test_plain_noise_is_removed_as_it_is_with_no_guard(rng, truth, detector, share):
    detect, gain, offset = troubles.DETECTORS[detector]
    noisy, truth = detect(rng, share * truth), offset + gain * share * truth
    bare, guarded = (napari_prl.run(noisy, model) for model in (unguarded(), "default"))
    assert gain_db(noisy, truth, guarded) > gain_db(noisy, truth, bare) - 0.25
    assert np.mean(guarded.upper - guarded.lower) < 1.2 * np.mean(bare.upper - bare.lower)


def test_no_interval_is_narrowed(rng):
    noisy = rng.poisson(30 * speckle(rng, (96, 96), 0.7))
    bare, guarded = (napari_prl.run(noisy, model) for model in (unguarded(), "default"))
    assert (guarded.variance > 0.999 * bare.variance).all()


def test_a_width_survives_taking_the_guard_off_and_is_not_applied_twice(noisy):
    model = napari_prl.load_model()
    model.network.widen(2)
    bare = without_guard(model.network)
    np.testing.assert_allclose(
        napari_prl.run(noisy, napari_prl.Model(bare, "bare")).variance,
        4 * napari_prl.run(noisy, unguarded()).variance,
        rtol=1e-3,
    )
    assert with_guard(bare, like=model.network).guard.width == 1


def test_the_floor_is_the_sd_of_white_noise_on_any_slope(rng):
    plane = torch.tensor(3 * rng.normal(size=(96, 96)) + 40 * np.arange(96)).float()[None, None]
    plane[..., :16, :16] = 7
    found = survey(plane, torch.ones_like(plane), torch.full((1, 1, 1, 1), 50.0))
    assert found.floor.median() == pytest.approx(3, rel=0.05)
    assert not found.usable[..., :2, :2].any()
    assert found.usable.sum() == 12 * 12 - 4
