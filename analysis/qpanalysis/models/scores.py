"""From out-of-fold scores to the numbers that are reported."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.metrics import roc_curve

from qpanalysis.arrays import Flags, Floats, Integers

_Z_95 = 1.959964
_TRAINING_INFLATION = 1.25  # the scores come from refitted models, so vary more than fixed scores would


def unit_means(values: Floats | Flags, units: Integers) -> Floats:
    """The mean of each unit's rows, in order of unit."""
    counts = np.bincount(units)
    return np.bincount(units, values)[counts > 0] / counts[counts > 0]


def auc(decisions: Floats, positive: Flags, units: Integers) -> float:
    """The chance that a positive unit's mean decision exceeds a negative one's; a tie counts half."""
    means, outcomes = unit_means(decisions, units), unit_means(positive, units) > 0
    negatives = np.sort(means[~outcomes])
    beaten = np.searchsorted(negatives, means[outcomes], "left") + np.searchsorted(
        negatives, means[outcomes], "right"
    )
    return float(beaten.mean() / (2 * len(negatives)))


def auc_interval(estimate: float, positives: int, negatives: int) -> tuple[float, float]:
    """The 95% interval of a cross-validated AUC: every true AUC from which the estimate is no surprise.

    This is Newcombe's score interval (2006, method 5) with a wider standard error. Unlike an interval on
    the logit scale, it stays informative as the estimate nears 1.
    """
    others = (positives + negatives) / 2 - 1

    def lower_limit(observed: float) -> float:
        def surprise(true: float) -> float:
            spread = 1 + others * (1 - true) / (2 - true) + others * true / (1 + true)
            error = np.sqrt(true * (1 - true) * spread / (positives * negatives))
            return float(observed - true - _Z_95 * _TRAINING_INFLATION * error)

        return float(optimize.brentq(surprise, 0, min(observed, 1 - 1e-9))) if observed > 0 else 0.0

    return lower_limit(estimate), 1 - lower_limit(1 - estimate)


def summarise(scores: pd.DataFrame, permuted: Floats) -> dict[str, Any]:
    """The metrics of `cross_validate`'s scores, given the AUCs under shuffled outcomes.

    Each is a mean over models that were really fitted: averaging the scores first would rate an ensemble
    that nobody saves.
    """
    units = _by_unit(scores)
    outcomes = units.groupby("unit")["positive"].first()
    folds = units.groupby(["repeat", "fold"])
    estimate = float(np.mean([auc(f["decision"], f["positive"], f["unit"]) for _, f in folds]))
    as_good = np.count_nonzero(permuted >= estimate - 1e-12)
    return {
        "auc": estimate,
        "auc_ci": list(auc_interval(estimate, int(outcomes.sum()), int((~outcomes).sum()))),
        "accuracy": float(((units["probability"] >= 0.5) == units["positive"]).mean()),
        "majority_accuracy": float(max(outcomes.mean(), 1 - outcomes.mean())),
        "permutations": len(permuted),
        "permutation_p": (int(as_good) + 1) / (len(permuted) + 1) if len(permuted) else None,
        "folds": int(units["fold"].nunique()),
        "repeats": int(units["repeat"].nunique()),
    }


def mean_roc(scores: pd.DataFrame) -> tuple[Floats, Floats]:
    """False and true positive rates, averaged vertically over the folds. The area beneath is `auc`."""
    false_rates = (np.arange(1000) + 0.5) / 1000
    curves = [
        np.interp(false_rates, *roc_curve(fold["positive"], fold["decision"])[:2])
        for _, fold in _by_unit(scores).groupby(["repeat", "fold"])
    ]
    return np.r_[0, false_rates, 1], np.r_[0, np.mean(curves, axis=0), 1]


def _by_unit(scores: pd.DataFrame) -> pd.DataFrame:
    keys = ["repeat", "fold", "unit", "positive"]
    return scores.groupby(keys, as_index=False)[["decision", "probability"]].mean()
