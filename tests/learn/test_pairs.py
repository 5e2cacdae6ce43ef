import numpy as np
import psutil
import pytest
import tifffile
from scipy import ndimage

import napari_prl
from napari_prl.learn.examples import Example
from napari_prl.learn.file_pairs import match_folders
from napari_prl.learn.pairs import find_pairs
from napari_prl.learn.planes import aligned_planes
from napari_prl.simulate.specimens import specimen


def aligned(noisy, clean=None):
    return [pair for _, pair in aligned_planes(find_pairs(noisy, clean), [])]


@pytest.mark.parametrize("shift", [(0, 0), (2, -1), (-1.4, 0.5)])
def test_gain_offset_and_drift_are_found(noisy, truth, rng, shift):
    elsewhere = ndimage.shift(truth, np.negative(shift), order=5, mode="nearest")
    (pair,) = aligned(2 * noisy + 100, 0.6 * rng.poisson(8 * elsewhere) + 30)
    assert pair.fit.shift == pytest.approx(shift, abs=0.15)
    assert pair.fit.gain == pytest.approx(2 / 4.8, rel=0.02)
    assert pair.fit.offset == pytest.approx(100 - 30 * 2 / 4.8, abs=0.6)


def test_a_reference_that_includes_the_frame_is_recognised(truth, rng):
    frames = rng.poisson(truth, (8, *truth.shape))
    for first, shared in ((0, True), (1, False)):
        assert Example.of(*aligned(frames[0], frames[first:].mean(0))).fit.shared_frames == shared


def test_wrong_pairs_are_refused_with_the_cause(noisy, truth):
    other = specimen(np.random.default_rng([4, 1]), 192)
    for pair, cause in [
        ((truth, noisy), "swapped"),
        ((noisy, noisy), "identical"),
        ((noisy, 3.0 * noisy + 7), "identical"),
        ((noisy, other), "unrelated"),
        ((noisy, 0 * truth), "blank"),
        (
            ([noisy, noisy], [truth, truth[:, :190]]),
            r"clean\[1\] is 192 x 190 but noisy\[1\] is 192 x 192",
        ),
        (([noisy, noisy], [truth]), "2 noisy and 1 clean"),
        ((noisy[:20], truth[:20]), "at least 64"),
        ((noisy, None), "single frame"),
    ]:
        with pytest.raises(ValueError, match=cause):
            aligned(*pair)


@pytest.mark.parametrize("count", [2, 5])
def test_repeated_frames_are_paired_with_the_mean_of_the_others(truth, rng, count):
    frames = [rng.poisson(np.roll(truth, t // 2 + (t == 1), 1) * 0.95**t) for t in range(count)]
    pairs = aligned(np.stack(frames))
    assert len(pairs) == count
    assert not any(Example.of(pair).fit.shared_frames for pair in pairs)
    assert len(aligned(frames)) == count


def test_one_clean_image_serves_many_frames_and_they_count_as_one_specimen(truth, rng):
    pairs = find_pairs(rng.poisson(truth, (2, *truth.shape)), truth)
    assert [specimen for specimen, _ in aligned_planes(pairs, [])] == [0, 0]


def test_padding_in_a_reference_does_not_bend_the_gain(noisy, truth, rng):
    clean = rng.poisson(8 * truth) / 8 + 100
    clean[:20, :20] = 0
    assert aligned(noisy + 100, clean)[0].fit.gain == pytest.approx(1, abs=0.03)


def test_a_stacks_empty_planes_are_left_out_and_named(truth, rng):
    light = np.stack([np.ones_like(truth), truth, truth.T, 0 * truth, 0 * truth])
    report = napari_prl.evaluate(rng.poisson(light), rng.poisson(20 * light))
    assert len(report.pairs) == 2
    assert [name[-3:] for name in report.left_out] == ["[0]", "[3]", "[4]"]
    assert "[4]: left out" in str(report)
    with pytest.raises(ValueError, match="unrelated|blank"):
        aligned(rng.poisson(light), rng.poisson(20 * light[:, ::-1, ::-1]))


def test_planes_of_one_stack_are_held_out_together_if_there_are_other_stacks(truth, rng):
    light = np.stack([truth, truth.T])
    pairs = find_pairs([rng.poisson(light)] * 2, [light] * 2)
    assert [specimen for specimen, _ in aligned_planes(pairs, [])] == [0, 0, 1, 1]


def test_a_z_stack_is_not_taken_for_repeated_frames(tmp_path, truth, rng):
    stack, path = rng.poisson(truth, (2, *truth.shape)).astype("u2"), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX", "unit": "um"})
    assert len(aligned(path)) == 2
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 0.3}
    tifffile.imwrite(path, stack, imagej=True, metadata=metadata)
    with pytest.raises(ValueError, match="Z-stack with a step of 0.3"):
        find_pairs(path)
    assert find_pairs(path, axes="TYX").sources


def test_files_are_not_left_open(tmp_path, noisy, truth):
    tifffile.imwrite(tmp_path / "a.tif", noisy)
    tifffile.imwrite(tmp_path / "b.tif", truth)
    pairs, result = (
        find_pairs(tmp_path / "a.tif", tmp_path / "b.tif"),
        napari_prl.run(tmp_path / "b.tif"),
    )
    assert len(list(aligned_planes(pairs, []))) == 1
    assert not [f for f in psutil.Process().open_files() if tmp_path.name in f.path]
    assert result.interval(0.5)[0].shape == truth.shape


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_folders_are_matched_by_name(tmp_path):
    touch(
        tmp_path / "low",
        "a_noisy.tif",
        "b.tif",
        "cell 01.png",
        "cell 10.png",
        "lonely.tif",
        "._b.tif",
        "notes.txt",
    )
    touch(tmp_path / "low" / "high", "a_gt.tif", "b.TIF", "cell_1_avg.tif", "cell_10_avg.tif")
    matching = match_folders(tmp_path / "low", tmp_path / "low" / "high")
    assert [(noisy.name, clean.name) for noisy, clean in matching.pairs] == [
        ("a_noisy.tif", "a_gt.tif"),
        ("b.tif", "b.TIF"),
        ("cell 01.png", "cell_1_avg.tif"),
        ("cell 10.png", "cell_10_avg.tif"),
    ]
    assert [path.name for path in matching.unmatched] == ["lonely.tif"]


def test_an_ambiguous_match_is_refused(tmp_path):
    touch(tmp_path, "low/a_raw.tif", "high/a_gt.tif", "high/a_avg.tif")
    with pytest.raises(ValueError, match="Cannot tell.*a_avg.tif"):
        match_folders(tmp_path / "low", tmp_path / "high")


def test_a_folder_of_single_frames_is_one_series_of_repeats(tmp_path, truth, rng):
    for index in range(2):
        tifffile.imwrite(tmp_path / f"frame{index}.tif", rng.poisson(truth).astype("u2"))
    napari_prl.run(tmp_path / "frame0.tif").save(tmp_path / "earlier.ome.tif")
    assert len(aligned(tmp_path)) == 2
