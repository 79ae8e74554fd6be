import sys

import numpy as np
import pandas as pd
import pytest
import shapely
from reading_cases import TINY, image_with

from qpbridge.errors import InputError
from qpbridge.objects import files
from qpbridge.objects.files import read_object_file, write_objects
from qpbridge.objects.table import join_tables, measurement_names, object_table, positions
from qpbridge.qupath.project import read_project
from qpbridge.qupath.qpdata import read_qpdata

EXPORT = "Image\tName\tClass\tParent\tCentroid X µm\tCentroid Y µm\tCell: Area µm^2\n"


@pytest.fixture
def tiny(tmp_path):
    return read_qpdata(image_with((TINY / "data.qpdata").read_bytes(), tmp_path / "project"))


@pytest.fixture
def read(tmp_path):
    def run(name, text, pixel_size_um=None, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return read_object_file(tmp_path / name, pixel_size_um)

    return run


def test_parquet_keeps_everything(tiny, tmp_path):
    write_objects(tiny, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(read_object_file(tmp_path / "out.parquet"), tiny)


def test_parquet_of_a_later_version_is_refused(tiny, tmp_path, monkeypatch):
    write_objects(tiny, tmp_path / "out.parquet")
    monkeypatch.setattr(files, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="later version"):
        read_object_file(tmp_path / "out.parquet")


def test_csv_has_centroids_and_the_patient_on_every_row_of_a_core(tiny, tmp_path):
    write_objects(tiny, tmp_path / "out.csv")
    again = read_object_file(tmp_path / "out.csv")
    same = tiny.columns.drop(["outline", "nucleus", "case_id"])
    pd.testing.assert_frame_equal(again[same], tiny[same])
    np.testing.assert_allclose(positions(again), positions(tiny), atol=1e-3)
    assert again["name"][again["case_id"] == "007"].tolist() == ["A-1", "outer", "inner", "deep"]


def test_h5ad(tiny, tmp_path):
    anndata = pytest.importorskip("anndata")
    write_objects(tiny, tmp_path / "out.h5ad")
    stored = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert list(stored.obs_names) == tiny["object_id"].tolist()
    assert list(stored.var_names) == measurement_names(tiny)
    np.testing.assert_array_equal(stored.X, tiny[measurement_names(tiny)])
    np.testing.assert_array_equal(stored.obsm["spatial"], positions(tiny))
    classes = tiny["classification"].fillna("Unclassified")
    assert stored.obs["classification"].astype("str").tolist() == classes.tolist()


def test_a_failed_write_leaves_the_old_file(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    (folder := tmp_path / "out").mkdir()
    (folder / "old.h5ad").write_text("old")
    with pytest.raises(InputError, match="pip install"):
        write_objects(tiny, folder / "old.h5ad")
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".geojson", ".h5ad"])
def test_no_objects_still_make_a_file(tmp_path, suffix):
    if suffix == ".h5ad":
        pytest.importorskip("anndata")
    (path,) = write_objects(object_table({"outline": []}), tmp_path / f"out{suffix}")
    assert path.exists() if suffix == ".h5ad" else read_object_file(path).empty


def test_geojson_is_a_file_for_each_image_with_a_safe_name(tiny, tmp_path):
    objects = join_tables([tiny.assign(image=name) for name in ("../a", "..:A", "b")])
    paths = write_objects(objects, tmp_path / "out.geojson")
    assert len({path.name.lower() for path in paths}) == 3
    assert all(path.parent == tmp_path and len(read_object_file(path)) == len(tiny) for path in paths)


@pytest.mark.parametrize(
    ("micro", "encoding"), [("µ", "utf-8"), ("µ", "cp1252"), ("\u03bc", "utf-16"), ("Âµ", "utf-8")]
)
def test_an_old_measurement_table_from_any_system(read, micro, encoding):
    text = EXPORT.replace("µ", micro) + "a.svs\tTumor\tTumor\tB-2\t10,5\t20\t1,234\n"
    cell = read("cells.txt", text, 0.5, encoding).iloc[0]
    assert cell[["image", "object_type", "classification", "core"]].tolist() == [
        "a.svs",
        "cell",
        "Tumor",
        "B-2",
    ]
    assert (cell["outline"], cell["Cell: Area µm^2"]) == (shapely.Point(21, 40), 1.234)
    assert pd.isna(cell["name"])


def test_microns_are_never_taken_for_pixels(read, tmp_path):
    cells = read("cells.tsv", EXPORT + "a.svs\t\t\tImage\t10\t20\t1\n")
    assert (cells["outline"][0], cells["Centroid X µm"][0]) == (None, 10)
    with pytest.raises(InputError, match="pixel size"):
        write_objects(cells, tmp_path / "out.geojson")


def test_points_are_grouped_by_class(read):
    points = read("points.tsv", "x\ty\tclass\tcolor\t\n1\t2\tTumor\t-1\n3\t4\t\t-1\n5\t6\tTumor\t-1\n")
    assert points["classification"].fillna("").tolist() == ["Tumor", ""]
    assert points["outline"][0] == shapely.MultiPoint([(1, 2), (5, 6)])


def region(kind, vertices, negative=0):
    points = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in vertices)
    return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{points}</Vertices></Region>'


def test_imagescope_cuts_negative_regions_out_of_their_own_layer(read):
    square, hole = [(0, 0), (10, 0), (10, 10), (0, 10)], [(2, 2), (4, 2), (4, 4), (2, 4)]
    layers = {
        "Tumor": region(1, square) + region(0, hole, negative=1),
        "Stroma": region(2, [(0, 0), (20, 10)]) + region(4, [(0, 0), (3, 4)]),
    }
    text = "".join(f'<Annotation Name="{k}"><Regions>{v}</Regions></Annotation>' for k, v in layers.items())
    objects = read("a.xml", f"<Annotations>{text}</Annotations>")
    assert objects["classification"].tolist() == ["Tumor", "Stroma", "Stroma"]
    np.testing.assert_allclose(objects.area, [96, 50 * np.pi, 0], rtol=1e-3)
    assert objects.length[2] == 5


def test_asap_with_decimal_commas(read):
    dot = '<Annotation Type="Dot" PartOfGroup="None"><Coordinates><Coordinate X="1,5" Y="2"/></Coordinates>'
    objects = read(
        "a.xml", f"<ASAP_Annotations><Annotations>{dot}</Annotation></Annotations></ASAP_Annotations>"
    )
    assert objects["outline"][0] == shapely.Point(1.5, 2)
    assert objects["classification"].isna().all()
    assert read("b.xml", "<ASAP_Annotations/>").empty


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY b "c"><!ENTITY d "&b;&b;">]><Annotations>&d;</Annotations>',
            "DOCTYPE",
        ),
        ("a.xml", "<Annotations><Annotation>", "not valid XML"),
        ("a.xml", "<svg/>", "not from ASAP or ImageScope"),
        ("a.csv", "Image,Score\na,1\n", "no coordinates"),
        ("a.csv", "field,x,y\na,1,2\n", "plain cell table, which"),
        ("a.parquet", "text", "as Parquet"),
        ("data.qpdata", "", "project's folder"),
        ("a.docx", "", "not a known file"),
    ],
)
def test_refusals_give_the_true_reason(read, name, text, reason):
    with pytest.raises(InputError, match=reason):
        read(name, text)


@pytest.mark.data
@pytest.mark.parametrize("version", ["0.5.1", "0.6.0", "0.7.0"])
def test_measurement_tables_agree_with_their_project(data, version):
    folder = data / "qupath-written" / version
    stored = read_qpdata(read_project(folder / "project")[0])
    exported = join_tables(read_object_file(path, 0.5) for path in folder.glob("*.tsv"))
    exported = exported.set_index("object_id").loc[stored["object_id"]].reset_index()
    same = ["image", "object_type", "name", "classification", "core", "missing", "case_id"]
    for names in (same, measurement_names(stored)):
        pd.testing.assert_frame_equal(exported[names], stored[names], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(positions(exported), positions(stored), atol=0.5)


@pytest.mark.data
def test_every_users_file_is_read_or_refused_with_its_reason(data):
    paths = [*data.glob("annotations/*/*"), *data.glob("qupath-user-files/[gm]*/*")]
    outcomes = {}
    for path in paths:
        try:
            objects = read_object_file(path, 0.5)
            assert np.isfinite(positions(objects)).all()
            outcomes[path.name] = objects["object_type"].value_counts().to_dict()
        except InputError as error:
            outcomes[path.name] = "no coordinates" in str(error) and "no coordinates"
    drawn = {path.name: path.read_text().count("<Coordinates>") for path in data.glob("annotations/asap/*")}
    assert outcomes == {
        **{name: {"annotation": count} for name, count in drawn.items()},
        "TCGA-EJ-5518-01Z-00-DX1.xml": {"annotation": 4},
        "Single_cells.geojson": {"cell": 121, "annotation": 10},
        "TD_01_verysmall_mIF.geojson": {"annotation": 9},
        "region_annotation_results.geojson": {"cell": 1},
        "CaseKI67J_0003.csv": "no coordinates",
        "TMA cores.txt": {"tmaCore": 1},
        "cells_measurements_annotations.tsv": {"annotation": 4044},
        "points.tsv": {"annotation": 1},
        "test_object_detection.tsv": {"cell": 9},
    }


@pytest.mark.data
def test_imagescope_areas_are_those_that_it_recorded(data):
    objects = read_object_file(data / "annotations" / "imagescope" / "TCGA-EJ-5518-01Z-00-DX1.xml")
    np.testing.assert_allclose(objects.area, [29046449.6, 641099844.1, 3853031.2, 8308723.7], rtol=2e-3)
