import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from skimage.feature import local_binary_pattern
from sklearn.cluster import AffinityPropagation
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from qpanalysis import models, tiling
from qpanalysis.errors import AnalysisError
from qpanalysis.tiling import exemplars, find_exemplars


@pytest.mark.parametrize("neighbours", [8, 16])
@pytest.mark.parametrize("levels", [(0, 256), (240, 243), (255, 256), (77, 78)])  # few levels make ties
def test_patterns_are_scikit_images(neighbours, levels):
    image = np.random.default_rng(0).integers(*levels, (70, 135, 3), np.uint8)[..., 0]
    codes = (local_binary_pattern(image, neighbours, r, "uniform")[r:-r, r:-r] for r in (2, 4, 6, 8))
    expected = [np.bincount(own.astype(int).ravel(), minlength=neighbours + 2) for own in codes]
    assert np.array_equal(tiling.lbp_histograms(image, neighbours), np.concatenate(expected))


@pytest.mark.parametrize("shape", [(16, 40), (40, 40, 3)])
def test_patterns_need_one_wide_channel(shape):
    with pytest.raises(AnalysisError, match="one channel"):
        tiling.lbp_histograms(np.zeros(shape, np.uint8))


def tiles(seed, count=90):
    generator = np.random.default_rng(seed)
    kinds = generator.normal(0, 900, (6, 40))[generator.integers(0, 6, count)]
    return kinds + generator.normal(0, 400, kinds.shape), generator.uniform(0, 3000, (count, 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("distance", "standardise"), [("squared", False), ("plain", False), ("squared", True)]
)
def test_exemplars_are_scikit_learns(seed, distance, standardise):
    points = (scale if standardise else np.array)(np.hstack(tiles(seed)))
    metric = "sqeuclidean" if distance == "squared" else "euclidean"
    options = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100, "random_state": 0}
    median = -np.median(pdist(points, metric))
    expected = AffinityPropagation(affinity="precomputed", preference=median, **options)
    expected.fit(-cdist(points, points, metric))
    found = find_exemplars(*tiles(seed), distance=distance, standardise=standardise)
    assert found.converged
    assert np.array_equal(found.rows, expected.cluster_centers_indices_)
    assert np.array_equal(found.cluster, expected.labels_)


@pytest.mark.parametrize(
    ("values", "rows", "sizes"),
    [([5], [0], [1]), ([5, 9], [0, 1], [1, 1]), ([5] * 9, [0], [9]), ([9] * 20 + [5] * 2, [0, 20], [20, 2])],
)
def test_few_or_identical_tiles(values, rows, sizes):
    found = find_exemplars(np.array(values)[:, None], np.zeros((len(values), 2)), standardise=True)
    assert (found.rows.tolist(), found.sizes.tolist(), found.converged) == (rows, sizes, True)


def test_no_tiles_have_no_exemplars():
    with pytest.raises(AnalysisError, match="at least one tile"):
        find_exemplars(np.empty((0, 40)), np.empty((0, 2)))


def test_many_tiles_are_clustered_in_runs(monkeypatch):
    monkeypatch.setattr(exemplars, "MOST_AT_ONCE", 50)
    textures, centres = tiles(0)
    first, second = (find_exemplars(textures[part], centres[part]) for part in (slice(45), slice(45, 90)))
    assert find_exemplars(textures, centres).rows.tolist() == [*first.rows, *second.rows + 45]


@pytest.mark.parametrize(("kernel", "options"), [("rbf", {}), ("cubic", {"kernel": "poly", "coef0": 1})])
def test_a_saved_tile_classifier_is_scikit_learns(kernel, options):
    values, centres = tiles(1)
    positive = values[:, 0] + centres[:, 0] > 2000
    saved = json.dumps(tiling.fit_tile_classifier(values, positive, kernel).to_data())
    expected = SVC(gamma=1 / 40, class_weight="balanced", **options).fit(scale(values), positive)
    found = tiling.TileClassifier.from_data(json.loads(saved)).decide(values)
    assert found == pytest.approx(expected.decision_function(scale(values)), abs=0.01)


@pytest.mark.data
def test_xu_detector_by_patient_on_an_eighth_of_the_tiles(data):
    released = np.load(data / "xu2019/tumour_tile_lbp.npz")
    values, tumour = released["lbp"][::8].astype(float), released["tumour"][::8] == 1
    patients = pd.Series(released["slide"][::8]).str[:12]
    folds, decisions = patients.map(tiling.patient_folds(patients)).to_numpy(), np.empty(len(values))
    for held in (folds == fold for fold in range(5)):
        decisions[held] = tiling.fit_tile_classifier(values[~held], tumour[~held]).decide(values[held])
    assert tiling.tile_scores(decisions, tumour)["accuracy"] == pytest.approx(0.86, abs=0.03)


@pytest.mark.data
def test_xu_slide_classifier_with_nested_choice(data):
    slides = np.load(data / "xu2019/slide_features_xception.npz")
    kept = slides["tmb_class"] != "Mid"
    values, high = slides["features"][kept].astype(float), slides["tmb_class"][kept] == "High"
    plan = models.Plan([20, 60, 100], repeats=1, selector="pca")
    scores = models.held_out_decisions(models.Cohort(values, high, np.arange(len(high))), plan)
    assert models.overall_auc(scores) == pytest.approx(0.73, abs=0.05)
