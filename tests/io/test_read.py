import pickle
import re
import struct
import sys

import imagecodecs
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
import zarr

from napari_prl import read_images, run


@pytest.fixture
def stack(rng):
    return rng.poisson(50, (3, 2, 40, 56)).astype("u2")


def test_real_files_read_as_expected(data):
    table = pd.read_csv(data / "formats" / "EXPECTED.tsv", sep="\t", quoting=3)
    assert len(table) >= 21
    for row in table.itertuples():
        images = read_images(data / "formats" / row.file)
        image, pixels = images[0], np.asarray(images[0].pixels)
        steps = {axis: float(size) for axis, size in re.findall(r"(\w)=([\d.]+)", row.pixel_size)}
        if row.file == "zeiss_tczyx.czi":  # the table leaves out its time stamps
            steps["T"] = (6.8378 - 0.3525) / 2
        names = "|".join(image.channel_names) or "none"
        found = (len(images), ",".join(map(str, pixels.shape)), str(pixels.dtype), image.axes)
        assert found == (row.n_series, row.shape, row.dtype, row.axes), row.file
        assert pixels.sum(dtype=float) == pytest.approx(row.sum_first_series, abs=1), row.file
        assert image.steps == pytest.approx(steps, rel=1e-3), row.file
        assert names == row.channel_names, row.file
        window = tuple(slice(3, 20) if axis in "YX" else -1 for axis in image.axes)
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(image.pixels))[window], pixels[window]
        )


def test_a_czi_movie_has_the_step_of_its_time_stamps(data):
    (image,) = read_images(data / "awkward" / "czi" / "tiles_time_z.czi")
    assert (image.axes, image.pixels.shape) == ("TCZYX", (2, 2, 2, 512, 512))
    assert image.steps == pytest.approx({"T": 6.046, "Z": 4, "Y": 1.6605, "X": 1.6605}, rel=1e-3)


def test_every_scene_of_a_real_czi_is_processed(data):
    path = data / "formats" / "zeiss_2scenes.czi"
    both = run(path)
    assert (both.layout.axes, both.mean.shape) == ("RZYX", (2, 2, 251, 251))
    assert both.mean.sum(dtype=float) == pytest.approx(3256040890, rel=0.01)
    np.testing.assert_allclose(run(path, series=1).mean, both.mean[1], rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "nikon_zyx.nd2",
        "leica_tiles.lif",
        "zeiss_tczyx.czi",
        "gray16.png",
        "tzyx.ome.tif",
        "micromanager_mmstack.ome.tif",
    ],
)
def test_truncated_real_files_are_named(data, tmp_path, name):
    whole = (data / "formats" / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(ValueError, match=re.escape(name)):
        np.asarray(read_images(tmp_path / name)[0].pixels)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "lzw"},
        {"compression": "zstd", "tile": (16, 16)},
    ],
)
def test_every_way_of_storing_a_tiff_reads_alike(tmp_path, stack, options):
    metadata = {
        "axes": "TCYX",
        "PhysicalSizeX": 65,
        "PhysicalSizeXUnit": "nm",
        "TimeIncrement": 2,
        "TimeIncrementUnit": "min",
    }
    tifffile.imwrite(tmp_path / "A B µ.OME.TIF", stack, ome=True, metadata=metadata, **options)
    (image,) = read_images(tmp_path / "A B µ.OME.TIF")
    assert (image.name, image.axes, image.steps) == (
        "A B µ",
        "TCYX",
        pytest.approx({"X": 0.065, "T": 120}),
    )
    np.testing.assert_array_equal(image.pixels, stack)
    np.testing.assert_array_equal(image.pixels[1, :, 5:9], stack[1, :, 5:9])


@pytest.mark.parametrize(
    ("unit", "steps"),
    [("micron", 0.25), ("\\u00B5m", 0.25), ("nm", 0.00025), ("inch", None), ("pixel", None)],
)
def test_imagej_units(tmp_path, stack, unit, steps):
    metadata = {"axes": "TCYX", "unit": unit, "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    assert read_images(tmp_path / "a.tif")[0].steps == (dict.fromkeys("XY", steps) if steps else {})


def test_series_of_different_shapes_must_be_chosen(tmp_path, stack):
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as file:
        file.write(stack[0, 0])
        file.write(stack[1, 0, :30])
    with pytest.raises(ValueError, match=r"1: YX \(30, 56\).*series="):
        run(tmp_path / "two.ome.tif")
    assert run(tmp_path / "two.ome.tif", series=1).mean.shape == (30, 56)


def test_png_keeps_its_depth_and_a_lookup_tables_indices(tmp_path, stack):
    deep = np.moveaxis(stack[:, 0] * 300, 0, -1).copy()
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    np.testing.assert_array_equal(read_images(tmp_path / "deep.png")[0].pixels, deep)
    green = PIL.Image.fromarray(stack[0, 0].astype("u1"))
    green.putpalette([value for level in range(256) for value in (0, level, 0)])
    green.save(tmp_path / "green.png")
    np.testing.assert_array_equal(read_images(tmp_path / "green.png")[0].pixels, stack[0, 0])


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"metadata": None, "compression": "zlib"}, {"ome": True}]
)
def test_a_truncated_tiff_is_never_a_shorter_stack(tmp_path, stack, options):
    tifffile.imwrite(path := tmp_path / "cut.tif", stack, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match="cut.tif.*truncated"):
        run(path)


def write_ome_set(folder, planes):
    """An OME-TIFF of one file for each time point."""
    places = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(len(planes))
    )
    for t, plane in enumerate(planes):
        xml = (
            '<?xml version="1.0"?>'
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{t}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="56" SizeY="40" SizeC="1" SizeZ="1" SizeT="{len(planes)}">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{places}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"t{t}.ome.tif", plane, description=xml, metadata=None, ome=False)


def test_a_multi_file_set_reads_whole_or_says_what_is_missing(tmp_path, stack):
    write_ome_set(tmp_path, stack[:, 0])
    (image,) = read_images(tmp_path / "t0.ome.tif")
    np.testing.assert_array_equal(image.pixels, stack[:, 0])
    assert len(image.files) == 3
    image.pixels.close()
    (tmp_path / "t2.ome.tif").rename(tmp_path / "renamed.ome.tif")
    with pytest.raises(ValueError, match="missing or renamed"):
        read_images(tmp_path / "t0.ome.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.nd2", "a.lif", "a.czi"])
@pytest.mark.parametrize("content", [b"", b"This is a note, and no image at all. " * 40])
def test_a_mislabelled_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} cannot be read as"):
        read_images(tmp_path / name)


def test_headers_that_claim_too_much_are_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", 10**5, 10**5, 16, 0)
    )
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), "u2"), compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(200_000)
    zarr.create_array(tmp_path / "a.zarr", shape=(10**9, 64, 64), chunks=(1, 64, 64), dtype="u1")
    for name in ("a.png", "a.tif", "a.zarr"):
        with pytest.raises(ValueError, match=f"{name}.*header claims"):
            read_images(tmp_path / name)


def test_a_missing_reader_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    (tmp_path / "a.nd2").touch()
    with pytest.raises(ImportError, match="pip install nd2"):
        read_images(tmp_path / "a.nd2")
