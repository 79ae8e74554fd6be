"""Orders of features by trees: Yin's forests, and Harmon's votes of boosted folds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers

FALSE_POSITIVE_COST = 1.382


@dataclass(frozen=True)
class Ranker:
    rank: Callable[..., Integers]  # of standardised values, outcomes, patients, a seed and the settings
    settings: Mapping[str, float]


def _by_forest(values: Floats, positive: Flags, _: Integers, seed: int, trees: float) -> Integers:
    from qpanalysis.models.trees import forest_importances

    return np.argsort(-forest_importances(values, positive, int(trees), seed), kind="stable")


def _at_random(values: Floats, _: Flags, __: Integers, seed: int) -> Integers:
    return np.random.default_rng([seed, len(values), round(abs(values[0, 0]) * 1e6)]).permutation(
        values.shape[1]
    )


def _by_boosting(
    values: Floats,
    positive: Flags,
    patients: Integers,
    seed: int,
    trees: float,
    rate: float,
    folds: float,
    kept: float,
) -> Integers:
    """Those among the `kept` most important in at least two folds, by their votes."""
    from qpanalysis.models.trees import boost

    patient = np.unique(patients, return_inverse=True)[1]
    fold = np.random.default_rng(seed).permutation(patient.max() + 1)[patient] % int(folds)
    votes, total = np.zeros((2, values.shape[1]))
    for rows in (fold != number for number in np.unique(fold)):
        if len(np.unique(positive[rows])) == 2:
            options = {"trees": int(trees), "splits": 3, "tried": values.shape[1], "seed": seed}
            _, importance = boost(
                values[rows], positive[rows], rate=rate, cost=FALSE_POSITIVE_COST, **options
            )
            leading = np.argsort(-importance, kind="stable")[: int(kept)]
            votes[leading[importance[leading] > 0]] += 1
            total += importance
    return np.lexsort([-total, -votes])[: max(1, np.count_nonzero(votes >= 2))]


RANKERS = {
    "forest": Ranker(_by_forest, {"trees": 20 * 40}),
    "shuffled": Ranker(_at_random, {}),
    "boosting": Ranker(_by_boosting, {"trees": 4000, "rate": 0.001, "folds": 10, "kept": 20}),
}
