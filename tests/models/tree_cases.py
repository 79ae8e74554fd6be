"""Simulated tables, and scikit-learn's trees set up as ours are. The benchmark uses them too."""

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier


def simulated_table(rows, features, seed=0):
    """The first five features tell of the outcome, the first most."""
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(rows, features))
    return values, values[:, :5] @ [1, 0.8, 0.6, 0.5, 0.4] + generator.normal(size=rows) > 0.5


def their_importances(values, positive, trees, seed):
    forest = RandomForestClassifier(trees, max_features=None, random_state=seed)
    return forest.fit(values, positive).feature_importances_


def their_boosting(values, positive, *, trees, splits, rate, cost, tried, seed):
    """The decision as a function, and the importances. SAMME's votes are twice those of AdaBoost.M1."""
    tree = DecisionTreeClassifier(max_leaf_nodes=splits + 1, max_features=tried)
    weights = np.where(positive, 1 / positive.sum(), cost / (~positive).sum())
    fitted = AdaBoostClassifier(tree, n_estimators=trees, learning_rate=rate, random_state=seed)
    fitted.fit(values, positive, weights)
    votes = fitted.estimator_weights_ / 2
    gains = [tree.tree_.compute_feature_importances(normalize=False) for tree in fitted.estimators_]
    return lambda rows: fitted.decision_function(rows) * votes.sum() / 2, votes @ np.array(gains)
