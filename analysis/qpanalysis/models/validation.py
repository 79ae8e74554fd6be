"""Validation in which everything is learned inside the training fold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.model import Model
from qpanalysis.models.plan import Plan
from qpanalysis.models.scores import overall_auc
from qpanalysis.models.splits import Fold, inner_folds, outer_folds, shuffled
from qpanalysis.models.training import fit_model, fold_decisions


def cross_validate(
    cohort: Cohort, plan: Plan, numbers: Sequence[int] | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every held-out row's scores in each repeat, and what each fold chose.

    The first frame has `scheme`, `repeat`, `fold`, `row`, `group` (what the row is split with), `unit` (what
    it is scored with), `positive`, `decision` and `probability`. The second has `repeat`, `fold`,
    `candidate` and, in order of choice, `column`. `numbers` picks some of the folds.
    """
    folds = _numbered_folds(cohort, plan, numbers)
    decisions, probabilities, choices = [], [], []
    for number, fold in folds.items():
        own = cohort.in_fold(number)
        model = fit_model(own.rows(fold.train), plan)
        decisions.append(model.decide(own.values[fold.test]))
        probabilities.append(model.calibrate(decisions[-1]))
        where = {"repeat": fold.repeat, "fold": fold.number}
        choices.append(pd.DataFrame(where | {"candidate": str(model.candidate), "column": model.columns}))
    scores = fold_scores(cohort, plan, [*folds.values()], decisions).assign(
        probability=np.concatenate(probabilities)
    )
    return scores, pd.concat(choices, ignore_index=True)


def held_out_decisions(cohort: Cohort, plan: Plan, folds: Sequence[Fold] | None = None) -> pd.DataFrame:
    """`cross_validate`'s scores without `probability`, at about a sixth of the cost."""
    if cohort.by_fold is not None:
        raise AnalysisError(
            "features that networks learned hold only in their own folds, and for their own outcomes"
        )
    folds = folds or outer_folds(cohort, plan)
    return fold_scores(cohort, plan, folds, [fold_decisions(cohort, plan, fold) for fold in folds])


def feature_curve(
    cohort: Cohort, plan: Plan, counts: Sequence[int], numbers: Sequence[int] | None = None
) -> pd.DataFrame:
    """`held_out_decisions` for each `count` of features. A decision above 0 calls the positive class."""
    parts = []
    for number, fold in _numbered_folds(cohort, plan, numbers).items():
        for count in counts:
            decisions = fold_decisions(cohort.in_fold(number), replace(plan, feature_count=count), fold)
            parts.append(fold_scores(cohort, plan, [fold], [decisions]).assign(count=count))
    return pd.concat(parts, ignore_index=True)


def permuted_aucs(cohort: Cohort, plan: Plan, permutations: Sequence[int]) -> Floats:
    """The whole validation's AUC with outcomes shuffled among patients, once for each numbered shuffle."""
    return np.array([overall_auc(held_out_decisions(shuffled(cohort, plan, n), plan)) for n in permutations])


def validate_external(model: Model, cohort: Cohort) -> pd.DataFrame:
    """Scores, like `cross_validate`'s, of a fitted model on patients that it has never seen."""
    everyone, decisions = np.ones(len(cohort.positive), bool), model.decide(cohort.values)
    scores = fold_scores(cohort, Plan(scheme="fixed"), [Fold(0, 0, ~everyone, everyone)], [decisions])
    return scores.assign(probability=model.calibrate(decisions))


def count_fits(cohort: Cohort, plan: Plan, permutations: int) -> int:
    """About how many classifiers a validation fits, so that its cost can be stated before it starts."""
    folds, candidates = outer_folds(cohort, plan), len(plan.candidates())
    calibrated = 1 + candidates * len(inner_folds(cohort.rows(folds[0].train), plan))
    return len(folds) * (calibrated + permutations * (calibrated if candidates > 1 else 1))


def _numbered_folds(cohort: Cohort, plan: Plan, numbers: Sequence[int] | None) -> dict[int, Fold]:
    folds = outer_folds(cohort, plan)
    return {number: folds[number] for number in (range(len(folds)) if numbers is None else numbers)}


def fold_scores(
    cohort: Cohort, plan: Plan, folds: Sequence[Fold], decisions: Sequence[Floats]
) -> pd.DataFrame:
    sizes = [len(decided) for decided in decisions]
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    return pd.DataFrame(
        {
            "scheme": plan.scheme,
            "repeat": np.repeat([fold.repeat for fold in folds], sizes),
            "fold": np.repeat([fold.number for fold in folds], sizes),
            "row": rows,
            "group": plan.groups(cohort)[rows],
            "unit": plan.units(cohort)[rows],
            "positive": cohort.positive[rows],
            "decision": np.concatenate(decisions),
        }
    )
