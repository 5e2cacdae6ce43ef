"""Files as acquisition software and people's own scripts really leave them."""

import logging
import struct
import warnings
from types import SimpleNamespace

import h5py
import mrc
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr

from napari_prl import read_images, run
from napari_prl.io import vendors


@pytest.fixture
def movie(rng):
    return rng.poisson(50, (30, 24, 32)).astype("u2")


def only(path):
    (image,) = read_images(path)
    return image


def ome_xml(*images):
    """From each Image's attributes of Pixels, and what Pixels holds."""
    elements = "".join(
        f'<Image ID="Image:{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYCZT" Type="uint16" '
        f'SizeX="32" SizeY="24" SizeC="1" SizeZ="1" {attributes}>'
        f'<Channel ID="Channel:{n}:0" SamplesPerPixel="1"/>{content}</Pixels></Image>'
        for n, (attributes, content) in enumerate(images)
    )
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{schema}">{elements}</OME>'


def write_pages(path, planes, **options):
    tifffile.imwrite(path, planes, metadata=None, ome=False, photometric="minisblack", **options)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_frames_written_one_at_a_time_are_one_stack(tmp_path, movie, name):
    with tifffile.TiffWriter(tmp_path / name) as file:
        for frame in movie:
            file.write(frame)
    np.testing.assert_array_equal(only(tmp_path / name).pixels, movie)


def test_numbered_planes_are_one_stack_in_the_order_of_their_numbers(tmp_path, movie):
    for number, frame in enumerate(movie[:24]):
        tifffile.imwrite(tmp_path / f"cell_t{number // 2}_c{number % 2}.tif", frame)
    image = only(tmp_path)
    assert image.axes == "TCYX"
    np.testing.assert_array_equal(image.pixels, movie[:24].reshape(12, 2, 24, 32))
    (tmp_path / "cell_t3_c1.tif").unlink()
    with pytest.raises(ValueError, match=r"numbered \(3, 1\) is missing"):
        read_images(tmp_path)


@pytest.mark.parametrize("channels", [2, 5])
def test_a_short_last_axis_holds_channels(tmp_path, rng, channels):
    pixels = rng.poisson(9, (96, 96, channels)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    for source in (pixels, tmp_path / "a.tif"):
        np.testing.assert_allclose(run(source).mean[..., 1], run(pixels[..., 1]).mean, rtol=1e-3)


def test_axes_and_steps_can_be_given(movie):
    result = run(movie[:4], pixel_size=0.2, time_step=3)
    assert (result.image.axes, result.context) == ("TYX", "T")
    assert result.image.steps == {"Y": 0.2, "X": 0.2, "T": 3}
    with pytest.raises(ValueError, match="positive number of seconds"):
        run(movie, time_step=0)


@pytest.mark.filterwarnings("ignore:.*is absent; it is read alone")
@pytest.mark.parametrize(
    ("pattern", "axes", "shape", "steps"),
    [
        ("scanimage/*", "TYX", (6, 512, 512), {"T": 0.03336, "Y": 0.3296, "X": 0.3296}),
        ("bruker_linescan/*", "CYX", (2, 1000, 70), {"X": 0.2947}),
        ("bruker_frame/*", "YX", (256, 256), {}),
        ("czi/tiles.czi", "CYX", (2, 512, 510), {"Y": 0.8303, "X": 0.8303}),
        ("ome_companion/*", "ZYX", (5, 24, 18), {}),
    ],
)
def test_real_awkward_files(data, pattern, axes, shape, steps):
    images = [only(path) for path in (data / "awkward").glob(pattern)]
    assert images
    for image in images:
        assert (image.axes, image.pixels.shape) == (axes, shape)
        assert {axis: image.steps[axis] for axis in steps} == pytest.approx(steps, rel=1e-3)
        np.testing.assert_array_equal(image.pixels, images[0].pixels)
        assert np.std(image.pixels) > 0


def test_a_bruker_movie_takes_its_time_step_from_the_xml_beside_it(tmp_path, movie):
    path = tmp_path / "TSeries-001_Cycle00001_Ch1_000001.ome.tif"
    write_pages(path, movie[:3], description=ome_xml(('SizeT="3"', '<TiffData PlaneCount="3"/>')))
    frames = "".join(f'<Frame absoluteTime="{2 + 0.25 * n}"/>' for n in range(3))
    (tmp_path / "TSeries-001.xml").write_text(f"<PVScan><Sequence>{frames}</Sequence></PVScan>")
    assert only(path).steps == {"T": 0.25}


@pytest.mark.parametrize(("pages", "per_slice"), [(25, 10), (7, 100)])
def test_every_frame_of_a_scanimage_file_is_read(tmp_path, movie, pages, per_slice):
    header = (
        f"SI.hChannels.channelSave = 1\nSI.hStackManager.framesPerSlice = {per_slice}\n"
        "SI.hStackManager.numSlices = 1\nSI.hRoiManager.scanFramePeriod = 0.05\n"
    )
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for frame in movie[:pages]:
            file.write(frame, software=header, description="frameNumbers = 1", metadata=None)
    image = only(tmp_path / "a.tif")
    assert (image.axes, image.steps) == ("TYX", {"T": 0.05})
    np.testing.assert_array_equal(image.pixels, movie[:pages])


def test_an_acquisition_that_stopped_early_gives_what_exists(tmp_path, movie, monkeypatch):
    places = "".join(f'<TiffData FirstT="{t}" IFD="{t}" PlaneCount="1"/>' for t in range(7))
    write_pages(
        path := tmp_path / "a.ome.tif", movie[:7], description=ome_xml(('SizeT="100"', places))
    )
    with pytest.warns(UserWarning, match="7 of 100 planned planes"):
        np.testing.assert_array_equal(only(path).pixels, movie[:7])
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    path.write_bytes(path.read_bytes()[: movie[:7].nbytes - 500])
    with pytest.raises(ValueError, match="truncated"):
        read_images(path)


def test_an_image_with_no_pixels_lends_its_scale_to_no_other(tmp_path, movie):
    empty = ('SizeT="1" PhysicalSizeX="9"', "<MetadataOnly/>")
    real = ('SizeT="1" PhysicalSizeX="0.1"', '<TiffData IFD="0" PlaneCount="1"/>')
    write_pages(tmp_path / "a.ome.tif", movie[0], description=ome_xml(empty, real))
    assert only(tmp_path / "a.ome.tif").steps == {"X": 0.1}


def test_czi_planes_that_were_never_acquired_are_nan_whatever_the_first_index(data, tmp_path):
    content = bytearray((data / "formats" / "zeiss_tczyx.czi").read_bytes())
    whole = np.asarray(only(data / "formats" / "zeiss_tczyx.czi").pixels)
    (directory,) = struct.unpack_from("<q", content, 84)
    (count,) = struct.unpack_from("<i", content, directory + 32)
    place = directory + 160
    for _ in range(count):
        (dimensions,) = struct.unpack_from("<i", content, place + 28)
        for entry in range(place + 32, place + 32 + 20 * dimensions, 20):
            content[entry + 4] += 5 * content.startswith(b"T\0", entry)
        place += 32 + 20 * dimensions
    struct.pack_into("<i", content, directory + 32, count - 1)
    (tmp_path / "a.czi").write_bytes(content)
    with pytest.warns(UserWarning, match="never acquired"):
        pixels = np.asarray(only(tmp_path / "a.czi").pixels)
    assert np.isnan(pixels).all((-2, -1)).sum() == 1
    np.testing.assert_array_equal(pixels, np.where(np.isnan(pixels), np.nan, whole))


def test_nd2_frames_that_were_never_acquired_are_nan(data, monkeypatch):
    def stopped_early(path):
        file = open_nd2(path)
        del file._rdr._frame_offsets[29]  # as the file's own index would lack it
        return file

    path = data / "formats" / "nikon_tzcyx.nd2"
    open_nd2 = vendors.optional_reader("nd2", path).ND2File
    monkeypatch.setattr(
        vendors, "optional_reader", lambda *_: SimpleNamespace(ND2File=stopped_early)
    )
    with pytest.warns(UserWarning, match="never acquired"):
        absent = np.isnan(only(path).pixels).all((2, 3, 4))
    assert np.argwhere(absent).tolist() == [[2, 9]]  # and not the frames that are merely dark


def test_fijis_signed_16_bit_gives_fijis_values(tmp_path, movie):
    values = movie[0].astype("i2") - 60
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    stored = (values.astype(int) + 32768).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=calibration)
    np.testing.assert_array_equal(only(tmp_path / "a.tif").pixels, values)


def test_wells_keep_their_names_and_their_place(tmp_path, movie):
    plate = zarr.create_group(tmp_path / "plate.zarr", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "B/03"}, {"path": "C/11"}]}
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    moves = [
        {"type": "scale", "scale": [0.5, 0.5]},
        {"type": "translation", "translation": [30, 40]},
    ]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": moves}]}
    for row, column in (("B", "03"), ("C", "11")):
        well = plate.create_group(row).create_group(column)
        well.attrs["well"] = {"images": [{"path": "0"}]}
        (field := well.create_group("0")).attrs["multiscales"] = [pyramid]
        field.create_array("0", data=movie[0])
    images = read_images(tmp_path / "plate.zarr")
    assert [image.name for image in images] == ["plate_B03", "plate_C11"]
    saved = run(tmp_path / "plate.zarr", series=1).save(tmp_path / "out.ome.zarr", ["mean"])
    assert only(saved).origin == {"Y": 30, "X": 40}


def test_lif_series_keep_their_names(data, monkeypatch):
    import liffile

    with liffile.LifFile(path := data / "formats" / "leica_tiles.lif") as file:
        name = file.images[0].name
    read_lif = vendors.read_lif  # the sample has one series, which alone would need no name

    def with_another(*arguments):
        (image,) = read_lif(*arguments)
        return [image, vendors.replace(image, name="Series/2")]

    monkeypatch.setattr(vendors, "read_lif", with_another)
    first, second = read_images(path)
    assert first.name.endswith(name.replace("/", "_"))
    assert second.name == "leica_tiles_Series_2"


def test_hdf5_datasets_and_imaris(tmp_path, movie):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["table"], file["raw/movie"] = np.ones((5, 3)), movie
        for dimension, label in zip(file["raw/movie"].dims, "tyx", strict=True):
            dimension.label = label
    assert only(tmp_path / "a.h5").axes == "TYX"
    np.testing.assert_array_equal(only(tmp_path / "a.h5").pixels, movie)

    def note(node, **texts):
        node.attrs.update({k: np.frombuffer(str(v).encode(), "S1") for k, v in texts.items()})

    with h5py.File(tmp_path / "a.ims", "w") as file:
        for time in range(2):
            channel = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint {time}/Channel 0")
            channel["Data"] = np.pad(movie[3 * time : 3 * time + 3], (0, 5))
            note(channel, ImageSizeX=32, ImageSizeY=24, ImageSizeZ=3)
        note(file.create_group("DataSetInfo/Image"), ExtMax0=3.2, ExtMax1=2.4, ExtMax2=6, Unit="um")
        times = {"TimePoint1": "2020-01-01 10:00:00.000", "TimePoint2": "2020-01-01 10:00:07.500"}
        note(file.create_group("DataSetInfo/TimeInfo"), **times)
    image = only(tmp_path / "a.ims")
    assert (image.axes, image.steps) == (
        "TZYX",
        pytest.approx({"T": 7.5, "Z": 2, "Y": 0.1, "X": 0.1}),
    )
    np.testing.assert_array_equal(image.pixels, movie[:6].reshape(2, 3, 24, 32))


def test_mrc_and_deltavision(tmp_path, movie):
    mrcfile.write(tmp_path / "a.mrc", movie, voxel_size=(1000, 1000, 3000))
    image = only(tmp_path / "a.mrc")
    assert (image.axes, image.steps) == ("ZYX", pytest.approx({"Z": 0.3, "Y": 0.1, "X": 0.1}))
    np.testing.assert_array_equal(image.pixels, movie)
    mrc.save(movie, str(tmp_path / "a.dv"), metadata={"dx": 0.1, "dy": 0.1, "dz": 0.3})
    image = only(tmp_path / "a.dv")
    assert (image.axes, image.steps) == ("ZYX", pytest.approx({"Z": 0.3, "Y": 0.1, "X": 0.1}))
    np.testing.assert_array_equal(image.pixels, movie)


def test_channel_names_that_look_like_numbers_stay_as_they_are(tmp_path):
    names = ("405_488", "488,561", "01")
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.ones((3, 16, 16), "u2"), metadata=metadata)
    assert read_images(tmp_path / "a.ome.tif")[0].channel_names == names


def test_a_hyperstack_that_lacks_pages_never_has_its_channels_mixed(tmp_path):
    header = "ImageJ=1.54\nimages=10\nchannels=2\nframes=5\nhyperstack=true\n"
    for pages in (6, 9):
        with tifffile.TiffWriter(path := tmp_path / f"{pages}.tif") as file:
            for page in range(pages):
                plane = np.full((16, 16), page + 1, "u2")
                file.write(
                    plane, description=header * (not page), metadata=None, compression="zlib"
                )
        with (
            warnings.catch_warnings(action="error", category=UserWarning),
            pytest.raises((ValueError, UserWarning), match="truncated|stopped early"),
        ):
            read_images(path)
