"""Real stacks are untidy. Context must never leave a plane worse than it would be alone."""

import numpy as np
import pytest
from scipy import ndimage

from napari_prl import run
from napari_prl.simulate.specimens import specimen

SIDE, PLANES, MIDDLE = 96, 9, 4


def scene(number):
    return 1 + 20 * specimen(np.random.default_rng([4, number]), SIDE, psf=1.3, haze=0.3)


def still(planes=PLANES):
    return np.stack([scene(1)] * planes).astype(float)


def counted(rng, truth):
    return rng.poisson(truth).astype(float), truth


def tidy(rng):
    return counted(rng, still())


def two_planes(rng):
    return counted(rng, still(2))


def blank_planes(rng):
    noisy, truth = tidy(rng)
    noisy[3], noisy[5], noisy[6] = 0, np.nan, 255
    truth[[3, 5, 6]] = np.nan
    return noisy, truth


def only_blank_neighbours(rng):
    noisy, truth = tidy(rng)
    others = np.arange(PLANES) != MIDDLE
    noisy[others], truth[others] = 0, np.nan
    return noisy, truth


def dropped_frames(rng):
    times = [0, 1, 2, 6, 7, 8, 15, 16, 17]
    return counted(rng, np.stack([ndimage.shift(scene(1), 0.4 * t, mode="reflect") for t in times]))


def duplicated_frames(rng):
    return tuple(part[[0, 0, 1, 1, 1, 2, 3, 2, 3]] for part in tidy(rng))


def one_frame_many_times(rng):
    return tuple(part[[0] * PLANES] for part in tidy(rng))


def bleaching(rng):
    return counted(rng, still() * 0.8 ** np.arange(PLANES)[:, None, None])


def a_change_of_exposure(rng):
    return counted(rng, still() * np.repeat([1, 1.3, 10], 3)[:, None, None])


def a_stage_jump(rng):
    truth = still()
    truth[MIDDLE:] = np.roll(truth[MIDDLE:], (7, 23), (1, 2))
    return counted(rng, truth)


def moving_borders(rng):
    noisy, truth = counted(rng, still() + 20)
    for index, (top, left) in enumerate(rng.integers(0, 12, (PLANES, 2))):
        for part, value in ((noisy, 0), (truth, np.nan)):
            part[index, :top], part[index, :, :left] = value, value
    return noisy, truth


def hot_pixels_in_every_frame(rng):
    noisy, truth = tidy(rng)
    noisy[:, [20, 50, 70, 80], [30, 75, 15, 60]] += [15, 60, 500, 60_000]
    return noisy, truth


def saturation(rng):
    noisy, truth = counted(rng, 20 * still())
    return noisy.clip(max=255), np.where(truth < 255, truth, np.nan)


def unrelated_images(rng):
    return counted(rng, np.stack([scene(number) for number in range(PLANES)]))


def a_plane_of_huge_values(rng):
    noisy, truth = tidy(rng)
    noisy[MIDDLE] *= 1e25
    truth[MIDDLE] = np.nan
    return noisy, truth


UNTIDY = [
    *(tidy, two_planes, blank_planes, only_blank_neighbours, dropped_frames, duplicated_frames),
    *(one_frame_many_times, bleaching, a_change_of_exposure, a_stage_jump, moving_borders),
    *(hot_pixels_in_every_frame, saturation, unrelated_images, a_plane_of_huge_values),
]


def gains(noisy, truth):
    """Each scored plane's gain in dB over the plane alone, and the coverage with context."""
    scored = np.isfinite(truth).any((1, 2))
    result, alone = (run(noisy, axes="TYX", context=context) for context in ("T", None))
    assert np.isfinite(result.mean[np.isfinite(truth)]).all()
    with_context, without = (
        np.nanmean((one.mean - truth)[scored] ** 2, (1, 2)) for one in (result, alone)
    )
    inside = (result.lower <= truth) & (truth <= result.upper)
    return 10 * np.log10(without / with_context), inside[np.isfinite(truth)].mean()


@pytest.mark.parametrize("stack", UNTIDY, ids=lambda stack: stack.__name__)
def test_no_plane_is_worse_than_alone(rng, stack):
    gain, coverage = gains(*stack(rng))
    # Where context has nothing to give, planes this small scatter by 0.2 dB either way.
    assert gain.min() > (-0.3 if stack is unrelated_images else -0.05)
    assert gain.mean() > -0.05
    assert coverage > 0.9


def test_the_first_and_last_planes_gain_too(rng):
    gain, _ = gains(*tidy(rng))
    assert min(gain[0], gain[-1]) > 3


def test_a_flash_stays_in_its_own_frame(rng):
    rows, columns = np.indices((192, 192)) % 24 - 12
    spots = 15 * np.exp(-(rows**2 + columns**2) / (2 * 1.5**2))
    truth = np.full((15, 192, 192), 3.0)
    truth[7] += spots
    light = (run(rng.poisson(truth)).mean - 3)[:, spots > 1].sum(1) / spots[spots > 1].sum()
    assert light[7] > 0.9
    assert abs(light[[6, 8]]).max() < 0.04
