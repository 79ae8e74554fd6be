"""From out-of-fold scores to the numbers that are reported."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.models.calibration import binned, calibration_scores
from qpanalysis.models.cohort import class_sizes, unit_means
from qpanalysis.statistics.estimates import Z_95
from qpanalysis.statistics.roc import delong

_DECIMALS = 12
# Scores from refitted models vary more than fixed scores would, by about these measured factors.
_REPEATED_FOLDS, _FEW_REPEATS, _LEAVE_ONE_OUT = 1.25, 2**0.5, 1.75
_ENOUGH_REPEATS = 5


class Ranking(NamedTuple):
    """Units whose decisions can be compared with each other."""

    decision: Floats
    positive: Flags
    group: Integers
    weight: float


def auc(decisions: Floats, positive: Flags, units: Integers) -> float:
    """The chance that a positive unit's mean decision exceeds a negative one's; a tie counts half."""
    # Rounded, or equal rows would give means that differ with the number of rows.
    means, outcomes = unit_means(decisions, units).round(_DECIMALS), unit_means(positive, units) > 0
    negatives = np.sort(means[~outcomes])
    beaten = np.searchsorted(negatives, means[outcomes], "left") + np.searchsorted(
        negatives, means[outcomes], "right"
    )
    return float(beaten.mean() / (2 * len(negatives)))


def auc_interval(
    estimate: float, positives: int, negatives: int, inflation: float = _REPEATED_FOLDS
) -> tuple[float, float]:
    """The 95% interval of a cross-validated AUC: every true AUC from which the estimate is no surprise.

    This is Newcombe's score interval (2006, method 5) with its standard error times `inflation`. Unlike an
    interval on the logit scale, it stays informative as the estimate nears 1.
    """
    others = (positives + negatives) / 2 - 1

    def lower_limit(observed: float) -> float:
        def surprise(true: float) -> float:
            spread = 1 + others * (1 - true) / (2 - true) + others * true / (1 + true)
            error = np.sqrt(true * (1 - true) * spread / (positives * negatives))
            return float(observed - true - Z_95 * inflation * error)

        return float(optimize.brentq(surprise, 0, min(observed, 1 - 1e-9))) if observed > 0 else 0.0

    return lower_limit(estimate), 1 - lower_limit(1 - estimate)


def rankings(scores: pd.DataFrame) -> list[Ranking]:
    """One for each fold that has both classes. Leave-one-out has to pool its folds.

    Sites differ in size, so they are weighted as in van Elteren's test.
    """
    scheme, units = scores["scheme"].iloc[0], by_unit(scores)
    folds = units.groupby(["repeat"] if scheme == "leave_one_out" else ["repeat", "fold"]).indices
    decision, positive, group = (units[name].to_numpy() for name in ("decision", "positive", "group"))
    return [
        Ranking(decision[rows], positive[rows], group[rows], len(rows) * spread if scheme == "sites" else 1)
        for rows in folds.values()
        if (spread := positive[rows].var()) > 0
    ]


def fold_aucs(folds: list[Ranking]) -> Floats:
    return np.array([auc(fold.decision, fold.positive, np.arange(len(fold.positive))) for fold in folds])


def overall_auc(scores: pd.DataFrame) -> float:
    """The mean AUC within folds; NaN if none has both classes."""
    folds = rankings(scores)
    return float(np.average(fold_aucs(folds), weights=[fold.weight for fold in folds])) if folds else np.nan


def summarise(scores: pd.DataFrame, permuted: Floats | None = None) -> dict[str, Any]:
    """The metrics of `cross_validate`'s scores, given the AUCs under shuffled outcomes. Undefined is None.

    Each is a mean over models that were really fitted: averaging the scores first would rate an ensemble
    that nobody saves.
    """
    permuted = np.empty(0) if permuted is None else permuted
    units, estimate = by_unit(scores), overall_auc(scores)
    positive, probability = units["positive"].to_numpy(), units["probability"].to_numpy()
    called, prevalence = probability >= 0.5, float(units.groupby("unit")["positive"].first().mean())
    as_good = int(np.count_nonzero(permuted >= estimate - 1e-12))
    return {
        "auc": estimate,
        "auc_ci": list(overall_interval(scores)),
        "accuracy": _share(called == positive),
        "majority_accuracy": max(prevalence, 1 - prevalence),
        "balanced_accuracy": float(called[positive].mean() + (~called[~positive]).mean()) / 2,
        "sensitivity": _share(called[positive]),
        "specificity": _share(~called[~positive]),
        "ppv": _share(positive[called]),
        "npv": _share(~positive[~called]),
        "f1": float(2 * (called & positive).sum() / (called.sum() + positive.sum())),
        **calibration_scores(probability, positive),
        "permutations": len(permuted),
        "permutation_p": (as_good + 1) / (len(permuted) + 1) if len(permuted) else None,
        "permuted_auc": float(permuted.mean()) if len(permuted) else None,
        "scheme": str(scores["scheme"].iloc[0]),
        "scored": int(units["unit"].nunique()),
        "folds": int(units["fold"].nunique()),
        "repeats": int(units["repeat"].nunique()),
    }


def mean_roc(scores: pd.DataFrame) -> tuple[Floats, Floats]:
    """False and true positive rates, averaged vertically over the folds. The area beneath is `auc`."""
    from sklearn.metrics import roc_curve

    false_rates, folds = (np.arange(1000) + 0.5) / 1000, rankings(scores)
    curves = [np.interp(false_rates, *roc_curve(fold.positive, fold.decision)[:2]) for fold in folds]
    true_rates = np.average(curves, axis=0, weights=[fold.weight for fold in folds])
    return np.r_[0, false_rates, 1], np.r_[0, true_rates, 1]


def calibration_curve(scores: pd.DataFrame, bins: int = 5) -> pd.DataFrame:
    """The mean `predicted` probability and the share `observed` positive, from the least likely bin up."""
    units = by_unit(scores)
    return binned(units["probability"], units["positive"], bins)


def by_unit(scores: pd.DataFrame) -> pd.DataFrame:
    """The mean scores of each patient, or specimen, in each fold."""
    units = scores.groupby(["repeat", "fold", "unit", "group", "positive"], as_index=False)
    return (
        units[scores.columns.intersection(["decision", "probability"])].mean().round({"decision": _DECIMALS})
    )


def overall_interval(scores: pd.DataFrame) -> tuple[float, float]:
    """The 95% interval of `overall_auc`: DeLong's for one fixed model, unless it has no width.

    What is counted is patients, not specimens.
    """
    folds, scheme = rankings(scores), scores["scheme"].iloc[0]
    if scheme == "fixed":
        low, high = delong(folds[0].decision, folds[0].positive, folds[0].group).ci
        if high > low:
            return low, high
    positive, groups = np.concatenate([f.positive for f in folds]), np.concatenate([f.group for f in folds])
    inflation = _REPEATED_FOLDS if scores["repeat"].nunique() >= _ENOUGH_REPEATS else _FEW_REPEATS
    inflation = {"fixed": 1.0, "leave_one_out": _LEAVE_ONE_OUT}.get(scheme, inflation)
    return auc_interval(overall_auc(scores), *class_sizes(positive, groups), inflation)


def _share(flags: Flags) -> float | None:
    return float(flags.mean()) if len(flags) else None
