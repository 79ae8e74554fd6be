import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from tree_cases import simulated_table, their_boosting, their_importances

from qpanalysis.errors import AnalysisError
from qpanalysis.models import trees
from qpanalysis.models.ranking import RANKERS
from qpanalysis.models.trees import boost, forest_importances

USUAL = {"trees": 60, "splits": 3, "rate": 0.001, "cost": 1.382, "tried": 12, "seed": 0}


def test_importances_are_those_of_scikit_learns_forest():
    values, positive = simulated_table(150, 12)
    values[:, 1], values[:, 6], values[:, 7] = values[:, 1].round(), values[:, 6] > 0, 3
    ours = forest_importances(values, positive, 1000, 0)
    assert ours == pytest.approx(their_importances(values, positive, 300, 0), abs=0.015)
    assert (ours.sum(), ours[7]) == pytest.approx((1, 0))


def test_one_tree_is_scikit_learns_on_the_same_sample():
    generator = np.random.default_rng(1)
    values = generator.integers(3, size=(5000, 3)).astype(float)
    positive = values @ [1, 0.7, 0.4] + generator.normal(size=5000) > 2
    drawn = np.random.default_rng(5).integers(5000, size=5000)
    theirs = DecisionTreeClassifier(random_state=0).fit(values[drawn], positive[drawn])
    assert forest_importances(values, positive, 1, 5) == pytest.approx(theirs.feature_importances_)


def test_copies_of_a_feature_share_its_importance():
    values, positive = simulated_table(80, 5)
    copies = values[:, [0, 0, 1, 0]]
    for found in (
        forest_importances(copies, positive, 600, 0),
        boost(copies, positive, **USUAL | {"trees": 600})[1],
    ):
        assert found[[0, 1, 3]] == pytest.approx([found[0]] * 3, rel=0.2)


@pytest.mark.parametrize("changes", [{}, {"rate": 0.05}, {"rate": 1, "splits": 1}, {"rate": 0.3, "cost": 3}])
def test_boosting_decides_as_scikit_learn_does(changes):
    values, positive = simulated_table(600, 12)
    values[:, 2] = values[:, 2].round()
    ours, importance = boost(values, positive, **USUAL | changes)
    theirs, expected = their_boosting(values, positive, **USUAL | changes)
    assert ours(values) == pytest.approx(theirs(values))
    assert importance == pytest.approx(expected)


@pytest.mark.parametrize("tried", [4, 40])
def test_remembering_nodes_changes_nothing(monkeypatch, tried):
    values, positive = simulated_table(90, 40)
    options = USUAL | {"trees": 500, "rate": 0.01, "tried": tried}
    remembered, _ = boost(values, positive, **options)
    monkeypatch.setattr(trees, "_MOST_NODES", 1)
    forgotten, _ = boost(values, positive, **options)
    assert remembered(values) == pytest.approx(forgotten(values))


def test_separable_and_useless_features_give_finite_decisions():
    positive = np.arange(20) < 8
    perfect, _ = boost(positive[:, None] * 1.0, positive, **USUAL | {"rate": 1})
    assert np.isfinite(decisions := perfect(positive[:, None] * 1.0)).all()
    assert ((decisions > 0) == positive).all()
    useless, importance = boost(np.ones((20, 2)), positive, **USUAL | {"rate": 1})
    assert useless(np.ones((1, 2))) == pytest.approx(-np.log(1.382) / 2)
    assert not importance.any()


def test_bad_input_is_refused():
    values, positive = simulated_table(20, 5)
    with pytest.raises(AnalysisError, match="both classes"):
        forest_importances(values, positive | True, 5, 0)
    with pytest.raises(AnalysisError, match="no missing"):
        boost(values * np.nan, positive, **USUAL)
    with pytest.raises(AnalysisError, match="above 0"):
        boost(values, positive, **USUAL | {"rate": 0})


def test_rankers_find_the_planted_features():
    values, positive = simulated_table(300, 60)
    data = values, positive, np.arange(300) // 2, 0
    assert set(RANKERS["forest"].rank(*data, trees=40)[:3]) == {0, 1, 2}
    voted = RANKERS["boosting"].rank(*data, trees=100, rate=0.01, folds=5, kept=4)
    assert {0, 1, 2} <= set(voted) and len(voted) <= 4 * 5 / 2


def test_the_shuffled_order_is_seeded_and_blind_to_outcomes():
    values, positive = simulated_table(30, 20)
    first, second = (RANKERS["shuffled"].rank(values, p, np.arange(30), 0) for p in (positive, ~positive))
    assert first.tolist() == second.tolist() != sorted(first) == list(range(20))
