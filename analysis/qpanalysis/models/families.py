"""Models on different families of features, compared on the same splits (Mi et al. 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from qpanalysis.arrays import Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.combination import CLINICAL
from qpanalysis.models.plan import Plan
from qpanalysis.models.scores import by_unit, fold_aucs, rankings, summarise
from qpanalysis.models.validation import cross_validate
from qpanalysis.statistics.estimates import Estimate
from qpanalysis.statistics.roc import compare_aucs

_HE = ("clustering", "morphology", "texture")
STRATEGIES: dict[str, tuple[tuple[str, ...], int]] = {  # the families, and how many features are kept
    "I": (_HE, 30),
    "II": (("populations", *_HE), 40),
    "III": ((*_HE, "ihc"), 40),
    "IV": (("populations", *_HE, "ihc"), 45),
    "V": ((*_HE, CLINICAL), 30),
}


@dataclass(frozen=True)
class Rival:
    columns: Integers
    plan: Plan

    def scores(self, cohort: Cohort, numbers: Sequence[int] | None = None) -> pd.DataFrame:
        return cross_validate(cohort.columns(self.columns), self.plan, numbers)[0]


def rivals(families: Sequence[str], plan: Plan) -> dict[str, Rival]:
    """Given each column's family: the clinical baseline, each family alone, and the strategies.

    The baseline keeps all its predictors. A strategy is left out unless all its families are there.
    Logistic regression stands in for a classifier that learns nothing.
    """
    if not plan.learns:
        plan = replace(plan, selector="none", selector_settings={}, classifier="logistic")
    family = np.array(families)
    found = {name: Rival(np.flatnonzero(family == name), plan) for name in dict.fromkeys(families)}
    if CLINICAL in found:
        found = {
            CLINICAL: replace(found.pop(CLINICAL), plan=replace(plan, selector="none", selector_settings={}))
        } | found
    return found | {
        f"strategy {name}": Rival(
            np.flatnonzero(np.isin(family, members)), replace(plan, feature_count=count)
        )
        for name, (members, count) in STRATEGIES.items()
        if set(members) <= set(families)
    }


def compare_models(scores: Mapping[str, pd.DataFrame], reference: str = CLINICAL) -> pd.DataFrame:
    """A row for each model: its metrics, and its AUC's `difference` from the reference's, if that is there.

    The best row is the best of several tries, so it is optimistic.
    """
    rows = []
    for name, scored in scores.items():
        gain = Estimate(np.nan, (np.nan, np.nan), np.nan)
        if reference in scores and name != reference:
            gain = auc_difference(scored, scores[reference])
        rows.append(
            {
                "model": name,
                **summarise(scored),
                "difference": gain.value,
                "difference_ci": list(gain.ci),
                "difference_p": gain.p,
            }
        )
    return pd.DataFrame(rows).drop(columns=["permutations", "permutation_p", "permuted_auc"])


def pooled_delong(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """DeLong's p for two models' held-out probabilities, pooled over the folds of the first repeat.

    It takes the models as fixed, so it is too small unless there is only one fold.
    """
    ours, theirs = (by_unit(scores[scores["repeat"] == 0]) for scores in (first, second))
    rated = "decision" if ours["fold"].nunique() == 1 else "probability"
    return compare_aucs(ours[rated], theirs[rated], ours["positive"], ours["group"]).p


def auc_difference(first: pd.DataFrame, second: pd.DataFrame) -> Estimate:
    """The first model's AUC less the second's, on the same splits.

    Folds share training patients, so their differences are not independent: this is Nadeau and Bengio's
    corrected t test. With one ranking (a test set, or leave-one-out) it is DeLong's paired test.
    """
    splits = ["repeat", "fold", "row", "positive"]
    if not np.array_equal(first[splits], second[splits]):
        raise AnalysisError(
            "the models were validated on different splits; give them one cohort, scheme and seed"
        )
    ours, theirs = rankings(first), rankings(second)
    if len(ours) == 1:
        return compare_aucs(ours[0].decision, theirs[0].decision, ours[0].positive, ours[0].group)
    differences, weights = fold_aucs(ours) - fold_aucs(theirs), [fold.weight for fold in ours]
    mean, variance = np.average(differences, weights=weights), np.cov(differences, aweights=weights)
    test_per_training = 1 / (first["fold"].nunique() - 1)
    error = np.sqrt(variance * (1 / len(ours) + test_per_training))
    return Estimate.of(mean, error, scipy.stats.t(len(ours) - 1))
