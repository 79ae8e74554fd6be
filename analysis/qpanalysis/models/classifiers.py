"""The classifiers on offer, their settings, and how each is fitted."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.models.deciders import KERNELS, Decider, Linear, Perceptron, Pnn, Svm, Trees, kernel_matrix
from qpanalysis.models.ranking import FALSE_POSITIVE_COST


@dataclass(frozen=True)
class Examples:
    inputs: Floats
    positive: Flags
    weights: Floats
    seed: int


@dataclass(frozen=True)
class Classifier:
    fit: Callable[..., Decider]  # of Examples, and a value for each setting
    settings: Mapping[str, Sequence[float]]  # the defaults; several values are a choice for inner folds
    learns: bool = True  # if not, it cannot be tried on other features


def _svm(
    examples: Examples,
    kernel: str,
    c: float = 1,
    nu: float | None = None,
    gamma: float = 1,
    degree: float = 3,
) -> Svm | Linear:
    from sklearn import config_context
    from sklearn.svm import SVC, NuSVC

    inputs, gamma = examples.inputs, gamma / examples.inputs.shape[1]
    share = np.average(examples.positive, weights=examples.weights)
    if nu is not None and nu > 2 * min(share, 1 - share):
        raise AnalysisError(
            "nu cannot be over twice the smaller class's share; lower it, or balance the classes"
        )
    machine = SVC(kernel="precomputed", C=c) if nu is None else NuSVC(kernel="precomputed", nu=nu)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        try:
            machine.fit(
                kernel_matrix(kernel, inputs, inputs, gamma, degree), examples.positive, examples.weights
            )
        except ValueError:  # with nu, the margin can shrink to nothing
            return _undecided(examples)
    return Svm(kernel, gamma, degree, inputs[machine.support_], machine.dual_coef_[0], machine.intercept_[0])


def _undecided(examples: Examples) -> Linear:
    """Every row ties. Shuffled outcomes often leave nothing to learn, and that must not stop a validation."""
    return Linear(np.zeros(examples.inputs.shape[1]), 0.0)


def _logistic(examples: Examples, c: float) -> Linear:
    from sklearn.linear_model import LogisticRegression

    # Scaling the weights is the same as setting C, which scikit-learn 1.10 renames.
    fitted = LogisticRegression(max_iter=1000).fit(examples.inputs, examples.positive, c * examples.weights)
    return Linear(fitted.coef_[0], fitted.intercept_[0])


def _perceptron(examples: Examples, units: float) -> Perceptron:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier((int(units),), random_state=examples.seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping at 200 epochs is what regularises it
        network.fit(examples.inputs, examples.positive, examples.weights)
    return Perceptron(
        network.coefs_[0], network.intercepts_[0], network.coefs_[1][:, 0], network.intercepts_[1][0]
    )


def _forest(examples: Examples, trees: float, tried: float) -> Trees:
    from sklearn.ensemble import RandomForestClassifier

    inputs = examples.inputs.shape[1]
    per_split = int(np.clip(tried * np.sqrt(inputs), 1, inputs))
    forest = RandomForestClassifier(int(trees), max_features=per_split, random_state=examples.seed)
    grown = [tree.tree_ for tree in forest.fit(examples.inputs, examples.positive, examples.weights)]
    return _joined(grown, [(2 * tree.value[:, 0, 1] - 1) / len(grown) for tree in grown])


def _adaboost(examples: Examples, trees: float, splits: float, rate: float) -> Trees | Linear:
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    small_tree = DecisionTreeClassifier(max_leaf_nodes=int(splits) + 1)
    boosted = AdaBoostClassifier(
        small_tree, n_estimators=int(trees), learning_rate=rate, random_state=examples.seed
    )
    try:
        grown = [tree.tree_ for tree in boosted.fit(examples.inputs, examples.positive, examples.weights)]
    except ValueError:  # no split is better than chance
        return _undecided(examples)
    shares = boosted.estimator_weights_ / boosted.estimator_weights_.sum()
    return _joined(
        grown, [shares[n] * (2 * tree.value[:, 0].argmax(axis=1) - 1) for n, tree in enumerate(grown)]
    )


def _adaboost_m1(
    examples: Examples, trees: float, splits: float, rate: float, cost: float, tried: float
) -> Trees:
    from qpanalysis.models.trees import boost

    sizes = {"trees": int(trees), "splits": int(splits), "tried": max(1, int(tried))}
    return boost(examples.inputs, examples.positive, rate=rate, cost=cost, seed=examples.seed, **sizes)[0]


def _score(examples: Examples) -> Linear:
    """A ready-made score, taken as it is. Only one above 0 is positive."""
    if examples.inputs.shape[1] != 1:
        raise AnalysisError("the classifier `score` takes one feature; name it under `families`")
    return Linear(np.ones(1), -1e-9)


def _joined(trees: Sequence[Any], votes: Sequence[Floats]) -> Trees:
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum(sizes) - sizes
    children = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    return Trees(
        roots,
        np.concatenate([tree.feature for tree in trees]).clip(0),
        np.concatenate([tree.threshold for tree in trees]),
        np.where(
            children < 0, np.arange(len(children))[:, None], children + np.repeat(roots, sizes)[:, None]
        ),
        np.concatenate(votes),
    )


def _pnn(examples: Examples, width: float) -> Pnn:
    return Pnn(examples.inputs, examples.positive, width * np.sqrt(examples.inputs.shape[1]))


def _kernel_settings(kernel: str) -> Mapping[str, Sequence[float]]:
    return {"linear": {}, "polynomial": {"gamma": (1,), "degree": (3,)}}.get(kernel, {"gamma": (1,)})


# `gamma` is in units of 1 / inputs; `tried` and `width` are in units of √inputs, but for
# adaboost_m1, whose `tried` is a count.
CLASSIFIERS: dict[str, Classifier] = {
    **{f"svm_{k}": Classifier(partial(_svm, kernel=k), {"c": (1,), **_kernel_settings(k)}) for k in KERNELS},
    **{
        f"nu_svm_{k}": Classifier(partial(_svm, kernel=k), {"nu": (0.5,), **_kernel_settings(k)})
        for k in KERNELS
    },
    "forest": Classifier(_forest, {"trees": (100,), "tried": (1,)}),
    "logistic": Classifier(_logistic, {"c": (1,)}),
    "adaboost": Classifier(_adaboost, {"trees": (50,), "splits": (1,), "rate": (1,)}),
    "adaboost_m1": Classifier(
        _adaboost_m1,
        {"trees": (4000,), "splits": (3,), "rate": (0.001,), "cost": (FALSE_POSITIVE_COST,), "tried": (15,)},
    ),
    "score": Classifier(_score, {}, learns=False),
    "perceptron": Classifier(_perceptron, {"units": (100,)}),
    "pnn": Classifier(_pnn, {"width": (0.1, 0.2, 0.35, 0.5, 1)}),
}
WHOLE_SETTINGS = {"degree", "trees", "splits", "units", "folds", "kept"}
