import hashlib
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import shapely
from made_objects import cells, tma, users
from projects import change, new_project

from qpbridge.errors import InputError
from qpbridge.qupath.results import data_digest, write_results
from qpbridge.qupath.undo import UNDO_FOLDER, undo


@pytest.fixture
def images(tmp_path):
    return new_project(tmp_path)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_folder_repeats_byte_for_byte_and_drops_earlier_images(images, tmp_path):
    write_results(tmp_path / "a", [change(image, added=tma()) for image in images])
    for name in "ab":
        write_results(tmp_path / name, [change(images[0], added=tma())])
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert sorted(files(tmp_path / "a")) == ["image-1.zip", "results.json"]


def test_rings_are_stored_without_their_closing_vertex(images, tmp_path):
    triangle = users("detection", outline=[shapely.Polygon([(0, 0), (4, 0), (0, 3)])])
    write_results(tmp_path / "a", [change(images[0], added=triangle)])
    with zipfile.ZipFile(tmp_path / "a" / "image-1.zip") as archive:
        assert list(np.frombuffer(archive.read("added/outline.vertices"), "<f4")) == [0, 0, 4, 0, 0, 3]


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ({"added": cells()}, "not object IDs"),
        ({"added": tma().drop(1)}, "do not fill a grid"),
        ({"added": users("annotation", outline=[None])}, "needs an outline"),
        ({"added": users("nucleus")}, "one of the types"),
        ({"values": pd.DataFrame({"a": [1, 2]}, ["root", "root"])}, "more than one row"),
        ({"removed": ["7"]}, "not object IDs"),
    ],
)
def test_bad_changes_leave_the_earlier_results(images, tmp_path, what, message):
    write_results(tmp_path / "a", [change(images[0], added=tma())])
    before = files(tmp_path / "a")
    with pytest.raises(InputError, match=message):
        write_results(tmp_path / "a", [change(images[0]), change(images[1], **what)])
    assert files(tmp_path / "a") == before


def test_the_digest_is_the_data_files_sha256(images):
    assert data_digest(images[0]) is None
    images[0].data_file.parent.mkdir(parents=True)
    images[0].data_file.write_bytes(b"abc")
    assert data_digest(images[0]).startswith("ba7816bf8f01cfea")


@pytest.mark.parametrize(
    ("name", "copy", "message"),
    [("project.qpproj", b"old", "cannot be read"), ("classifiers/classes.json", b"cut", "damaged")],
)
def test_undo_refuses_a_damaged_record_or_copy(images, name, copy, message):
    base = images[0].project.parent
    now, old = (base / name).read_bytes(), base / UNDO_FOLDER / "000001" / "old" / name
    old.parent.mkdir(parents=True)
    old.write_bytes(copy)
    digests = {"before": hashlib.sha256(b"old").hexdigest(), "after": hashlib.sha256(now).hexdigest()}
    record = {"version": 1, "time": "2020-01-01T00:00:00Z", "images": [], "files": {name: digests}}
    (base / UNDO_FOLDER / "000001" / "record.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=message):
        undo(base)
    assert (base / name).read_bytes() == now
