import struct

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from qpbridge import slide_levels
from qpbridge.errors import InputError
from qpbridge.slides import Slide, SlideFile


@pytest.fixture
def ramp(tmp_path):
    """A pyramid in which red is x / 12 and green is y / 12, and blue tells the levels apart."""
    with tifffile.TiffWriter(tmp_path / "ramp.tif") as file:
        for level, downsample in enumerate((1, 4)):
            y, x = (np.indices((2400 // downsample, 3000 // downsample)) + 0.5) * downsample / 12
            pixels = np.dstack([x, y, np.full_like(x, 100 * level)]).round().astype(np.uint8)
            resolution = {"resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}
            file.write(
                pixels, tile=(256, 256), compression="zlib", subfiletype=level, metadata=None, **resolution
            )
    return Slide(tmp_path / "ramp.tif")


@pytest.mark.parametrize(("downsample", "level"), [(1, 0), (2.7, 0), (4, 1), (9.3, 1)])
def test_any_resolution_comes_from_the_best_level_in_the_right_place(ramp, downsample, level):
    pixels = ramp.read((301.5, 120, 2900, 2300), downsample)
    y, x = (np.indices(pixels.shape[:2]) + 0.5) * downsample
    assert np.abs(pixels[..., 0] - (x + 301.5) / 12).max() < 1.1
    assert np.abs(pixels[..., 1] - (y + 120) / 12).max() < 1.1
    assert (pixels[..., 2] == 100 * level).all()


def test_beyond_the_edge_is_white(ramp):
    pixels = ramp.read((-10, -10, 10, 10), 1)
    assert (pixels[:10] == 255).all()
    assert (pixels[10:, 10:] < 3).all()


def test_a_pixel_size_is_read_and_never_made_up(ramp, tmp_path):
    assert ramp.pixel_size_um == pytest.approx((0.25, 0.25))
    Image.new("RGB", (20, 20)).save(tmp_path / "plain.png", dpi=(72, 72))
    assert Slide(tmp_path / "plain.png").pixel_size_um is None


def test_what_is_not_the_right_slide_is_refused(ramp, tmp_path):
    (tmp_path / "cut.svs").write_bytes(b"II*\0")
    with pytest.raises(InputError, match="cannot be read as a slide"):
        Slide(tmp_path / "cut.svs")
    with pytest.raises(InputError, match="but the project records"):
        Slide(ramp.path, (100, 100))


def test_a_slide_is_known_by_its_content(ramp, tmp_path):
    before = SlideFile(ramp.path).fingerprint
    moved = ramp.path.rename(tmp_path / "moved.tif")
    assert SlideFile(moved).fingerprint == before
    moved.write_bytes(moved.read_bytes()[:-1] + b"x")
    assert SlideFile(moved).fingerprint != before


PIXELS = np.random.default_rng(0).integers(60, 256, (202, 301, 3), np.uint8)
PLANES = np.moveaxis(PIXELS, 2, 0)
WHOLE = 0, 0, 301, 202


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (PIXELS, {"tile": (64, 48), "compression": "lzw", "predictor": True}),
        (PIXELS, {"rowsperstrip": 7, "compression": "zlib"}),
        (PIXELS, {"rowsperstrip": 202}),
        (PIXELS.astype(np.uint16) * 256, {"byteorder": ">"}),
        (PIXELS.astype(np.uint16) * 256, {"bigtiff": True, "tile": (64, 64)}),
        (PLANES, {"planarconfig": "separate"}),
        (PLANES, {"planarconfig": "separate", "tile": (32, 32), "compression": "zstd"}),
        (np.stack([PIXELS, 255 - PIXELS]), {"ome": True, "metadata": {"axes": "ZYXS"}}),
    ],
)
def test_every_layout_of_tiff_gives_the_same_pixels(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    slide = Slide(tmp_path / "a.tif")
    padded = np.pad(PIXELS, ((400, 400), (400, 400), (0, 0)), constant_values=255)
    for x, y, wide, high in np.random.default_rng(1).integers(
        (-150, -150, 1, 1), (330, 230, 300, 300), (30, 4)
    ):
        found = slide.read((x, y, x + wide, y + high), 1)
        assert np.array_equal(found, padded[400 + y :, 400 + x :][:high, :wide])
        found[:] = 0  # the caller's own


@pytest.mark.parametrize("offset", [0, 0.25, 0.5, 0.75])
def test_halving_is_pillows_box_filter(tmp_path, offset):
    (image := Image.fromarray(PIXELS)).save(tmp_path / "a.png")
    box = 3 + offset, offset, 203 + offset, 100 + offset
    assert np.array_equal(Slide(tmp_path / "a.png").read(box, 2), image.resize((100, 50), Image.BOX, box))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_what_is_clear_is_white(tmp_path, name):
    Image.fromarray(np.uint8([[[9, 9, 9, 0], [9, 9, 9, 255]]])).save(tmp_path / name)
    assert Slide(tmp_path / name).read((0, 0, 2, 1), 1).tolist() == [[[255] * 3, [9] * 3]]


def test_a_palette_is_read_and_grey_is_refused(tmp_path):
    (image := Image.fromarray(PIXELS).convert("P")).save(tmp_path / "palette.tif")
    assert np.array_equal(Slide(tmp_path / "palette.tif").read(WHOLE, 1), image.convert("RGB"))
    image.convert("L").save(tmp_path / "grey.tif")
    with pytest.raises(InputError, match="not brightfield RGB"):
        Slide(tmp_path / "grey.tif")


@pytest.mark.parametrize(
    ("axes", "order", "options", "metadata"),
    [
        ("YXS", [0, 1, 2], {"photometric": "rgb"}, {}),
        ("SYX", [0, 1, 2], {"photometric": "rgb", "planarconfig": "separate"}, {}),
        ("CYX", [0, 1, 2], {"photometric": "minisblack"}, {}),
        ("CYX", [2, 0, 1], {"photometric": "minisblack"}, {"Channel": {"Name": ["Blue", "Red", "Green"]}}),
    ],
)
def test_ome_pyramids_in_sub_directories(tmp_path, axes, order, options, metadata):
    def stored(pixels):
        return np.moveaxis(pixels[..., order], 2, 2 if axes == "YXS" else 0)

    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.26}
    options = options | {"tile": (32, 32), "compression": "zlib"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(stored(PIXELS), subifds=1, metadata={"axes": axes} | sizes | metadata, **options)
        file.write(stored(PIXELS[::4, ::4]), subfiletype=1, **options)
        file.write(PIXELS[:50, :50], photometric="rgb", metadata={"Name": "label"})
    slide = Slide(tmp_path / "a.ome.tif")
    assert slide.pixel_size_um == pytest.approx((0.25, 0.26))
    assert np.array_equal(slide.read(WHOLE, 1), PIXELS)
    assert np.array_equal(slide.read((0, 0, 304, 204), 4), PIXELS[::4, ::4])


def test_brightfield_qptiff(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as file:
        for kind, step in ("FullResolution", 1), ("Thumbnail", 8), ("ReducedResolution", 2), ("Label", 5):
            file.write(
                PIXELS[:200:step, :300:step],
                tile=(32, 32) if "Resolution" in kind else None,
                software="PerkinElmer-QPI",
                description=f"<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType>"
                "</PerkinElmer-QPI-ImageDescription>",
                resolution=(2e4 / step,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    slide = Slide(tmp_path / "a.qptiff")
    assert slide.pixel_size_um == pytest.approx((0.5, 0.5))
    assert np.array_equal(slide.read((0, 0, 300, 200), 2), PIXELS[:200:2, :300:2])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, (0.5, 0.5)),
        ({"resolution": (4, 4), "imagej": True, "metadata": {"unit": "um"}}, (0.25, 0.25)),
        ({"ome": True}, None),
    ],
)
def test_a_printers_resolution_is_no_pixel_size(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert Slide(tmp_path / "a.tif").pixel_size_um == expected


@pytest.mark.parametrize("planes", [PLANES // 12, PLANES.astype(np.uint16), np.vstack([PLANES, PLANES])])
def test_fluorescent_channels_are_refused(tmp_path, planes):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, planes, photometric="minisblack", tile=(32, 32), metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="multi-channel fluorescence"):
        Slide(path)


def test_several_scenes_are_not_taken_for_one(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(PIXELS)
        file.write(255 - PIXELS)
    with pytest.raises(InputError, match="several images"):
        Slide(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("options", [{}, {"tile": (32, 32), "compression": "jpeg"}, {"compression": "lzw"}])
def test_a_file_cut_short_is_explained(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, **options)
    whole = path.read_bytes()
    for length in 0, 6, 20, 100, 200, 400, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cannot be read as a slide"):
            Slide(path).read(WHOLE, 1)


def test_strips_are_read_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(slide_levels, "_KEPT_STRIP_BYTES", 30_000)
    monkeypatch.setattr(slide_levels, "_LARGEST_STRIP_BYTES", 100_000)
    tifffile.imwrite(tmp_path / "strips.tif", PIXELS, rowsperstrip=4, compression="zlib")
    assert np.array_equal(Slide(tmp_path / "strips.tif").read(WHOLE, 1), PIXELS)
    tifffile.imwrite(tmp_path / "one.tif", PIXELS, rowsperstrip=202, compression="zlib")
    with pytest.raises(InputError, match="too large to read whole"):
        Slide(tmp_path / "one.tif")


def write_mrxs(path, kind="BRIGHTFIELD"):
    """Two by two pictures of 64 px, of which only the last was scanned."""
    path.write_bytes(imagecodecs.jpeg8_encode(PIXELS))
    (folder := path.with_suffix("")).mkdir()
    (folder / "Data0000.dat").write_bytes(picture := imagecodecs.png_encode(PIXELS[:64, :64].copy()))
    records = 17, 0, 21, 0, 29, 1, 0, 3, 0, len(picture), 0
    (folder / "Index.dat").write_bytes(b"01.02name" + struct.pack("<11i", *records))
    settings = f"""[GENERAL];SLIDE_ID=name;SLIDE_TYPE=SLIDE_TYPE_{kind};IMAGENUMBER_X=2;IMAGENUMBER_Y=2
        OBJECTIVE_MAGNIFICATION=20;[HIERARCHICAL];HIER_COUNT=1;NONHIER_COUNT=0;INDEXFILE=Index.dat
        HIER_0_NAME=Slide zoom level;HIER_0_COUNT=1;HIER_0_VAL_0_SECTION=L;[DATAFILE];FILE_COUNT=1
        FILE_0=Data0000.dat;[L];IMAGE_CONCAT_FACTOR=0;OVERLAP_X=0;OVERLAP_Y=0;IMAGE_FORMAT=PNG
        MICROMETER_PER_PIXEL_X=0.24;MICROMETER_PER_PIXEL_Y=0.24;IMAGE_FILL_COLOR_BGR=16777215
        DIGITIZER_WIDTH=64;DIGITIZER_HEIGHT=64"""
    (folder / "Slidedat.ini").write_text(settings.replace(";", "\n"))
    return folder


def test_mrxs_is_its_data_folder_too(tmp_path):
    folder = write_mrxs(path := tmp_path / "a.mrxs")
    slide, uncropped = Slide(path), Slide(path, (128, 128))
    assert (slide.width, slide.height, slide.pixel_size_um) == (64, 64, pytest.approx((0.24, 0.24)))
    assert np.array_equal(slide.read((0, 0, 64, 64), 1), PIXELS[:64, :64])
    assert (uncropped.read((0, 0, 64, 128), 1) == 255).all()

    before = SlideFile(path).fingerprint
    (folder / "Thumbs.db").write_text("of no account")
    assert SlideFile(path).fingerprint == before
    (folder / "Data0000.dat").write_text("other pixels")
    assert SlideFile(path).fingerprint != before
    folder.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="needs its data folder"):
        Slide(path)
    write_mrxs(path, "FLUORESCENCE")
    with pytest.raises(InputError, match="fluorescence"):
        Slide(path)


@pytest.mark.data
@pytest.mark.parametrize(
    "name", ["CMU-1-Small-Region.svs", "tcga-cr-7395-01a-01-ts1.svs", "test3-DAPI-2-(387).ndpi"]
)
def test_real_slides_have_openslides_pixels(data, name):
    with openslide.OpenSlide(data / "slides" / name) as reader:
        expected = reader.read_region((1001, 903), 0, (500, 400)).convert("RGB")
    assert np.array_equal(Slide(data / "slides" / name).read((1001, 903, 1501, 1303), 1), expected)


@pytest.mark.data
def test_a_real_fluorescent_qptiff_is_refused(data):
    with pytest.raises(InputError, match="multi-channel fluorescence"):
        Slide(data / "slides/small_vectra.qptiff")
