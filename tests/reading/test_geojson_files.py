import json

import numpy as np
import pandas as pd
import pytest
import shapely
from reading_cases import TINY, assert_matches_export, image_with, run_in_qupath

from qpanalysis.shapes import ellipses
from qpbridge.errors import InputError
from qpbridge.objects.geojson import read_geojson, write_geojson
from qpbridge.objects.hierarchy import place_by_position
from qpbridge.objects.table import join_tables, object_table, stable_ids
from qpbridge.qupath.qpdata import read_qpdata


def feature(shape, identifier=None, **properties):
    return {
        "type": "Feature",
        "id": identifier,
        "geometry": shape.__geo_interface__,
        "properties": properties,
    }


def read(content, folder):
    (folder / "in.geojson").write_text(content if isinstance(content, str) else json.dumps(content))
    return read_geojson(folder / "in.geojson")


def awkward_objects():
    """Shapes that cross themselves, or do once rounded, or vanish; and awkward text and numbers."""
    random = np.random.default_rng(0)
    scales = random.choice([0.004, 0.03, 0.3, 30], (300, 1, 1))
    shapes = [
        *shapely.polygons(100 + random.random((300, 7, 2)) * scales),
        shapely.Polygon([(0, 0), (1, 1), (2, 2)]),
        shapely.MultiPolygon([shapely.box(0, 0, 2, 2), shapely.box(1, 1, 3, 3)]),
        shapely.GeometryCollection([shapely.box(0, 0, 2, 2), shapely.Point(9, 9)]),
        shapely.LineString([(1, 1), (1.001, 1)]),
        shapely.Polygon(),
        *ellipses(np.array([[10.123, 20.456, 1210.7, 1220.9]])),
    ]
    count = len(shapes)
    columns = {
        "object_id": stable_ids(pd.Series([None] * count, dtype="str"), "awkward"),
        "object_type": ["cell"] * (count - 1) + ["tmaCore"],
        "name": np.resize(['"quoted"\\\n', "µ🔬", None], count),
        "classification": np.resize(["A: B: C", "Tumor", None, "two\nlines", " : "], count),
        "outline": shapes,
        "nucleus": [*shapes[:300], *[None] * (count - 300)],
    }
    values = {'a "b"': np.resize([np.nan, np.inf, -np.inf, 1e-20, 3], count), "none": np.nan}
    return object_table(columns, pd.DataFrame(values))


def test_qupaths_export_is_read():
    assert_matches_export(read_geojson(TINY / "objects.geojson"), TINY / "objects.geojson")


def test_writing_then_reading_keeps_everything(tmp_path):
    objects = read_qpdata(image_with((TINY / "planes.qpdata").read_bytes(), tmp_path))
    write_geojson(objects, tmp_path / "out.geojson")
    again = read_geojson(tmp_path / "out.geojson")
    same = objects.dropna(axis=1, how="all").columns.drop(
        ["project", "image", "parent_id", "outline", "nucleus"]
    )
    pd.testing.assert_frame_equal(again[same], objects[same])
    assert shapely.hausdorff_distance(again["outline"].array, objects["outline"].array).max() < 0.01
    # Reading places the detached cell, and nothing else moves.
    assert objects["name"][again["parent_id"].fillna("") != objects["parent_id"].fillna("")].tolist() == [
        "detached"
    ]


def test_written_shapes_are_rounded_and_valid_in_strict_json(tmp_path):
    objects = awkward_objects()
    write_geojson(objects, tmp_path / "out.geojson")
    features = json.loads((tmp_path / "out.geojson").read_text("utf-8"), parse_constant=pytest.fail)[
        "features"
    ]
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    vertices = shapely.get_coordinates(shapes)
    assert [feature["id"] for feature in features] == objects["object_id"].tolist()
    assert shapely.is_valid(shapes).all()
    assert shapely.is_empty(shapes).sum() == 1
    assert (vertices == vertices.round(2)).all()
    assert [n for n, feature in enumerate(features) if "isEllipse" in feature["geometry"]] == [
        len(shapes) - 1
    ]
    np.testing.assert_array_equal(read_geojson(tmp_path / "out.geojson")['a "b"'], objects['a "b"'])


@pytest.mark.qupath
def test_qupath_imports_what_we_write(tmp_path):
    tiny = read_qpdata(image_with((TINY / "data.qpdata").read_bytes(), tmp_path))
    objects = join_tables([tiny, awkward_objects()]).assign(project="p", image="i")
    write_geojson(objects, tmp_path / "ours.geojson")
    (tmp_path / "again.groovy").write_text(
        "import qupath.lib.io.PathIO\n"
        "PathIO.exportObjectsAsGeoJSON(new File(args[1]), PathIO.readObjects(new File(args[0])))"
    )
    run_in_qupath(tmp_path / "again.groovy", tmp_path / "ours.geojson", tmp_path / "theirs.geojson")
    ours, theirs = (read_geojson(tmp_path / f"{name}.geojson") for name in ("ours", "theirs"))
    assert theirs["object_id"].tolist() == objects["object_id"].tolist()
    same = ["object_type", "name", "classification", "missing", "case_id", "Area µm^2", 'a "b"']
    pd.testing.assert_frame_equal(theirs[same], ours[same], atol=0)
    for column in ("outline", "nucleus"):
        assert np.nanmax(shapely.distance(theirs[column].array, ours[column].array)) == 0
        np.testing.assert_allclose(theirs[column].area, ours[column].area, rtol=1e-4, atol=1e-3)
    assert (tmp_path / "theirs.geojson").read_text("utf-8").count("isEllipse") == 7


def test_several_images_do_not_share_a_file(tmp_path):
    objects = object_table({"image": ["a", "b"], "outline": [shapely.Point(0, 0)] * 2})
    with pytest.raises(InputError, match="one image"):
        write_geojson(objects, tmp_path / "out.geojson")


def test_no_objects(tmp_path):
    write_geojson(object_table({"outline": []}), tmp_path / "out.geojson")
    assert read_geojson(tmp_path / "out.geojson").empty


def test_old_style_features(tmp_path):
    values = [{"name": "a", "value": float("nan")}, {"name": "b", "value": "NaN"}, {"name": "c", "value": 2}]
    old = feature(shapely.box(0, 0, 1, 1), "PathCellObject", measurements=values)
    old["properties"]["classification"] = {"name": "Tumor:Positive", "colorRGB": -1}
    objects = read([old, old], tmp_path)
    assert objects.loc[0, ["object_type", "classification", "c"]].tolist() == ["cell", "Tumor: Positive", 2]
    assert objects[["a", "b"]].isna().all(axis=None)
    assert objects["object_id"].is_unique


def test_nested_children_keep_their_parent_wherever_they_lie(tmp_path):
    child = feature(shapely.Point(99, 99), "child", objectType="detection")
    core = feature(shapely.box(0, 0, 9, 9), "core", objectType="tmaCore", name="A-1", childObjects=[child])
    root = {"type": "Feature", "properties": {"objectType": "root", "childObjects": [core]}}
    objects = read(root, tmp_path).set_index("object_id")
    assert len(objects) == 2
    assert objects.loc["child", ["parent_id", "core"]].tolist() == ["core", "A-1"]


def test_a_bare_geometry_with_heights_is_an_annotation(tmp_path):
    objects = read(
        {"type": "Polygon", "coordinates": [[[0, 0, 5], [4, 0, 5], [4, 4, 5], [0, 0, 5]]]}, tmp_path
    )
    assert (objects["object_type"][0], objects.area[0], objects.has_z[0]) == ("annotation", 8, False)


def test_placing_by_position():
    shapes = {
        "core": ("tmaCore", shapely.box(40, 40, 60, 60)),
        "slide": ("annotation", shapely.box(0, 0, 100, 100)),
        "twin": ("annotation", shapely.box(0, 0, 100, 100)),
        "tissue": ("annotation", shapely.box(41, 41, 62, 59)),
        "inside": ("cell", shapely.Point(40.5, 50)),
        "outside": ("cell", shapely.Point(200, 200)),
    }
    types, outlines = map(list, zip(*shapes.values(), strict=True))
    columns = {"object_id": list(shapes), "name": list(shapes), "object_type": types, "outline": outlines}
    placed = place_by_position(object_table(columns))
    assert placed["parent_id"].fillna("").tolist() == ["", "twin", "", "slide", "core", ""]
    assert placed["core"].fillna("").tolist() == ["core", "", "", "core", "core", ""]


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "FeatureCollection", "features": [',
        '{"pathClasses": []}',
        "3",
        '[{"type": "Feature", "geometry": null}]',
        '{"type": "Point", "coordinates": [NaN, 1]}',
        '{"type": "Polygon", "coordinates": [[["a", 1]]]}',
        '{"type": "Blob", "coordinates": []}',
        "[" * 10**5,
    ],
    ids=range(8),
)
def test_bad_geojson_is_an_error(tmp_path, text):
    with pytest.raises(InputError, match=r"in\.geojson"):
        read(text, tmp_path)
