import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from direct_maps import direct_features, disagreement, random_maps, real_maps, to_nearest, within
from sklearn.cluster import DBSCAN

from qpanalysis import maps
from qpanalysis.errors import AnalysisError
from qpanalysis.maps import MapSettings, map_features
from qpanalysis.maps.distances import distances_to_others, spread_of


def random_masks(count):
    generator = np.random.default_rng(0)
    for _ in range(count):
        mask = generator.random(generator.integers(1, 40, 2)) < generator.choice([0.02, 0.1, 0.3, 0.9])
        if mask.any():
            yield mask, generator


def test_clusters_are_scikit_learns():
    for mask, generator in random_masks(150):
        eps = generator.choice([1, 1.5, 2, 2.9, 5, 10])
        least = max(1, round(mask.mean() * np.pi * eps**2 * generator.uniform(0.7, 1.6)))
        labels = maps.find_clusters(mask, eps, least)
        assert (labels[mask] - 1 == DBSCAN(eps, min_samples=least).fit_predict(np.argwhere(mask))).all()
        assert not labels[~mask].any()


def test_distances_are_those_of_the_table_of_pairs():
    for mask, generator in random_masks(150):
        each = within(np.argwhere(mask))
        assert spread_of(mask) == pytest.approx((*each.sum(axis=1), each[2].max()))
        labels = (mask * generator.choice([1, 2, 3], mask.shape, p=[0.9, 0.07, 0.03])).astype(np.int32)
        for label in present if len(present := np.unique(labels[mask])) > 1 else ():
            own = labels == label
            expected = to_nearest(np.argwhere(own), np.argwhere(mask & ~own))
            assert distances_to_others(labels)[own] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {}),
        (1, {"eps": 3, "least_pixels": 15, "least_lymphocyte_pixels": 4}),
        (2, {"eps": 1.5, "least_pixels": 1, "least_lymphocyte_pixels": 1}),
    ],
)
def test_random_maps_agree_with_the_definitions(seed, settings):
    layers = random_maps((40, 55), seed)
    ours = map_features(*layers, MapSettings(**settings))
    assert disagreement(ours, direct_features(*layers, **settings)) < 1e-9
    assert np.isfinite([*ours.values()]).mean() > 0.8


@pytest.mark.data
def test_real_maps_agree_with_the_definitions(data):
    for path in sorted((data / "xu2019" / "til_tmb_maps").glob("*.png"))[::12]:
        layers = real_maps(path, 4)
        assert disagreement(map_features(*layers), direct_features(*layers)) < 1e-9


def test_the_blocks_have_the_papers_sizes():
    blocks = Counter(name.split(".")[0] for name in map_features(*random_maps((20, 20), 0)))
    assert blocks.total() == 716
    assert blocks == {
        "clusters": 405,
        "with_lymphocytes": 150,
        "lymphocytes": 28,
        "against_lymphocytes": 120,
        "summary": 13,
    }


def test_two_drawn_squares():
    layer, lymphocytes = np.full((40, 90), 0.1), np.zeros((40, 90))
    layer[:20, :20], layer[:15, 50:65], lymphocytes[0, 30] = 0.9, 0.7, 1
    found = map_features(np.array([layer] * 4), lymphocytes)
    expected = {"pixels": 625, "share": 625 / 3600, "largest_share": 0.64, "largest_median": 0.9}
    expected |= {"cluster_median": 0.8, "cluster_cv": 0, "gap": 31, "diameter": (19 + 14) / 2 * 2**0.5}
    assert {name: found[f"clusters.mean.over_50.{name}"] for name in expected} == pytest.approx(expected)
    assert found["against_lymphocytes.mean.over_50.mean_gap"] == (11 + 20) / 2


def test_a_value_on_a_threshold_is_not_above_it():
    found = map_features(np.full((4, 20, 20), 0.4), np.zeros((20, 20)))
    assert not any(value for name, value in found.items() if name.endswith(".pixels"))
    assert np.isnan(found["clusters.three.over_40.median"])


def test_what_was_never_scored_is_missing_and_not_zero():
    scales, lymphocytes = random_maps((30, 30), 0)
    scales[0] = np.nan
    found = map_features(scales, lymphocytes * np.nan)
    for name, value in found.items():
        if "lymphocytes" in name or "2_5x" in name:
            assert np.isnan(value), name
        elif name.endswith(".pixels"):
            assert value >= 0
    assert np.isnan([*map_features(scales * np.nan, lymphocytes).values()]).all()


def test_a_margin_and_lymphocytes_outside_the_tumour_change_nothing():
    scales, lymphocytes = random_maps((30, 40), 3)
    wider = np.pad(scales, [(0, 0), (7, 2), (3, 9)], constant_values=np.nan)
    around = np.pad(lymphocytes, [(7, 2), (3, 9)], constant_values=1)
    assert disagreement(map_features(wider, around), map_features(scales, lymphocytes)) < 1e-9


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "maps.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})


def test_bad_maps_are_refused():
    with pytest.raises(AnalysisError, match="shapes"):
        map_features(np.zeros((3, 5, 5)), np.zeros((5, 5)))
    with pytest.raises(AnalysisError, match="outside 0 to 1"):
        map_features(np.zeros((4, 5, 5)), np.full((5, 5), 255))


def test_the_combined_maps():
    a, b, c, d = 0.2, 0.5, 0.7, 0.9
    found = maps.combine(np.array([[a, np.nan, 0], [b, b, b], [c, np.nan, c], [d, d, d]])[:, None])
    expected = {
        "mean": [(a + b + c + d) / 4, (b + d) / 2],
        "product": [a * b * c * d, (b * d) ** 2],
        "weighted": [(2 * (a + 4 * b) / 5 + (c + d) / 2) / 3, (1.6 * b + 0.5 * d) / 2.1],
        "vote": [2 / 3, 1],
        "three": [(a + b + c) / 3, b],
    }
    for name, values in expected.items():
        assert found[name][0, :2] == pytest.approx(values)
    assert found["product"][0, 2] == 0


def test_painting_averages_overlaps():
    boxes = np.array([[-2, 0, 2, 1], [1, 0, 3, 1], [0, 0, 9, 1]])
    painted = maps.paint((1, 4), boxes, np.array([0.2, 0.6, np.nan]))
    np.testing.assert_allclose(painted, [[0.2, 0.4, 0.6, np.nan]])


def test_lymphocytes_from_cells():
    points = np.repeat([[0.5, 0.5], [1.5, 0.2], [2.1, 0.9], [3.5, 0.5], [-1, 0]], [1, 2, 5, 3, 4], axis=0)
    inside = np.array([[True, True, True, False]])
    found = maps.lymphocyte_map(points, inside)
    np.testing.assert_allclose(found, [[1 / 2.5, 2 / 3.5, 5 / 6.5, np.nan]])
    assert np.nansum(maps.lymphocyte_map(points[:0], inside)) == 0
    assert maps.lymphocyte_shares(np.array([[0.9, 0.9, 0.1, 0.1]]), found) == (0.5, 1)
