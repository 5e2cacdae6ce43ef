import json

import dask.array as da
import numpy as np
import ome_types
import PIL.Image
import pytest
import tifffile
import zarr
from numcodecs import Blosc

import napari_prl
from napari_prl import read_images, run
from napari_prl.io import write_tiff
from napari_prl.io.image import Image
from napari_prl.results.targets import Target

STEPS = {"T": 2.5, "Y": 0.2, "X": 0.1}
NAMES = ('<b>"µ" & x</b>', "=1+1")


@pytest.fixture
def result(rng):
    pixels = rng.poisson(20, (2, 3, 40, 56))
    return run(Image(pixels, "CTYX", steps=STEPS, channel_names=NAMES), level=0.9, tile=32)


def test_ome_tiff_is_valid_to_independent_readers(result, tmp_path):
    """Pillow (libtiff) decodes the pages, and ome-types checks the XML against OME's schema."""
    with PIL.Image.open(result.save(tmp_path / "out.ome.tif")) as file:
        ome = ome_types.from_xml(file.tag_v2[270].encode("latin-1"), validate=True)
        assert [image.name for image in ome.images] == ["mean", "variance", "lower", "upper"]
        for image in ome.images:
            pixels = image.pixels
            assert (pixels.physical_size_x, pixels.physical_size_y, pixels.time_increment) == (
                0.1,
                0.2,
                2.5,
            )
            assert tuple(channel.name for channel in pixels.channels) == NAMES
            (block,) = pixels.tiff_data_blocks
            assert (block.plane_count, pixels.dimension_order.value) == (6, "XYTCZ")
            for page, plane in enumerate(np.ndindex(2, 3), block.ifd):
                file.seek(page)
                np.testing.assert_array_equal(file, result.maps()[image.name][plane])
    record = dict(ome.structured_annotations[0].value)
    assert (record["model"], record["level"], record["version"]) == (
        "default",
        "0.9",
        napari_prl.__version__,
    )


def test_ome_zarr_is_right_when_decoded_by_hand(result, tmp_path):
    path = result.save(tmp_path / "out.ome.zarr", ["upper"])
    attributes, header = (
        json.loads((path / name).read_text()) for name in (".zattrs", "0/.zarray")
    )
    (pyramid,) = attributes["multiscales"]
    assert [axis["name"] for axis in pyramid["axes"]] == list("tcyx")
    assert pyramid["datasets"][0]["coordinateTransformations"] == [
        {"type": "scale", "scale": [2.5, 1, 0.2, 0.1]}
    ]
    chunk = np.frombuffer(Blosc().decode((path / "0/2/1/0/0").read_bytes()), header["dtype"])
    np.testing.assert_array_equal(chunk.reshape(40, 56), result.upper[1, 2])


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr"])
def test_saved_results_open_again_whole(result, tmp_path, suffix):
    images = read_images(result.save(tmp_path / f"out{suffix}"))
    assert [image.provenance["map"] for image in images] == list(result.maps())
    for image, expected in zip(images, result.maps().values(), strict=True):
        assert (image.steps, image.channel_names) == (STEPS, NAMES)
        np.testing.assert_array_equal(
            np.transpose(image.pixels, [image.axes.index(a) for a in "CTYX"]), expected
        )


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr"])
@pytest.mark.parametrize("lazy", [False, True])
def test_positions_become_series_and_colours_channels(rng, tmp_path, suffix, lazy):
    pixels = rng.poisson(20, (2, 2, 24, 20, 3))
    result = run(da.from_array(pixels) if lazy else pixels, axes="TRYXS")
    images = read_images(result.save(tmp_path / f"out{suffix}", ["mean"]))
    for position, image in enumerate(images):
        assert (len(images), image.axes, image.channel_names) == (
            2,
            "TCYX",
            ("Red", "Green", "Blue"),
        )
        np.testing.assert_allclose(
            image.pixels, np.moveaxis(np.asarray(result.mean)[:, position], -1, 1), rtol=1e-5
        )


@pytest.mark.parametrize("shape", [(5, 1), (1, 5), (6, 5, 1), (3, 4, 5), (6, 3, 3)])
def test_narrow_planes_are_not_taken_for_colours(rng, tmp_path, shape):
    result = run(rng.poisson(9, shape), axes="ZYX"[-len(shape) :])
    (saved,) = read_images(result.save(tmp_path / "a.ome.tif", ["mean"]))
    np.testing.assert_array_equal(saved.pixels, result.mean)


def test_large_files_become_bigtiff(result, tmp_path, monkeypatch):
    monkeypatch.setattr(write_tiff, "_CLASSIC_BYTES", 10_000)
    with tifffile.TiffFile(result.save(tmp_path / "out.ome.tif")) as file:
        assert file.is_bigtiff
        np.testing.assert_array_equal(file.series[0].asarray(), result.mean)


def test_an_input_is_never_replaced(noisy, tmp_path):
    tifffile.imwrite(tiff := tmp_path / "in.tif", noisy)
    zarr.save_array(store := tmp_path / "in.zarr", noisy)
    for source, target in (
        (tiff, tiff),
        (store, store),
        (store, store / "inside.ome.zarr"),
        (zarr.open(store), store),
    ):
        with pytest.raises(FileExistsError, match="would change the input"):
            run(source).save(target, overwrite=True)
    np.testing.assert_array_equal(tifffile.imread(tiff), noisy)


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr"])
def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(result, tmp_path, suffix):
    path = result.save(tmp_path / f"out{suffix}", ["mean"])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        result.save(path)
    steps = result.saving(Target.of(path, ["lower"], result.image, None, "float32"), 0.9, True)
    next(steps)
    with pytest.raises(OSError, match="No space"):
        steps.throw(OSError("No space left on device"))
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_array_equal(
        np.sort(read_images(path)[0].pixels, None), np.sort(result.mean, None)
    )
    assert read_images(result.save(path, ["lower"], overwrite=True))[0].provenance["map"] == "lower"


def test_a_name_for_one_channel_is_not_given_to_its_four_samples(rng, tmp_path):
    image = Image(rng.poisson(9, (20, 24, 4)), "YXS", channel_names=("RGBA",))
    saved = read_images(run(image).save(tmp_path / "a.ome.tif"))[0]
    assert (saved.pixels.shape, saved.channel_names) == ((4, 20, 24), ())
