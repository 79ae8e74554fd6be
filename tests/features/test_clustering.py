import itertools

import numpy as np
import pytest
import shapely
from scipy import stats
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist, pdist
from shapely import affinity

from qpanalysis.features import Sample, find_feature_set
from qpanalysis.features.orientation import orientation_matrices, orientation_statistics
from qpanalysis.spatial import find_clusters

CLUSTERING = find_feature_set("clustering")
FIELD = shapely.box(-500, -500, 500, 500)
LATTICE = np.array(list(itertools.product(range(6), repeat=2))) * 10.0


def nuclei(points, angles):
    return np.array(
        [
            affinity.rotate(shapely.box(x - 4, y - 2, x + 4, y + 2), a)
            for (x, y), a in zip(points, angles, strict=True)
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_clusters_agree_with_the_full_distance_matrix(seed):
    points = np.random.default_rng(seed).uniform(0, 400, (450 + 50 * seed, 2))
    clusters = find_clusters(points, min_size=10)
    groups = connected_components(cdist(points, points) < 20)[1]
    expected = {frozenset(np.flatnonzero(groups == g)) for g in np.flatnonzero(np.bincount(groups) >= 10)}
    found = [frozenset(np.flatnonzero(clusters.labels == label)) for label in range(len(clusters.outlines))]
    assert set(found) == expected and list(map(len, found)) == sorted(map(len, expected), reverse=True)
    triangles = [
        t for t in Delaunay(points).simplices if pdist(points[t]).max() < 20 and clusters.labels[t[0]] >= 0
    ]
    assert set(map(frozenset, clusters.triangles)) == set(map(frozenset, triangles))
    assert len(set(map(frozenset, clusters.edges))) == len(clusters.edges)
    for label, outline in enumerate(clusters.outlines):
        edges = shapely.linestrings(points[clusters.edges[clusters.labels[clusters.edges[:, 0]] == label]])
        filled = shapely.Polygon(shapely.union_all(shapely.buffer(edges, 5)).exterior)
        assert outline.is_valid and outline.symmetric_difference(filled).area < 0.02 * filled.area


def test_a_lattice_has_its_closed_forms():
    points = np.concatenate([[[-300, 0]], LATTICE[:29] - 200, LATTICE])
    result = CLUSTERING.compute(Sample(FIELD, points))
    expected = {"clusters_per_mm2": 1, "clustered_fraction": 36 / 66, "triangles": 50}
    expected |= {"triangle_area_um2.min": 50, "triangle_perimeter_um.max": 20 + 200**0.5}
    expected |= {"density_per_mm2.mean": 36e6 / (3600 - (4 - np.pi) * 25), "density_per_mm2.cov": np.nan}
    expected |= {"core_entropy.mean": np.nan}
    found = {name: result.features[f"clustering.{name}"] for name in expected}
    assert found == pytest.approx(expected, rel=1e-3, nan_ok=True)
    assert result.per_cell["clustering.cluster"].tolist() == [0] * 30 + [1] * 36
    assert result.outlines_um["Cluster 1"].bounds == pytest.approx((-5, -5, 55, 55))


def test_outlines_are_cut_to_the_window():
    result = CLUSTERING.compute(Sample(shapely.box(0, 0, 50, 50), LATTICE))
    assert result.features["clustering.density_per_mm2.max"] == pytest.approx(36 / 0.0025)


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (0.6, -0.8), (1e-13, 1), (0, 0)])
def test_collinear_and_duplicate_points_form_a_cluster_without_triangles(direction):
    clusters = find_clusters(np.outer(np.random.default_rng(0).permutation(40) * 10, direction) + 7)
    assert (clusters.labels == 0).all() and len(clusters.triangles) == 0
    assert clusters.outlines[0].area == pytest.approx(3900 * np.hypot(*direction) + 25 * np.pi, rel=0.03)


def test_only_the_chosen_classes_are_clustered():
    sample = Sample(FIELD, np.concatenate([LATTICE, LATTICE + 55]), ["A"] * 36 + ["B"] * 36, ["A", "B"])
    numbers = CLUSTERING.compute(sample, {"classes": ["B"]}).per_cell["clustering.cluster"]
    np.testing.assert_array_equal(numbers, [np.nan] * 36 + [1] * 36)
    assert "no class 'C'" in CLUSTERING.why_not(sample, {"classes": ["C"]})


def test_orientation_statistics_agree_with_a_list_of_pairs():
    offsets = np.array([0, 0, 0, 1, -1, 1, -1, 3, -3, 9, -9])  # in bins, about an axis at 170°
    matrices = orientation_matrices((170 + 9.0 * offsets) % 180, np.zeros(11, int), 1)
    i, j = np.array(list(itertools.permutations(offsets + 11, 2))).T
    d = np.minimum(abs(i - j), 20 - abs(i - j))
    joint, single = np.bincount(21 * i + j) / len(i), stats.entropy(np.bincount(i))
    information = 2 * single - stats.entropy(joint)
    expected = {
        "correlation": np.corrcoef(i, j)[0, 1],
        "idm": np.mean(1 / (1 + d**2)),
        "dissimilarity": d.mean(),
    }
    expected |= {"contrast": np.mean(d**2), "entropy": stats.entropy(joint), "energy": np.linalg.norm(joint)}
    expected |= {"difference_entropy": stats.entropy(np.bincount(d)), "information1": -information / single}
    expected |= {"difference_variance": np.var(np.bincount(d, minlength=11) / len(d), ddof=1)}
    expected |= {"information2": (1 - np.exp(-2 * information)) ** 0.5, "sum_average": np.mean(i + j)}
    expected |= {"sum_entropy": stats.entropy(np.bincount(i + j)), "sum_variance": np.var(i + j)}
    assert {k: v.item() for k, v in orientation_statistics(matrices).items()} == pytest.approx(expected)


def test_aligned_nuclei_have_no_entropy_even_across_180_degrees():
    features = CLUSTERING.compute(Sample(FIELD, LATTICE, nuclei_um=nuclei(LATTICE, [179, 1] * 18))).features
    assert features["clustering.core_entropy.mean"] == features["clustering.core_contrast.max"] == 0
    assert np.isnan(features["clustering.core_correlation.mean"])


def test_edges_tell_local_order_from_the_same_angles_shuffled():
    angles = LATTICE[:, 0] * 1.5
    shuffled = np.random.default_rng(0).permutation(angles)
    for pairs, ratio in [("all", pytest.approx(1)), ("edges", pytest.approx(0.15, abs=0.1))]:
        ordered, random = (
            CLUSTERING.compute(
                Sample(FIELD, LATTICE, nuclei_um=nuclei(LATTICE, a)), {"orientation_pairs": pairs}
            )
            for a in (angles, shuffled)
        )
        assert (
            ordered.features["clustering.core_contrast.mean"]
            / random.features["clustering.core_contrast.mean"]
            == ratio
        )


def test_turning_the_section_changes_nothing():
    generator = np.random.default_rng(1)
    points, angles = generator.uniform(0, 200, (200, 2)), generator.normal(30, 25, 200)
    turned = (points.view(complex) * np.exp(1j * np.radians(71))).view(float)
    before, after = (
        CLUSTERING.compute(Sample(FIELD, p, nuclei_um=nuclei(p, a))).features
        for p, a in [(points, angles), (turned, angles + 71)]
    )
    assert np.isfinite(before["clustering.core_sum_average.mean"])
    assert after == pytest.approx(before, rel=2e-3, nan_ok=True)


def test_an_outline_keeps_its_margin_round_a_thin_loop():
    stalk = [(245.5, 40), (261, 40), (268, 33), (273, 19.5), (277, 49), (266, 54.5), (257, 47.5)]
    points = np.array([*stalk, (254.5, 12), (251.5, 17), (257, 2.5)])
    [outline] = find_clusters(points, min_size=3).outlines
    assert shapely.intersects_xy(outline.buffer(-4.8), points).all()
