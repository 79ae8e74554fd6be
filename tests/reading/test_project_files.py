import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from reading_cases import builder, run_in_qupath, write_project

from qpbridge.errors import InputError
from qpbridge.qupath.project import create_project, find_project, read_project


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def calibrated(size, unit="µm"):
    side = {"value": size, "unit": unit}
    return builder(pixelCalibration={"pixelWidth": side, "pixelHeight": side})


def slides_of(folder, uris, slide_folders=(), **options):
    project = write_project(folder / "project", [builder(uri) for uri in uris], **options)
    return [image.slide for image in read_project(project, slide_folders)]


def test_a_slide_that_moved_with_its_project_is_found_even_from_windows(tmp_path):
    slide = touch(tmp_path / "Zürich scans" / "a+b.svs")
    for root in ("file:/C:/Users/me", "file:////server/share", "file:///home/me"):
        uri = f"{root}/Z%C3%BCrich%20scans/a+b.svs"
        assert slides_of(tmp_path, [uri], uri=f"{root}/project/project.qpproj") == [slide]


def test_a_lost_slide_keeps_its_recorded_path(tmp_path):
    assert slides_of(tmp_path, ["file:/I:/scans/a%20b.svs"]) == [Path("I:/scans/a b.svs")]


def test_slide_folders_tell_slides_of_one_name_apart_by_their_folders(tmp_path):
    slides = [touch(tmp_path / "new" / block / "he.svs") for block in ("block1", "block2")]
    uris = ["file:/D:/block1/he.svs", "file:/D:/block2/he.svs"]
    assert slides_of(tmp_path, uris, [tmp_path / "new"]) == slides
    slides[1].unlink()
    assert slides_of(tmp_path, uris, [tmp_path / "new"]) == [slides[0], Path("D:/block2/he.svs")]


def test_two_candidates_are_never_guessed_between(tmp_path):
    folders = [touch(tmp_path / name / "he.svs").parent for name in "ab"]
    assert slides_of(tmp_path, ["file:/D:/he.svs"], folders) == [Path("D:/he.svs")]
    uris = ["file:/D:/x/he.svs", "file:/D:/y/he.svs"]
    assert not any(slide.exists() for slide in slides_of(tmp_path, uris, folders[:1]))


def test_an_early_project(tmp_path):
    slide = touch(tmp_path / "scans" / "a.svs")
    entry = {"path": "{$PROJECT_DIR}\\scans\\a.svs", "name": "a"}
    (tmp_path / "old.qpproj").write_text(json.dumps({"images": [entry]}))
    (image,) = read_project(tmp_path)
    assert (image.slide, image.name, image.data_file) == (slide, "a", tmp_path / "data" / "a.qpdata")


def test_an_uncalibrated_image_has_no_pixel_size(tmp_path):
    images = read_project(write_project(tmp_path, [calibrated(1, "px"), calibrated(0.25), builder()]))
    assert [image.pixel_size_um for image in images] == [None, (0.25, 0.25), None]


def test_the_newer_of_two_calibrations_is_used(tmp_path, caplog):
    write_project(tmp_path, [calibrated(0.5)])
    server = touch(tmp_path / "data" / "1" / "server.json")
    server.write_text(json.dumps(calibrated(0.25)))
    for seconds, expected in ((2**31 - 1, 0.25), (1, 0.5)):
        os.utime(server, (seconds, seconds))
        assert read_project(tmp_path)[0].pixel_size_um == (expected, expected)
    assert "0.25" in caplog.text


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"builderType": "pyramidize", "builder": builder(args=["--series", "0"])}, None),
        ({"builderType": "rotated", "rotation": "ROTATE_NONE", "builder": builder()}, None),
        (
            {"builderType": "pyramidize", "builder": {"builderType": "flipped", "builder": builder()}},
            "flipped",
        ),
        ({"builderType": "novel", "builder": builder()}, "novel"),
        (builder(args=["--series", "2"]), "series 2"),
        (builder(sizeZ=5), "5 planes"),
        (builder("https://example.org/a"), "server"),
    ],
)
def test_images_that_are_not_their_files_pixels_are_named(tmp_path, entry, reason):
    (image,) = read_project(write_project(tmp_path, [entry]))
    assert reason in image.unsupported if reason else image.unsupported is None


@pytest.mark.parametrize("text", ["", '{"images": [{"entryID', "[]", "{}", '{"images": [1]}', "[" * 10**5])
def test_a_damaged_project_is_an_error(tmp_path, text):
    (tmp_path / "project.qpproj").write_text(text)
    with pytest.raises(InputError, match="damaged"):
        read_project(tmp_path)


def test_finding_a_project(tmp_path):
    assert find_project(tmp_path) is None
    project = touch(tmp_path / "a.qpproj")
    touch(tmp_path / "._a.qpproj")
    assert find_project(tmp_path) == find_project(project) == project
    touch(tmp_path / "b.qpproj")
    with pytest.raises(InputError, match="several"):
        find_project(tmp_path)


def test_listing_images_imports_nothing_heavy():
    code = "import sys, qpbridge.qupath.project; assert not {'numpy', 'paquo'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def created(tmp_path):
    folder = tmp_path / "Zürich study"
    folder.mkdir()
    pixels = np.full((600, 800, 3), (200, 100, 50), np.uint8)
    Image.fromarray(pixels).save(folder / "plain #1.png")
    with tifffile.TiffWriter(folder / "tiled.tif") as tiff:
        tiff.write(pixels, tile=(256, 256), compression="zlib")
        tiff.write(pixels[::4, ::4], tile=(256, 256), compression="zlib", subfiletype=1)
    slides = [folder / "plain #1.png", folder / "tiled.tif"]
    return create_project(folder / "project", slides, [{"Stain": "HE"}, {}], 0.5)


def test_a_created_project_survives_a_move_and_is_never_overwritten(created, tmp_path):
    with pytest.raises(InputError, match="exists"):
        create_project(created.parent, [])
    moved = shutil.move(created.parents[1], tmp_path / "moved")
    first, second = read_project(moved / "project")
    assert (first.slide, second.slide) == (moved / "plain #1.png", moved / "tiled.tif")
    assert (first.metadata, first.size, first.pixel_size_um) == ({"Stain": "HE"}, (800, 600), (0.5, 0.5))
    assert not list(moved.rglob("*.qpdata"))


@pytest.mark.qupath
def test_qupath_opens_a_created_project_and_its_transformed_images_are_recognised(created):
    run_in_qupath(Path(__file__).parent / "transform_images.groovy", created)
    images = {image.name: image for image in read_project(created)}
    for name in ("plain #1.png", "tiled.tif"):
        assert images[name].metadata["Seen"] == "800 600 0.5 c86432 c86432"
        assert images[name].unsupported is None
    for name in ("rotated", "flipped", "cropped"):
        assert name in images[name].unsupported
    assert images["rotated"].size == (600, 800)


@pytest.mark.data
@pytest.mark.parametrize(
    ("version", "count", "pixel_size_um"),
    [
        ("2019-unversioned", 1, None),
        ("0.3.2", 434, 0.252),
        ("0.4.0", 44, None),
        ("0.5.1", 57, 1),
        ("0.6.0", 1, 0.3457),
        ("0.7.0", 14, 0.5078),
    ],
)
def test_users_projects(data, version, count, pixel_size_um):
    images = read_project(data / "qupath-user-files" / f"project-{version}")
    assert len(images) == count
    assert images[0].pixel_size_um == (pixel_size_um and pytest.approx((pixel_size_um,) * 2, abs=1e-4))
    assert all(image.slide and "%" not in image.slide.name for image in images)


@pytest.mark.parametrize(
    ("name", "planes", "reader", "levels"),
    [
        ("a.ome.tif", 1, "bioformats.BioFormats", [(1, 302, 200), (4, 76, 50)]),
        ("a.qptiff", 1, "bioformats.BioFormats", [(1, 302, 200), (2, 151, 100)]),
        ("a.ome.tif", 2, "openslide.Openslide", [(1, 302, 200)]),
    ],
)
def test_a_created_project_names_the_reader_that_sees_the_pyramid(tmp_path, name, planes, reader, levels):
    pixels, options = np.zeros((200, 302, 3), np.uint8), {"tile": (32, 32), "photometric": "rgb"}
    with tifffile.TiffWriter(tmp_path / name) as file:
        if name.endswith(".qptiff"):
            for step in (1, 8, 2):  # the second is the thumbnail
                file.write(pixels[::step, ::step], software="PerkinElmer-QPI", metadata=None, **options)
        else:
            stack = np.stack([pixels] * planes)
            file.write(stack, subifds=1, metadata={"axes": "ZYXS"}, **options)
            file.write(stack[:, ::4, ::4], subfiletype=1, **options)
    [image] = read_project(create_project(tmp_path / "project", [tmp_path / name]))
    assert image.server_builder["providerClassName"] == f"qupath.lib.images.servers.{reader}ServerBuilder"
    assert [tuple(level.values()) for level in image.server_builder["metadata"]["levels"]] == levels
    assert image.unsupported is None
