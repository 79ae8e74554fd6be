"""Which networks to train, so that features learned from outcomes never leak across a fold."""

from dataclasses import dataclass, replace

import numpy as np

from qpanalysis.arrays import Flags, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.plan import Plan
from qpanalysis.models.splits import Fold, can_train, development_rows, inner_folds, outer_folds


@dataclass(frozen=True)
class Nesting:
    """Numbers are places in `trainings`, and say whose network scores each row."""

    trainings: list[Flags]  # the distinct sets of rows to train on
    folds: list[Fold]
    by_fold: Integers  # folds × rows: never one that saw the row's patient or the fold's test patients
    overall: Integers  # for the final classifier: never one that saw the row's patient
    final: int  # the one to save


def nested_splits(cohort: Cohort, plan: Plan) -> Nesting:
    """Two folds share the network that saw neither, so K folds take K(K + 1) / 2 + 1 networks."""
    if plan.scheme == "leave_one_out" or plan.split == "row":
        raise AnalysisError(
            "networks are validated in folds of patients; use the scheme `folds`, `sites` or `fixed`"
        )
    numbers: dict[bytes, int] = {}

    def number(rows: Flags) -> int:
        return numbers.setdefault(rows.tobytes(), len(numbers))

    def scorers(training: Flags, others: list[Fold]) -> Integers:
        """The training's own network scores the rest. Each of its rows gets one that left that row out."""
        parts = [(training & other.train, training & other.test) for other in others]
        whole = parts and np.array_equal(np.sum([scored for _, scored in parts], axis=0), training)
        if not (whole and all(can_train(cohort, seen) for seen, _ in parts)):
            parts = []
            for inner in inner_folds(cohort.rows(training), replace(plan, scheme="folds")):
                scored = training.copy()
                scored[training] = inner.test
                parts.append((training & ~scored, scored))
        assigned = np.full(len(training), number(training))
        for seen, scored in parts:
            assigned[scored] = number(seen) if scored.any() else 0
        return assigned

    folds = outer_folds(cohort, plan)
    by_fold = [
        scorers(fold.train, [other for other in folds if other.repeat == fold.repeat and other is not fold])
        for fold in folds
    ]
    development = development_rows(cohort, plan)
    overall = scorers(development, [fold for fold in folds if fold.repeat == 0])
    trainings = [np.frombuffer(rows, bool) for rows in numbers]
    return Nesting(trainings, folds, np.array(by_fold), overall, number(development))
