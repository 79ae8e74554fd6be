import hashlib
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import shapely
from reading_cases import TINY, assert_matches_export, builder, image_with, run_in_qupath, write_project

from qpbridge.errors import InputError
from qpbridge.objects.geojson import read_geojson
from qpbridge.qupath import java_stream
from qpbridge.qupath.java_objects import JavaObjects
from qpbridge.qupath.project import read_project
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.qpdata_rois import read_rois

CONTENT = (TINY / "data.qpdata").read_bytes()
MAGIC = b"\xac\xed\x00\x05"


@pytest.fixture
def tiny(tmp_path):
    return read_qpdata(image_with(CONTENT, tmp_path))


def test_every_kind_of_object_matches_qupaths_export(tiny):
    assert_matches_export(tiny, TINY / "objects.geojson")


def test_parents_cores_and_grid(tiny):
    rows = tiny.set_index("name")
    names = tiny.set_index("object_id")["name"]
    assert names[rows.loc[["deep", "inner", "outer"], "parent_id"]].tolist() == ["inner", "outer", "A-1"]
    assert rows.loc[["deep", "no nucleus", "B-1"], "core"].tolist() == ["A-1", "A-2", "B-1"]
    assert rows.loc["B-1", ["grid_row", "grid_column", "missing"]].tolist() == [1, 0, True]
    assert rows.loc["A-1", "case_id"] == "007"
    assert pd.isna(rows.loc["tile", "core"])


def test_a_detached_cell_keeps_its_core_but_gains_no_parent(tiny):
    cell = tiny.set_index("name").loc["detached"]
    assert cell["core"] == "B-2"
    assert pd.isna(cell["parent_id"])


def test_objects_on_other_planes_say_so(tmp_path, tiny):
    objects = read_qpdata(image_with((TINY / "planes.qpdata").read_bytes(), tmp_path)).set_index("name")
    assert objects.loc["upstairs", ["Z index", "Time index"]].tolist() == [2, 1]
    assert objects["Z index"].sum() == 2
    assert "Z index" not in tiny


def test_a_file_without_ids_gets_the_same_ones_each_time(tmp_path):
    content = CONTENT.replace(b"Object ID", b"Object No")
    first, second = (read_qpdata(image_with(content, tmp_path / name))["object_id"] for name in "ab")
    assert first.equals(second)
    assert first.is_unique
    assert first.str.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").all()


def test_an_image_never_saved_has_no_objects_unless_a_save_was_cut_short(tmp_path):
    (image,) = read_project(write_project(tmp_path, [builder()]))
    assert read_qpdata(image).empty
    image_with(CONTENT, tmp_path).data_file.rename(f"{image.data_file}.bkp")
    with pytest.raises(InputError, match="Rename"):
        read_qpdata(image)


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    image = image_with(b"", tmp_path)
    for length in [*range(0, len(CONTENT), 7), *range(len(CONTENT) - 40, len(CONTENT))]:
        image.data_file.write_bytes(CONTENT[:length])
        with pytest.raises(InputError, match="cut short"):
            read_qpdata(image)


def test_an_altered_file_is_an_error_or_has_all_its_objects(tmp_path, tiny):
    random, image, refused = np.random.default_rng(0), image_with(b"", tmp_path), 0
    for _ in range(250):
        content = bytearray(CONTENT)
        place, length = random.integers(len(content)), random.integers(1, 5)
        content[place : place + length] = random.bytes(random.choice([length, length, 0, 9]))
        image.data_file.write_bytes(content)
        try:
            assert len(read_qpdata(image)) == len(tiny)
        except InputError as error:
            assert str(image.data_file) in str(error)
            refused += 1
    assert refused > 100


def java_class(name, fields=b"\0\0"):
    return b"\x72" + struct.pack(">H", len(name)) + name + bytes(8) + b"\x02" + fields + b"\x78\x70"


def parse(content):
    return java_stream.parse(np.frombuffer(MAGIC + content, np.uint8).copy())


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x75" + java_class(b"[D") + b"\x7f\xff\xff\xff", "cut short"),
        (b"\x75" + java_class(b"[Lx;") + b"\x7f\xff\xff\xff\x70", "cut short"),
        (b"\x7c" + b"\x7f" * 8, "makes no sense"),
        (b"\x71\x00\x7e\x00\x09", "makes no sense"),
        (b"\x75" + java_class(b"[Lx;") + b"\0\0\0\1" + b"\x75\x71\x00\x7e\0\0\0\0\0\1" * 20_000, "nested"),
        (b"\x73" + java_class(b"x")[:-1] * 1000, "more classes"),
    ],
    ids=["doubles", "objects", "string", "reference", "nesting", "ancestry"],
)
def test_claimed_sizes_cost_no_memory(content, reason):
    parse(b"")  # compiles
    tracemalloc.start()
    with pytest.raises(java_stream.StreamError, match=reason):
        parse(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_one_long_text_referred_to_many_times_is_refused():
    stream = parse(b"\x74\xff\xff" + b"a" * 0xFFFF + b"\x71\x00\x7e\x00\x00" * 10_000)
    with pytest.raises(java_stream.StreamError, match="repeats"):
        JavaObjects(stream).strings(stream.top)


def test_deeply_nested_shapes_never_reach_geos(tmp_path):
    start = CONTENT.index(b"\0\0\0\0\3\0\0\0\2")  # a polygon of two rings
    length = int.from_bytes(CONTENT[start - 4 : start])
    nested = b"\0\0\0\0\7\0\0\0\1" * 200_000 + CONTENT[start : start + length]
    content = CONTENT[: start - 4] + len(nested).to_bytes(4) + nested + CONTENT[start + length :]
    with pytest.raises(InputError, match="a shape is damaged"):
        read_qpdata(image_with(content, tmp_path))


def test_the_rings_of_an_early_area_become_a_shape_with_a_hole():
    def rings(*lists):
        arrays = (b"\x75" + java_class(b"[F") + struct.pack(">i4f", 4, *values) for values in lists)
        return b"\x75" + java_class(b"[[F") + struct.pack(">i", len(lists)) + b"".join(arrays)

    fields = b"\0\2" + b"".join(b"[\0\1" + axis + b"\x74\0\3[[F" for axis in (b"x", b"y"))
    area = b"\x73" + java_class(b"qupath.lib.roi.AreaROI$SerializationProxy", fields)
    stream = parse(area + rings([0, 9, 9, 0], [1, 1, 3, 3]) + rings([0, 0, 9, 9], [1, 3, 3, 1]))
    (shape,) = read_rois(JavaObjects(stream), stream.top).shapes()
    assert shape.equals(shapely.box(0, 0, 9, 9) - shapely.box(1, 1, 3, 3))


@pytest.mark.data
@pytest.mark.parametrize("version", ["0.5.1", "0.6.0", "0.7.0"])
def test_projects_give_qupaths_own_154_objects_and_no_byte_changes(data, version):
    folder = data / "qupath-written" / version

    def hashes():
        return {p: p.is_file() and hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*")}

    before = hashes()
    (image,) = read_project(folder / "project")
    objects = read_qpdata(image)
    assert hashes() == before
    assert len(objects) == 154
    assert_matches_export(objects, folder / "objects.featurecollection.geojson")
    # Placing the flat export by position finds the hierarchy that QuPath stored.
    columns = ["parent_id", "core", "case_id", "grid_row", "grid_column"]
    stored = objects.set_index("object_id")[columns]
    for name in ("objects.array.geojson", "objects.featurecollection.geojson"):
        placed = read_geojson(folder / name).set_index("object_id").loc[stored.index, columns]
        pd.testing.assert_frame_equal(placed, stored)


@pytest.mark.qupath
def test_what_the_installed_qupath_saves_is_read(tmp_path):
    run_in_qupath(TINY.parent / "write_tiny.groovy", tmp_path)
    objects = read_qpdata(image_with((tmp_path / "data.qpdata").read_bytes(), tmp_path / "project"))
    assert_matches_export(objects, tmp_path / "objects.geojson")
