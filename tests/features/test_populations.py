import numpy as np
import pytest
import shapely
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from spatial_cases import WINDOWS, scatter

from qpanalysis.features import MarkerSection, Sample, find_feature_set
from qpanalysis.features.populations import default_doc_threshold
from qpanalysis.spatial import colocalisation, colocalisation_threshold, mixing, spatial_entropy

WINDOW = WINDOWS["concave"]
POINTS = scatter(WINDOW, 120)
CODES = np.arange(120) % 4 % 3
FIELD = shapely.box(0, 0, 500, 500)


def populations_of(points, classes, names, window):
    return find_feature_set("populations").compute(Sample(window, points, classes, names)).features


@pytest.mark.filterwarnings("ignore:An input array is constant")
@pytest.mark.parametrize("window", [None, WINDOW])
def test_colocalisation_agrees_with_scipy(window):
    radii, distances = np.arange(1, 11) * 1.5, cdist(POINTS, POINTS)
    expected = np.full((40, 3), np.nan)
    for i in range(40):
        areas = np.arange(1, 11) ** 2.0
        if window is not None:
            discs = shapely.buffer(shapely.Point(POINTS[i]), radii, quad_segs=128)
            areas *= (shapely.area(shapely.intersection(discs, window)) / shapely.area(discs)).round(9)
        densities = [(distances[i, c == CODES, None] <= radii).sum(axis=0) / areas for c in range(3)]
        for other in {0, 1, 2} - {CODES[i]}:
            rho = spearmanr(densities[CODES[i]], densities[other]).statistic
            expected[i, other] = rho * np.exp(-distances[i, other == CODES].min() / 15)
    assert 45 < np.isnan(expected).sum() < 90
    np.testing.assert_allclose(
        colocalisation(POINTS, CODES, 3, radius=15, window=window)[:40], expected, atol=1e-9
    )


def test_threshold_of_lone_points_is_the_decay_over_the_shift():
    lone = np.random.default_rng(0).uniform(0, 1, (20, 2)) + 500 * np.arange(20)[:, None]
    assert colocalisation_threshold(lone) == pytest.approx(np.exp(-10 / 100))


def test_default_threshold_is_the_documented_one():
    description = find_feature_set("populations").settings.model_fields["doc_threshold"].description
    assert f"{default_doc_threshold(100.0)} at the default radius" in description


def test_entropy_agrees_with_the_full_distance_matrix(monkeypatch):
    codes = (POINTS[:, 0] > 60) + (CODES == 2) * 1
    means = np.array(
        [[cdist(POINTS[codes == i], POINTS[codes == j]).mean() for j in range(3)] for i in range(3)]
    )
    shares = np.bincount(codes) / len(codes)
    ratios = [means[i, i] / np.delete(means[i], i).mean() for i in range(3)]
    expected = -np.sum(ratios * shares * np.log2(shares))
    assert spatial_entropy(POINTS, codes) == pytest.approx(expected, rel=1e-12)
    monkeypatch.setattr(mixing, "_MOST_POINTS_FOR_ALL_PAIRS", 0)
    assert spatial_entropy(POINTS, codes) == pytest.approx(expected, rel=2e-5)
    assert np.isnan(spatial_entropy(POINTS, codes * 0))


def test_counts_follow_their_definitions():
    classes = [["A", "B", None][code] for code in CODES]
    features = populations_of(POINTS, classes, ["A", "B", "C"], WINDOW)
    assert features["populations.density_per_mm2"] == pytest.approx(120e6 / WINDOW.area)
    assert features["populations.fraction.A"] == pytest.approx(2 / 3)
    assert features["populations.fraction.C"] == features["populations.neighbours.A.C"] == 0
    near = cdist(POINTS[CODES == 0], POINTS[CODES == 1]) <= 20
    assert features["populations.neighbours.A.B"] == pytest.approx(near.sum(axis=1).mean())
    assert features["populations.neighbours.B.A"] == pytest.approx(near.sum(axis=0).mean())
    for name in ("cross_k_area.A.C", "neighbours.C.A", "doc.A.C.mean", "colocalised_fraction.C.A"):
        assert np.isnan(features[f"populations.{name}"])


def test_unclassified_cells_say_nothing_of_the_classes():
    features = populations_of(POINTS, [None] * 120, ["A", "B"], WINDOW)
    assert [name for name, value in features.items() if not np.isnan(value)] == [
        "populations.density_per_mm2"
    ]


@pytest.mark.parametrize("count", [4, 5])
def test_pair_statistics_need_five_cells_of_each_class(count):
    features = populations_of(POINTS, ["A"] * count + ["B"] * (120 - count), ["A", "B"], WINDOW)
    for name in ("cross_k_area.{}", "doc.{}.mean", "colocalised_fraction.{}"):
        for pair in ("A.B", "B.A"):
            assert np.isnan(features[f"populations.{name.format(pair)}"]) == (count < 5)


def test_mixed_and_separate_classes_are_told_apart():
    points, populations = scatter(FIELD, 100), find_feature_set("populations")
    paired = np.concatenate([points, np.abs(points - 3)])
    apart = np.concatenate([points * [0.45, 1], 500 - points * [0.45, 1]])
    mixed, separate = (
        populations.compute(Sample(FIELD, p, ["A"] * 100 + ["B"] * 100, ["A", "B"])) for p in (paired, apart)
    )
    assert separate.features["populations.cross_k_area.A.B"] == pytest.approx(-8377.685, abs=1e-3)
    assert mixed.features["populations.cross_k_area.A.B"] > 20_000
    assert mixed.features["populations.colocalised_fraction.A.B"] > 0.9
    assert separate.features["populations.colocalised_fraction.A.B"] == 0
    assert (
        mixed.features["populations.spatial_entropy"] > 1.3 * separate.features["populations.spatial_entropy"]
    )
    assert mixed.per_cell["populations.doc.B"].mean() == pytest.approx(
        mixed.features["populations.doc.A.B.mean"]
    )


def test_markers_are_compared_on_the_tissue_they_share():
    left, right, shared = (shapely.box(a, 0, b, 500) for a, b in [(0, 400), (100, 500), (100, 400)])
    first, second = scatter(left, 400, 1), scatter(right, 400, 2)
    positive = np.arange(400) < 300
    sections = {"Ki67": MarkerSection(first, positive, left), "P53": MarkerSection(second, positive, right)}
    features = find_feature_set("ihc").compute(Sample(FIELD, sections=sections)).features
    assert features["ihc.density_per_mm2.Ki67"] == pytest.approx(300 / 0.2)
    assert features["ihc.positive_fraction.P53"] == 0.75
    both = np.concatenate([first[:300], second[:300]])
    expected = populations_of(both, ["A"] * 300 + ["B"] * 300, ["A", "B"], shared)
    assert features["ihc.cross_k_area.Ki67.P53"] == pytest.approx(expected["populations.cross_k_area.A.B"])
    assert features["ihc.cross_k_area.P53.Ki67"] == pytest.approx(expected["populations.cross_k_area.B.A"])
    narrowed = find_feature_set("ihc").compute(Sample(shared, sections=sections)).features
    assert narrowed["ihc.density_per_mm2.Ki67"] == pytest.approx((first[:300, 0] >= 100).sum() / 0.15)
