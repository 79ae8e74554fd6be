"""Simulated cells, in the layouts that other tools write."""

import json
import uuid

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from shapely.geometry import mapping

import qpbridge
from qpanalysis.shapes import ellipses

COUNT = 64
CENTRES = 40.0 * np.indices((8, 8)).reshape(2, -1).T + 30
RADII = np.random.default_rng(0).uniform(5, 10, (COUNT, 2))
NUCLEI = shapely.simplify(ellipses(np.hstack([CENTRES - RADII, CENTRES + RADII])), 0.2)
CLASSES = np.where(np.arange(COUNT) % 4, "Neoplastic", "Inflammatory").tolist()
FIELD = shapely.box(0, 0, 1000, 500)


def feature(shape, identified=False, **properties):
    identity = {"id": str(uuid.uuid4())} if identified else {}
    return {"type": "Feature", **identity, "geometry": mapping(shape), "properties": properties}


def collection(features):
    return {"type": "FeatureCollection", "features": list(features)}


def each(shapes=NUCLEI, **properties):
    pairs = zip(shapes, CLASSES, strict=True)
    return [feature(shape, classification={"name": name}, **properties) for shape, name in pairs]


def by_class(gather=shapely.multipolygons, shapes=NUCLEI, **properties):
    return [
        feature(
            gather(shapes[np.equal(CLASSES, name)]),
            True,
            objectType="annotation",
            classification={"name": name, "color": [255, 0, 0]},
            **properties,
        )
        for name in sorted(set(CLASSES))
    ]


def frame(shapes=NUCLEI):
    return gpd.GeoDataFrame(
        {"cell_id": range(COUNT), "cell_type": CLASSES, "CD8": RADII[:, 0]}, geometry=shapes
    )


def hover_net():
    nuclei = {
        str(n): {
            "centroid": CENTRES[n].tolist(),
            "contour": shapely.get_coordinates(NUCLEI[n])[:-1].tolist(),
            "type_prob": 0.9,
            "type": 1 + (CLASSES[n] == "Inflammatory"),
        }
        for n in range(COUNT)
    }
    return {"mag": 40, "nuc": nuclei}


DETECTORS = {
    "CellViT": by_class,
    "CellViT's cell_detection": lambda: by_class(shapely.multipoints, shapely.points(CENTRES)),
    "HoVer-NeXt": lambda: collection(each(shapely.boundary(NUCLEI), Type="Polygon")),
    "HoVer-Net": hover_net,
    "HoVer-Net, converted": lambda: each(isLocked=False),
    "InstanSeg": lambda: collection(each(object_type="detection")),
    "labels as annotations": lambda: each(object_type="annotation"),
    "StarDist in QuPath": lambda: collection(each(identified=True, objectType="detection")),
    "GeoPandas": lambda: json.loads(frame().to_json()),
    "GeoPandas points": lambda: json.loads(frame(shapely.points(CENTRES)).to_json()),
}
ANNOTATIONS = {
    "nuclei drawn in QuPath": lambda: collection(each(identified=True, objectType="annotation")),
    "nuclei drawn in QuPath 0.3": lambda: each(object_type="annotation", isLocked=False),
    "merged in QuPath": lambda: collection(by_class()),
    "a pixel classifier's": lambda: by_class(isLocked=True),
    "counting points": lambda: by_class(shapely.multipoints, shapely.points(CENTRES)),
    "a few small shapes": lambda: each()[:10],
    "glands": lambda: each(shapely.transform(NUCLEI, lambda xy: 10 * xy)),
    "tiles": lambda: each(shapely.box(*CENTRES.T, *(CENTRES + 32).T)),
    "a mask with specks": lambda: [*each(), feature(shapely.box(500, 0, 2000, 2000))],
    "lines": lambda: each(shapely.boundary(NUCLEI)),
}


def saved(content, folder, name="slide"):
    (path := folder / f"{name}.geojson").write_text(json.dumps(content), "utf-8")
    return path


@pytest.mark.parametrize("tool", DETECTORS)
def test_each_cell_is_one_detection_with_its_class(tool, cli, tmp_path):
    cli("export", saved(DETECTORS[tool](), tmp_path, tool), "--out", tmp_path / "cells.parquet")
    cells = qpbridge.read_objects(tmp_path / "cells.parquet")
    cells = cells.iloc[np.lexsort(cells.centroid.get_coordinates().round().T.to_numpy()[::-1])]
    assert set(cells["object_type"]) == {"detection"}
    assert cells["object_id"].nunique() == COUNT
    np.testing.assert_allclose(cells.centroid.get_coordinates(), CENTRES, atol=0.2)
    assert (
        cells["classification"].replace({"Type 1": "Neoplastic", "Type 2": "Inflammatory"}).tolist()
        == CLASSES
    )
    if not tool.endswith(("points", "detection")):
        np.testing.assert_allclose(cells.area, shapely.area(NUCLEI))


@pytest.mark.parametrize("kind", ANNOTATIONS)
def test_annotations_stay_annotations(kind, tmp_path):
    content = ANNOTATIONS[kind]()
    objects = qpbridge.read_objects(saved(content, tmp_path))
    count = len(content if isinstance(content, list) else content["features"])
    assert objects["object_type"].tolist() == ["annotation"] * count


def test_columns_are_measurements_but_ids_are_not(tmp_path):
    saved(DETECTORS["GeoPandas"](), tmp_path)
    cells = qpbridge.read_objects(tmp_path / "slide.geojson")
    np.testing.assert_allclose(cells["CD8"], RADII[:, 0])
    assert "cell_id" not in cells


def test_qupaths_cells_survive_a_round_trip_through_geopandas(tmp_path):
    path = saved(collection(each(identified=True, objectType="cell", measurements={"CD8": 2.5})), tmp_path)
    gpd.read_file(path).to_file(tmp_path / "again.geojson")
    (tmp_path / "text.geojson").write_text(gpd.read_file(path).to_json(), "utf-8")
    cells = qpbridge.read_objects(tmp_path / "again.geojson", tmp_path / "text.geojson")
    assert cells["classification"].tolist() == 2 * CLASSES
    assert (cells["CD8"] == 2.5).all()


def test_instansegs_cell_and_nucleus_are_one_cell(tmp_path):
    outlines = shapely.buffer(NUCLEI, 4)
    content = [feature(shape, object_type="detection", classification="Nuclei") for shape in NUCLEI[1:]]
    content += [feature(shape, object_type="detection", classification="Cells") for shape in outlines[:-1]]
    cells = qpbridge.read_objects(saved(content, tmp_path))
    assert cells["object_type"].tolist() == ["detection"] + ["cell"] * (COUNT - 1)
    assert cells["nucleus"].tolist() == [None, None, *NUCLEI[1:-1]]
    assert cells["classification"].isna().all()


def test_touching_cells_of_one_class_stay_apart_and_ids_are_stable(tmp_path):
    path = saved(by_class(shapes=shapely.buffer(NUCLEI, 15)), tmp_path)
    first, second = qpbridge.read_objects(path), qpbridge.read_objects(path)
    assert len(first) == COUNT
    assert first["object_id"].equals(second["object_id"])


def test_features_and_a_study_count_them(cli, tmp_path):
    (folder := tmp_path / "cells").mkdir()
    for tool in ("CellViT", "HoVer-NeXt", "InstanSeg"):
        saved(DETECTORS[tool](), folder, tool)
    saved([feature(FIELD), *each()], folder, "in a field")
    field = qpbridge.measure_features(
        folder / "in a field.geojson", sets="populations", pixel_size_um=0.5, workers=1
    )
    assert field["populations.density_per_mm2.Inflammatory"].tolist() == [16 / (0.5 * 0.25)]
    (folder / "in a field.geojson").unlink()
    study = 'sources = ["cells"]\npixel_size_um = 0.5\n[features]\nsets = ["populations"]\n'
    (tmp_path / "study.toml").write_text(study, "utf-8")
    cli("run", tmp_path / "study.toml", "--workers", 1)
    assert (
        pd.read_csv(tmp_path / "results/features.csv")["populations.fraction.Inflammatory"].tolist()
        == [0.25] * 3
    )


def test_find_cells_gives_the_users_own_from_several_files(tmp_path):
    files = [saved(DETECTORS[tool](), tmp_path, tool) for tool in ("CellViT", "GeoPandas")]
    cells = qpbridge.find_cells(*files, pixel_size_um=0.5, workers=1)
    assert cells.groupby(["region", "classification"]).size().tolist() == [16, 48, 16, 48]
