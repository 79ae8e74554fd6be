"""Repeated cross-validation in which everything is learned inside the training fold."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import optimize, special

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.scores import auc, unit_means
from qpanalysis.models.svm import Svm, fit_svm

Split = Literal["patient", "row"]


@dataclass(frozen=True)
class Plan:
    feature_count: int = 10
    folds: int = 5  # fewer if a class has fewer members, since a fold needs both
    repeats: int = 10
    split: Split = "patient"  # `row` leaks patients between folds, and exists to show by how much
    seed: int = 0

    def units(self, cohort: Cohort) -> Integers:
        """What each row is split and scored with: its patient, or itself."""
        return cohort.patient if self.split == "patient" else np.arange(len(cohort.patient))


@dataclass(frozen=True)
class Model:
    svm: Svm
    slope: float
    offset: float

    @property
    def columns(self) -> Integers:
        """The features that the model uses, in order of choice."""
        return self.svm.columns

    def to_data(self) -> dict[str, Any]:
        """Plain numbers and lists, for JSON."""
        svm = {name: np.asarray(value).tolist() for name, value in asdict(self.svm).items()}
        return {"version": 1, "svm": svm, "slope": self.slope, "offset": self.offset}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Model":
        svm: dict[str, Any] = {
            name: np.array(value) if isinstance(value, list) else value for name, value in data["svm"].items()
        }
        return cls(Svm(**svm), data["slope"], data["offset"])

    def probability(self, values: Floats) -> Floats:
        return np.asarray(special.expit(self.slope * self.svm.decide(values) + self.offset))


def fit_model(cohort: Cohort, plan: Plan) -> Model:
    """The SVM, with Platt's probabilities from decisions on held-out parts of the same cohort."""
    decisions = np.empty(len(cohort.positive))
    for _, _, test in _folds(cohort, replace(plan, repeats=1)):
        decisions[test] = _held_out_decisions(cohort, test, plan)
    svm = fit_svm(cohort.values, cohort.positive, plan.feature_count)
    return Model(svm, *_platt(decisions, cohort.positive))


def cross_validate(cohort: Cohort, plan: Plan) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every row's out-of-fold scores in each repeat, and the columns that each fold chose.

    The first frame has `repeat`, `fold`, `row`, `unit`, `positive`, `decision` and `probability`; the
    second has `repeat`, `fold` and `column`.
    """
    scores, choices = [], []
    for repeat, fold, test in _folds(cohort, plan):
        model = fit_model(cohort.rows(~test), plan)
        where = {"repeat": repeat, "fold": fold}
        rows = {
            "row": np.flatnonzero(test),
            "unit": plan.units(cohort)[test],
            "positive": cohort.positive[test],
        }
        values = cohort.values[test]
        scored = {"decision": model.svm.decide(values), "probability": model.probability(values)}
        scores.append(pd.DataFrame(where | rows | scored))
        choices.append(pd.DataFrame(where | {"column": model.svm.columns}))
    return pd.concat(scores, ignore_index=True), pd.concat(choices, ignore_index=True)


def permuted_aucs(cohort: Cohort, plan: Plan, permutations: Sequence[int]) -> Floats:
    """The whole validation's AUC with outcomes shuffled among patients, once for each numbered shuffle."""
    outcomes = unit_means(cohort.positive, cohort.patient) > 0
    aucs = []
    for number in permutations:
        positive = np.random.default_rng([plan.seed, number, 1]).permutation(outcomes)[cohort.patient]
        shuffled = replace(cohort, positive=positive)
        folds = [
            auc(_held_out_decisions(shuffled, test, plan), positive[test], plan.units(cohort)[test])
            for _, _, test in _folds(shuffled, plan)
        ]
        aucs.append(np.mean(folds))
    return np.array(aucs)


def _folds(cohort: Cohort, plan: Plan) -> Iterator[tuple[int, int, Flags]]:
    """Repeat, fold and test rows. The units of each class are dealt round the folds."""
    units = plan.units(cohort)
    outcomes = unit_means(cohort.positive, units) > 0
    folds = int(min(plan.folds, outcomes.sum(), (~outcomes).sum()))
    generator = np.random.default_rng(plan.seed)
    for repeat in range(plan.repeats):
        place = np.argsort(np.lexsort([generator.random(len(outcomes)), outcomes]))
        for fold in range(folds):
            yield repeat, fold, (place % folds == fold)[units]


def _held_out_decisions(cohort: Cohort, test: Flags, plan: Plan) -> Floats:
    svm = fit_svm(cohort.values[~test], cohort.positive[~test], plan.feature_count)
    return svm.decide(cohort.values[test])


def _platt(decisions: Floats, positive: Flags) -> tuple[float, float]:
    """Slope and offset of the logistic curve. The slope stays positive, so that no ranking is reversed."""
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    design = np.column_stack([decisions, np.ones(len(decisions))])

    def loss(line: Floats) -> tuple[float, Floats]:
        logits = design @ line
        return np.sum(np.logaddexp(0, logits) - targets * logits), (special.expit(logits) - targets) @ design

    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.01, None), (None, None)]).x
    return float(slope), float(offset)
