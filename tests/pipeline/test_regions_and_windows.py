"""Studies of GeoJSON, in which areas and counts can be worked out by hand. A pixel is 2 µm."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image


def feature(kind, shape, classification=None, name=None):
    properties = {"objectType": kind, "name": name}
    if classification:
        properties["classification"] = {"names": classification.split(": ")}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}


def cells(left, right, classification):
    """One in each square of 50 px, from y = 0 to 500."""
    places = [(x, y) for x in range(left + 25, right, 50) for y in range(25, 500, 50)]
    return [feature("detection", shapely.box(x - 2, y - 2, x + 2, y + 2), classification) for x, y in places]


def annotation(left, right, classification=None, name=None):
    return feature("annotation", shapely.box(left, 0, right, 500), classification, name)


@pytest.fixture
def run(cli, tmp_path):
    def run(objects, settings="", status=0):
        (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": objects}))
        (tmp_path / "study.toml").write_text(f'sources = "a.geojson"\npixel_size_um = 2\n{settings}')
        printed = cli("run", tmp_path / "study.toml", "--workers", 1, status=status)
        if status:
            return printed
        features, sections = (
            pd.read_csv(tmp_path / "results" / f"{n}.csv", index_col=0) for n in ("features", "sections")
        )
        return sections[["area_mm2", "reason"]].join(features)

    return run


def test_top_level_annotations_are_regions_measured_in_micrometres(run):
    objects = [annotation(0, 500, name="left"), annotation(1000, 1250, name="right")]
    found = run(objects + cells(0, 300, "Tumor") + cells(300, 500, "Stroma") + cells(1000, 1250, "Tumor"))
    assert found["area_mm2"].to_dict() == {"a.geojson/left": 1, "a.geojson/right": 0.5}
    assert found["populations.density_per_mm2.Tumor"].tolist() == [60, 100]
    assert found["populations.fraction.Stroma"].tolist() == [0.4, 0]
    assert found["morphology.area_um2.mean"].tolist() == [64, 64]
    assert np.isnan(found["populations.cross_k_area.Tumor.Stroma"].iloc[1])


def test_included_and_ignored_annotations_set_the_window_and_overlaps_count_once(run):
    regions = [annotation(0, 500, name="one"), annotation(1000, 1500, name="two")]
    inner = [
        annotation(0, 200, "Tumor"),
        annotation(100, 300, "Tumor: Invasive"),
        annotation(0, 50, "Ignore*"),
    ]
    found = run(regions + inner + cells(0, 500, "X") + cells(1000, 1500, "X"), '[regions]\ninclude = "Tumor"')
    assert found.loc["a.geojson/one", ["area_mm2", "populations.density_per_mm2"]].tolist() == [0.5, 100]
    assert found.loc["a.geojson/two", "reason"] == "no annotation of class Tumor"


def test_cells_detected_in_part_of_a_region_are_not_spread_over_all_of_it(run):
    found = run([annotation(0, 500, name="one"), annotation(100, 200), *cells(100, 200, "X")])
    assert found["populations.density_per_mm2"].tolist() == [pytest.approx(100)]


def test_classes_can_be_grouped(run):
    objects = [
        annotation(0, 500),
        *cells(0, 100, "CD4"),
        *cells(100, 200, "CD8: Positive"),
        *cells(200, 400, "Tumor"),
    ]
    objects += cells(400, 500, "Ignore*")
    found = run(objects, '[cells]\nclasses = {T = ["CD4", "CD8"]}')
    assert found.filter(like="populations.fraction").iloc[0].to_dict() == {
        "populations.fraction.T": 0.5,
        "populations.fraction.Tumor": 0.5,
    }
    assert "Did you mean 'CD4'" in run(objects, '[cells]\nclasses = {T = ["CD44"]}', status=2)


def test_cells_with_no_known_area_have_no_density(run):
    found = run(cells(0, 100, "X") + cells(100, 400, "Y")).iloc[0]
    assert found["populations.fraction.X"] == 0.25
    assert found.filter(regex="mm2|cross_k").isna().all()


def test_a_band_is_measured_on_both_sides_of_an_annotations_edge(run):
    objects = [annotation(0, 1000, name="one"), annotation(0, 500, "Tumor")]
    objects += cells(0, 500, "Tumor") + cells(500, 550, "Immune") + cells(550, 1000, "Stroma")
    found = run(objects, '[regions]\ninclude = "Tumor"\nbands_um = {margin = [-100, 200]}').iloc[0]
    assert found["populations.fraction.Tumor"] == 1
    assert found.filter(like="populations_margin.fraction").tolist() == pytest.approx([1 / 3] * 3)
    assert found["populations_margin.density_per_mm2"] == pytest.approx(100, rel=1e-3)


def test_a_band_is_not_cut_short_by_its_own_region(run):
    settings = '[regions]\ninclude = "Tumor"\nbands_um = {margin = [-50, 50]}'
    assert 'kind = "images"' in run([annotation(0, 500, "Tumor"), *cells(0, 900, "X")], settings, status=2)


def test_the_users_tissue_outline_is_the_window(run):
    found = run([annotation(0, 1000, name="one"), annotation(0, 250, "Tissue"), *cells(0, 1000, "X")])
    assert found["area_mm2"].tolist() == [0.5]


def test_an_h_score_comes_from_the_users_classes_and_skips_unclassed_cells(cli, run, tmp_path):
    (tmp_path / "images.csv").write_text("image,stain\na.geojson,Ki67")
    graded = [*cells(0, 200, "Negative"), *cells(200, 250, "1+"), *cells(250, 400, "Tumor: 3+")]
    found = run([annotation(0, 500), *graded, *cells(400, 500, None)], 'image_table = "images.csv"')
    assert found["ihc.positive_fraction.Ki67"].tolist() == [0.5]
    scores = pd.read_csv(tmp_path / "results" / "sections.csv").iloc[0]
    assert scores[["cells", "percent_positive", "h_score"]].tolist() == [100, 50, 100 * (1 + 3 * 3) / 8]


def test_the_segmentation_check_counts_marks_and_detections(run, tmp_path):
    hits = [(x, y) for x in (25, 75) for y in range(25, 400, 50)]
    marks = feature("annotation", shapely.MultiPoint([*hits, (50, 50), (50, 100), (50, 150), (50, 200)]))
    run(
        [annotation(0, 500), annotation(0, 100, "Check"), marks, *cells(0, 500, "X")],
        '[cells]\ncheck = "Check"',
    )
    found = pd.read_csv(tmp_path / "results" / "segmentation_check.csv").iloc[0]
    assert found[["marked", "detected", "matched", "precision", "recall"]].tolist() == [20, 20, 16, 0.8, 0.8]


def test_a_pixel_size_is_never_assumed(cli, tmp_path):
    Image.new("RGB", (64, 64), "pink").save(tmp_path / "field.png")
    (tmp_path / "study.toml").write_text('sources = "field.png"')
    assert "field.png has no pixel size. Give `pixel_size_um`" in cli(
        "run", tmp_path / "study.toml", status=2
    )
