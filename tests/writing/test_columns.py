import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from made_objects import tma, users
from projects import change, contents, new_project, write

import qpbridge
from qpbridge.errors import InputError
from qpbridge.objects.files import write_objects
from qpbridge.objects.table import measurement_names


@pytest.fixture
def images(tmp_path):
    images = new_project(tmp_path)
    write(*(change(image, added=tma(seed=2 * number)) for number, image in enumerate(images)))
    return images


def cells_of(images):
    return qpbridge.read_objects(images[0].project.parent).query("object_type == 'cell'")


def test_importing_the_package_loads_nothing():
    code = "import sys, qpbridge; print({'numpy', 'jpype'} & set(sys.modules), 'undo' in dir(qpbridge))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set() True"


@pytest.mark.data
def test_projects_and_files_are_read_together(data):
    folder = data / "qupath-written" / "0.6.0"
    objects = qpbridge.read_objects(
        folder / "project", str(folder / "objects.array.geojson"), reader="parser"
    )
    assert objects["object_id"].value_counts().tolist() == [2] * 154
    with pytest.raises(InputError, match="no image 'other'"):
        qpbridge.read_objects(folder / "project", images="other")


@pytest.mark.qupath
class TestNotebook:
    def test_columns_land_on_the_right_objects_in_any_order(self, images):
        before = cells_of(images)
        edited = before.assign(twice=2 * before["Area µm^2"], flag=before["DAB"].isna(), classification="New")
        written = qpbridge.write_columns(
            edited.sample(frac=1, random_state=0), ["twice", "flag", "classification"]
        )
        after = cells_of(images)
        assert written.updated == 20
        assert (after["qpbridge: twice"] == 2 * after["Area µm^2"]).all()
        assert (after["qpbridge: flag"] == after["DAB"].isna()).all()
        assert (after["classification"] == "New").all()
        pd.testing.assert_frame_equal(after[["object_id", "parent_id"]], before[["object_id", "parent_id"]])
        assert "jpype" not in sys.modules or not sys.modules["jpype"].isJVMStarted()

    def test_one_reading_serves_writes_and_undos_but_not_after_anothers_save(self, images):
        cells = cells_of(images).assign(a=1, b=2)
        qpbridge.write_columns(cells, "a")
        qpbridge.write_columns(cells, "b")
        qpbridge.undo(str(images[0].project))
        assert qpbridge.write_columns(cells, "b", prefix="").updated == 20
        write(change(images[1], added=users("annotation")))
        with pytest.raises(InputError, match="changed since it was read"):
            qpbridge.write_columns(cells, "b")
        assert measurement_names(cells_of(images)) == ["Area µm^2", "DAB", "qpbridge: a", "b"]

    def test_ids_alone_find_their_images_unless_images_share_them(self, images):
        scores = cells_of(images).set_index("object_id")[["DAB"]]
        assert len(qpbridge.write_columns(scores, "DAB", project=images[0].project).changed) == 2
        shutil.copy(images[0].data_file, images[1].data_file)
        with pytest.raises(InputError, match="several images"):
            qpbridge.write_columns(scores[:3], "DAB", project=images[0].project)

    @pytest.mark.parametrize(
        ("rows", "column", "message"),
        [
            ([0], "DBA", "Did you mean 'DAB'"),
            ([0], "core", "not a column of numbers"),
            ([0, 0], "DAB", "one row"),
        ],
    )
    def test_bad_columns_are_refused(self, images, rows, column, message):
        with pytest.raises(InputError, match=message):
            qpbridge.write_columns(cells_of(images).iloc[rows], column)


@pytest.mark.qupath
class TestImport:
    @pytest.mark.parametrize("name", ["objects.csv", "objects.parquet"])
    def test_an_export_comes_back_with_only_what_is_new(self, images, tmp_path, name):
        objects = qpbridge.read_objects(images[0].project)
        before = contents(images[0])
        write_objects(objects, tmp_path / name)
        assert qpbridge.import_table(images[0].project, tmp_path / name).changed == []
        assert contents(images[0]) == before
        write_objects(objects.assign(score=np.arange(28) / 4), tmp_path / name)
        qpbridge.import_table(images[0].project, tmp_path / name)
        after = qpbridge.read_objects(images[0].project)
        assert list(after.pop("qpbridge: score")) == list(np.arange(28) / 4)
        pd.testing.assert_frame_equal(after, objects)

    def test_a_german_spreadsheet_with_qupaths_headings(self, images, tmp_path):
        ids = cells_of(images).dropna(subset="classification")["object_id"].iloc[[0, -1]].tolist()
        text = f"Object ID;Class;Größe;Notiz\n{ids[0].upper()};Tumör:Rand;0,5;gut\n{ids[1]};;1,25;\n"
        (tmp_path / "t.csv").write_text(text, "cp1252")
        qpbridge.import_table(images[0].project, tmp_path / "t.csv")
        after = cells_of(images).set_index("object_id").loc[ids]
        assert list(after["qpbridge: Größe"]) == [0.5, 1.25]
        assert after["classification"].iloc[0] == "Tumör: Rand"
        assert after["classification"].notna().all()  # a blank erases no class

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("id,score\n{0},1", "no column `object_id`"),
            ("object_id,score\n{0},1\n{1},2\n{2},3o", "'3o' in row 4"),
            ("object_id,score\n{0},1\n,2", "no object ID in row 3"),
            ("object_id,score\n{0},1\ncell 7,2", "no object has: cell 7"),
            ("object_id,image,score\n{0},other.tif,1", "image 'other.tif'"),
            ("object_id,note\n{0},fine", "nothing to write"),
        ],
    )
    def test_a_bad_table_changes_nothing(self, images, tmp_path, text, message):
        (tmp_path / "t.csv").write_text(text.format(*cells_of(images)["object_id"]))
        before = contents(images[0])
        with pytest.raises(InputError, match=message):
            qpbridge.import_table(images[0].project, tmp_path / "t.csv")
        assert contents(images[0]) == before
