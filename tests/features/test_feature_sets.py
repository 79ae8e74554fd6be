"""What every feature set must do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely

from qpanalysis.errors import AnalysisError
from qpanalysis.features import (
    BUILT_IN_SETS,
    Feature,
    FeatureSet,
    MarkerSection,
    Result,
    Sample,
    ascii_names,
    find_feature_set,
)

WINDOW = shapely.box(0, 0, 300, 300)
SCATTERED = np.random.default_rng(0).uniform(0, 300, (600, 2))
CELL_SETS = [name for name, found in BUILT_IN_SETS.items() if "pixels" not in found.needs]
AWKWARD = {
    "one cell": [(50, 50)],
    "two cells": [(50, 50), (55, 50)],
    "collinear": [(5 * i, 3 * i) for i in range(50)],
    "duplicates": [(50, 50)] * 50,
    "each twice": np.repeat(SCATTERED, 2, axis=0),
    "on the edge": [(0, 6 * i) for i in range(51)],
}


def full_sample(points, window=WINDOW):
    points = np.array(points, float).reshape(-1, 2)
    index = np.arange(len(points))
    return Sample(
        window,
        points,
        classes=[["Tumor", "CD8+", None][i % 3] for i in index],
        class_names=["Tumor", "CD8+", "Absent"],
        nuclei_um=shapely.box(*(points - 2).T, *(points + np.outer(3 + index % 4, [1, 0.5])).T),
        measurements=pd.DataFrame({"Cell: DAB µm": index * 1.0, "note": "text"}, index=index + 7),
        sections={m: MarkerSection(points, index % k == 0, window) for m, k in [("Ki67", 2), ("P53", 3)]},
    )


@pytest.mark.parametrize("name", CELL_SETS)
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_cells_give_the_usual_columns(name, case):
    sample = full_sample(AWKWARD[case])
    result, usual = (BUILT_IN_SETS[name].compute(s) for s in (sample, full_sample(SCATTERED)))
    assert list(result.features) == list(usual.features)
    assert all(column.isascii() and column.startswith(f"{name}.") for column in result.features)
    assert result.per_cell is None or len(result.per_cell) == sample.cell_count


@pytest.mark.parametrize("name", CELL_SETS)
@pytest.mark.parametrize(
    "sample", [full_sample([]), full_sample(SCATTERED, shapely.Polygon())], ids=["no cells", "no tissue"]
)
def test_an_empty_core_has_nothing_but_zero_densities(name, sample):
    features = BUILT_IN_SETS[name].compute(sample).features
    assert list(features) == list(BUILT_IN_SETS[name].compute(full_sample(SCATTERED)).features)
    counted = ("populations.density_per_mm2", "clustering.clusters_per_mm2") if sample.window_um.area else ()
    for column, value in features.items():
        assert value == 0 if column.startswith(counted) else np.isnan(value), column


@pytest.mark.parametrize("name", CELL_SETS)
def test_cells_outside_the_window_count_for_nothing(name):
    window = shapely.box(0, 0, 200, 300)
    sample, inside = full_sample(SCATTERED, window), SCATTERED[:, 0] <= 200
    whole, cut = (BUILT_IN_SETS[name].compute(s) for s in (sample, sample.take(np.flatnonzero(inside))))
    assert whole.features == pytest.approx(cut.features, nan_ok=True)
    if whole.per_cell is not None:
        assert whole.per_cell[~inside].isna().all(axis=None)
        np.testing.assert_array_equal(whole.per_cell[inside], cut.per_cell)


def test_an_invalid_window_is_mended():
    bow_tie = shapely.Polygon([(0, 0), (300, 300), (300, 0), (0, 300)])
    features = find_feature_set("populations").compute(full_sample([(10, 150), (150, 10)], bow_tie)).features
    assert features["populations.density_per_mm2"] == pytest.approx(1 / 0.045)


def test_a_set_says_what_a_sample_lacks():
    table = Sample(WINDOW, SCATTERED)
    assert find_feature_set("populations").why_not(table) is None
    assert find_feature_set("morphology").why_not(table) == "it needs nucleus outlines"
    with pytest.raises(AnalysisError, match="ihc cannot be computed: it needs registered marker sections"):
        find_feature_set("ihc").compute(table)
    many = replace(table, class_names=[f"c{i}" for i in range(500)])
    assert "500 cell classes" in find_feature_set("populations").why_not(many)


@pytest.mark.parametrize("settings", [{"radius": 10}, {"radius_um": -1}, {"radius_um": "far"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(AnalysisError, match=f"populations: {next(iter(settings))}: .*doc_radius_um"):
        find_feature_set("populations").configure(settings)


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(AnalysisError, match="classes has 1 rows and points_um 600"):
        Sample(WINDOW, SCATTERED, ["Tumor"])


def test_measurements_are_summarised_over_finite_values():
    table = pd.DataFrame({"CD8 [a.u.]": [1, 3, np.inf, 8, np.nan], "Centroid X µm": 0.0})
    sample = Sample(WINDOW, SCATTERED[:5], list("AAABB"), ["A", "B"], measurements=table)
    features = find_feature_set("measurements").compute(sample, {"exclude": ["Centroid*"]}).features
    assert features["measurements.CD8_a_u.mean"] == 4
    assert features["measurements.CD8_a_u.median"] == 3
    assert features["measurements.CD8_a_u.A.sd"] == pytest.approx(2**0.5)
    assert np.isnan(features["measurements.CD8_a_u.B.sd"])
    assert features == pytest.approx(
        find_feature_set("measurements").compute(sample, {"include": ["CD8 [a.u.]"]}).features, nan_ok=True
    )
    assert "no numeric" in find_feature_set("measurements").why_not(sample, {"include": ["CD4"]})


def test_names_become_ascii_and_stay_distinct():
    assert ascii_names(["Tumor: CD8+", "CD8-", "Área µm^2"]) == ["Tumor_CD8pos", "CD8neg", "Area_um_2"]
    with pytest.raises(AnalysisError, match="rename one"):
        ascii_names(["T cell", "T.cell"])


COUNTS = FeatureSet(
    "counts",
    "Counts cells.",
    ("points_um",),
    (Feature("cells", "cells", 0, "The number of cells."),),
    lambda sample, settings: Result({"cells": sample.cell_count}),
)


def test_a_users_set_is_found_by_module_or_entry_point(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        f"[qpanalysis.feature_sets]\ncounts = {__name__}:COUNTS\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in (f"{__name__}:COUNTS", "counts"):
        assert find_feature_set(name).compute(Sample(WINDOW, SCATTERED)).features == {"counts.cells": 600}


@pytest.mark.parametrize(
    ("name", "message"),
    [("shape", "choose from populations"), ("absent_module:SET", "did not load"), ("math:pi", "is a float")],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(AnalysisError, match=message):
        find_feature_set(name)


def test_an_undeclared_feature_is_refused():
    with pytest.raises(AnalysisError, match="does not declare"):
        replace(COUNTS, function=lambda *_: Result({"other": 1})).compute(Sample(WINDOW, SCATTERED))


@pytest.mark.data
@pytest.mark.parametrize(
    ("cohort", "columns", "um"),
    [
        ("keren-tnbc", ["patient", "x_px", "y_px", "phenotype"], 0.39),
        ("vectra-lung", ["patientImage_id", "x", "y", "immune"], 1),
    ],
)
def test_real_fields(data, cohort, columns, um):
    cells = pd.read_csv(data / "cells" / cohort / "cells.csv.gz")[columns]
    cells.columns = ["field", "x", "y", "kind"]
    window, names = shapely.box(0, 0, *cells[["x", "y"]].max() * um), sorted(set(cells["kind"]))
    for _, field in list(cells.groupby("field"))[:3]:
        sample = Sample(window, field[["x", "y"]].to_numpy() * um, field["kind"].tolist(), names)
        mixing, clusters = (BUILT_IN_SETS[name].compute(sample) for name in ("populations", "clustering"))
        fractions = [mixing.features[f"populations.fraction.{name}"] for name in ascii_names(names)]
        assert fractions == pytest.approx([(field["kind"] == name).mean() for name in names])
        assert not (mixing.per_cell.abs() > 1).any(axis=None)
        for number, outline in enumerate(clusters.outlines_um.values(), 1):
            members = sample.points_um[clusters.per_cell["clustering.cluster"] == number]
            assert shapely.intersects_xy(outline, members).all()
