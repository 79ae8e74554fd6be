import numpy as np
import pytest
import shapely
from shapely import affinity

from qpanalysis.features import (
    MarkerSection,
    describe_shapes,
    ihc_features,
    morphology_features,
    population_features,
)


def test_rectangle_has_its_closed_forms():
    row = describe_shapes([affinity.rotate(shapely.box(0, 0, 8, 6), 25)]).iloc[0]
    expected = {
        "area_um2": 48,
        "perimeter_um": 28,
        "solidity": 1,
        "max_diameter_um": 10,
        "min_diameter_um": 6,
        "elongation": 4 / 3,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_shapes_without_area_are_missing():
    assert describe_shapes([None, shapely.Point(0, 0), shapely.Polygon()]).isna().all(axis=None)
    assert np.isnan(list(morphology_features([]).values())).all()


def test_populations_and_markers_are_counted_per_mm2():
    window, points = shapely.box(0, 0, 100, 100), np.array([[10.0, 10], [15, 10], [50, 50]])
    features = population_features(points, ["A", "B", None], ["A", "B"], window)
    assert features["populations.density_per_mm2"] == pytest.approx(300)
    assert features["populations.fraction.A"] == 0.5
    section = MarkerSection(points, np.array([True, False, False]), window)
    assert ihc_features({"a": section, "b": section})["ihc.density_per_mm2.a"] == pytest.approx(100)
    assert np.isnan(population_features(points[:0], [], ["A", "B"], window)["populations.fraction.A"])
