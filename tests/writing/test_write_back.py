import json
import shutil
import uuid

import numpy as np
import pandas as pd
import pytest
import shapely
from made_objects import cells, grid, tma, users
from projects import change, contents, new_project, write

from qpbridge.errors import InputError
from qpbridge.objects.ownership import claim, own_ids, users_labels, users_objects
from qpbridge.objects.table import join_tables, object_table
from qpbridge.qupath.install import find_installation
from qpbridge.qupath.project import read_project
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import Changes, write_results
from qpbridge.qupath.undo import undo
from qpbridge.qupath.writing import apply_results

pytestmark = pytest.mark.qupath


@pytest.fixture
def images(tmp_path):
    return new_project(tmp_path)


def read(image):
    """Through Paquo, which must agree with the parser."""
    [objects] = read_image_objects([image], "paquo")
    pd.testing.assert_frame_equal(objects, read_qpdata(image), check_exact=True)
    return objects


def by_id(objects):
    return objects.set_index("object_id").sort_index()


def scores(objects, **columns):
    return pd.DataFrame(columns, objects["object_id"])


def test_claimed_objects_come_back_exactly_and_still_ours(images):
    hole = shapely.Point(50.123, 50).buffer(30).difference(shapely.Point(50, 50).buffer(9.9))
    shapes = [
        hole,
        shapely.MultiPolygon([shapely.box(0.1, 0, 5, 5), shapely.box(7, 7, 9.33, 9)]),
        shapely.box(1.1, 2, 3, 4),
        shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]),
        shapely.LineString([(0.1, 0), (5, 5), (9, 2)]),
        shapely.MultiPoint([(1.5, 2), (3, 4)]),
        shapely.Point(70000.123, 4),
    ]
    columns = {
        "outline": shapes,
        "object_type": "annotation",
        "metadata": '{"note": "größer"}',
        "name": "a\\b",
    }
    drawn = claim(object_table(columns, pd.DataFrame({"Share": np.arange(7) / 7})), "drawn")
    made = join_tables([tma(), drawn, claim(cells().assign(object_type="tile"), "tiles", display=True)])
    written = write(change(images[0], added=made))
    assert (written.changed, written.added) == ([images[0].name], 26)
    back = read(images[0])
    assert sorted(own_ids(back)) == sorted(made["object_id"])
    same = [
        "object_type",
        "name",
        "classification",
        "parent_id",
        "missing",
        "grid_row",
        "grid_column",
        "case_id",
    ]
    same += ["Area µm^2", "DAB", "Share"]
    pd.testing.assert_frame_equal(by_id(back)[same], by_id(made)[same], check_exact=True)
    assert shapely.equals(by_id(back)["outline"].to_numpy(), by_id(made)["outline"].to_numpy()).all()
    summary = json.loads(images[0].data_file.with_name("summary.json").read_bytes())
    assert summary["hierarchy"]["objectTypeCounts"]["Cells"] == 10
    classes = json.loads((images[0].project.parent / "classifiers" / "classes.json").read_bytes())
    assert {"Tumor", "Ignore*", "Tumor: Positive"} <= {item["name"] for item in classes["pathClasses"]}


@pytest.mark.parametrize("object_type", ["annotation", "cell"])
def test_any_scribble_stays_ours(images, object_type):
    random = np.random.default_rng(0)
    vertices = random.uniform(-1e3, 2e5, (200, 1, 2)) + random.normal(0, 20, (200, 7, 2))
    vertices[::5, 3] = vertices[::5, 2]
    shapes = shapely.polygons(vertices)
    columns = {"outline": shapes, "nucleus": shapes[::-1], "object_type": object_type, "case_id": "P1"}
    values = pd.DataFrame({"x": np.resize([np.inf, -0.0, 1e-50, 16777217, np.nan], 200)})
    write(change(images[0], added=claim(object_table(columns, values), "scribbles")))
    assert len(own_ids(read(images[0]))) == 200


def test_objects_from_before_ids_are_read_alike_but_not_guessed_at(images):
    write(change(images[0], added=tma()))
    images[0].data_file.write_bytes(images[0].data_file.read_bytes().replace(b"Object ID", b"Any other"))
    with pytest.raises(InputError, match="no IDs yet"):
        write(change(images[0], values=scores(read(images[0]), risk=1)))


def test_repeating_a_run_or_a_folder_changes_no_byte(images, tmp_path):
    values = scores(tma()[:4], **{"qpbridge: risk": [0.1, 0.2, np.nan, 1 / 3], "classification": "High"})
    values.loc["root"] = [0.7, None]
    first = change(images[0], added=tma(), values=values)
    write(first)
    before = contents(images[0])
    assert write(first).changed == []
    assert (
        write(change(images[0], added=tma(), removed=own_ids(read(images[0])), values=values)).changed == []
    )
    assert contents(images[0]) == before


def test_a_new_run_replaces_only_our_objects(images):
    write(change(images[0], added=join_tables([tma(), users("annotation", name="mine")])))
    written = write(change(images[0], added=tma(shift=1), removed=own_ids(read(images[0]))))
    assert (written.added, written.removed) == (4, 4)  # the cells are the same, and move to the new cores
    back = by_id(read(images[0]))
    pd.testing.assert_series_equal(
        back[back["name"] != "mine"]["parent_id"], by_id(tma(shift=1))["parent_id"]
    )
    write(change(images[0], removed=own_ids(read(images[0]))))
    assert list(read(images[0])["name"]) == ["mine"]


def test_the_users_grid_is_never_replaced(images):
    write(change(images[0], added=tma()))
    with pytest.raises(InputError, match="TMA grid"):
        write(change(images[0], added=claim(grid(3, 3), "other")))


def test_a_prediction_never_replaces_a_users_class_nor_becomes_a_label(images):
    theirs = join_tables([users("cell", number=1, classification="Stroma"), users("cell", number=2)])
    write(change(images[0], added=theirs))
    before = read(images[0])
    for name in ("High", "Low"):
        written = write(change(images[0], values=scores(theirs, classification=name, **{"qpbridge: p": 0.5})))
        after = read(images[0])
        assert (written.kept_classes, list(after["classification"])) == (1, ["Stroma", name])
        assert list(users_labels(after).dropna()) == ["Stroma"]
        pd.testing.assert_frame_equal(users_objects(after), before)
    write(change(images[0], values=scores(theirs, classification=None, **{"qpbridge: p": np.nan})))
    pd.testing.assert_frame_equal(read(images[0]), before)


@pytest.mark.parametrize(
    "fault", ["changed", "unknown", "renamed", "cut", "cut after objects", "zip", "cycle"]
)
def test_a_fault_in_the_last_image_is_reported_before_any_changes(images, tmp_path, fault):
    write(*(change(image, added=tma()) for image in images))
    last, values, added = images[1], scores(tma(), risk=0.5), tma()
    if fault == "unknown":
        values = values.rename({values.index[0]: str(uuid.UUID(int=7))})
    if fault == "cycle":
        added = users("annotation", str(uuid.UUID(int=1, version=4)))
    changes = [change(images[0], values=scores(tma(), risk=0.5)), change(last, values=values, added=added)]
    write_results(tmp_path / "out", changes)
    if fault == "changed":
        write(change(last, added=users("annotation")))
    if fault == "renamed":
        last.project.write_text(last.project.read_text().replace('rbung 1.tif",\n      "meta', '",\n"meta'))
    if fault.startswith("cut"):
        last.data_file.write_bytes(last.data_file.read_bytes()[: -3 if "after" in fault else -2000])
    if fault == "zip":
        archive = tmp_path / "out" / "image-2.zip"
        archive.write_bytes(archive.read_bytes().replace(np.float64(0.5).tobytes(), bytes(8), 1))
    before = contents(last)
    causes = {"changed": "has changed", "unknown": "unknown", "renamed": "no such image", "cycle": "inside"}
    with pytest.raises(InputError, match=f"'Färbung 1.tif': .*{causes.get(fault, 'damaged')}"):
        apply_results(last.project, tmp_path / "out")
    assert contents(last) == before


@pytest.mark.parametrize("keep", [0, 4, 300, 0.5, -1])
def test_a_cut_file_is_never_read_as_empty(images, keep):
    write(change(images[0], added=tma()))
    data = images[0].data_file.read_bytes()
    images[0].data_file.write_bytes(data[: int(keep * len(data)) if keep == 0.5 else keep])
    with pytest.raises(InputError, match="damaged"):
        list(read_image_objects(images, "paquo"))


def test_a_save_that_qupath_did_not_finish_is_not_overwritten(images):
    write(change(images[0], added=tma()))
    images[0].data_file.rename(images[0].data_file.with_name("data.qpdata.bkp"))
    with pytest.raises(InputError, match="stopped while it saved"):
        write(Changes(images[0], None, added=tma()))


def test_a_missing_slide_is_reported(images):
    images[0].slide.unlink()
    if find_installation().version.startswith("0.5"):
        with pytest.raises(InputError, match="without its slide"):
            write(change(images[0], added=tma()))
    else:
        assert "Färbung 0.tif" in str(write(change(images[0], added=tma())))
        assert len(read(images[0])) == 14


def test_undo_restores_every_byte_step_by_step(images):
    states = [contents(images[0])]
    for changes in ([change(image, added=tma()) for image in images], None):
        write(*changes or [change(images[1], values=scores(tma(), risk=1, classification="New"))])
        states.append(contents(images[0]))
    assert undo(images[0].project).images == [images[1].name]
    assert contents(images[0]) == states[1] != states[2]
    undo(images[0].project.parent)
    assert contents(images[0]) == states[0]
    with pytest.raises(InputError, match="no write"):
        undo(images[0].project)


def test_undo_gives_up_later_work_only_by_force(images):
    empty = contents(images[0])
    write(*(change(image, added=tma()) for image in images))
    shutil.copy(images[1].data_file, images[0].data_file)
    edited = contents(images[0])
    with pytest.raises(InputError, match="was saved after"):
        undo(images[0].project)
    assert contents(images[0]) == edited
    undo(images[0].project, force=True)
    assert contents(images[0]) == empty


def test_only_the_last_five_writes_are_kept(images):
    for number in range(7):
        write(change(images[0], values=pd.DataFrame({"n": [number]}, ["root"])))
    assert len(list((images[0].project.parent / ".qpbridge-undo").glob("0*"))) == 5


@pytest.mark.data
@pytest.mark.parametrize("version", ["0.5.1", "0.6.0", "0.7.0"])
def test_qupaths_own_projects_are_read_untouched_and_written_without_loss(data, tmp_path, version):
    shutil.copytree(data / "qupath-written" / version, tmp_path / "copy", copy_function=shutil.copyfile)
    [image] = read_project(tmp_path / "copy" / "project")
    files = contents(image)
    before = read(image)
    exported = json.loads((tmp_path / "copy" / "objects.array.geojson").read_bytes())
    assert sorted(before["object_id"]) == sorted(feature["id"] for feature in exported)
    assert contents(image) == files
    if not find_installation().version.startswith("0.5"):
        write(change(image, values=scores(before, **{"qpbridge: n": np.arange(154.0)})))
        after = read(image)
        assert list(after.pop("qpbridge: n")) == list(range(154))
        pd.testing.assert_frame_equal(after, before, check_exact=True)
        for kept in (
            b"setImageType(",
            b"setColorDeconvolutionStains(",
            b"BRIGHTFIELD_H_DAB",
            b"Hematoxylin",
        ):
            assert image.data_file.read_bytes().count(kept) == files[image.data_file].count(kept) > 0
