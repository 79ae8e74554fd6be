"""How much of a model's score a TMA block, site or scanner could explain."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qpanalysis.arrays import Integers
from qpanalysis.models.cohort import Cohort, class_sizes
from qpanalysis.models.plan import Plan
from qpanalysis.models.scores import auc, overall_auc
from qpanalysis.models.splits import can_train, development_rows, outer_folds, site_folds
from qpanalysis.models.validation import held_out_decisions
from qpanalysis.statistics.comparisons import association
from qpanalysis.statistics.estimates import defined

_UNKNOWN = "unknown"


def batch_effect(cohort: Cohort, plan: Plan, labels: pd.Series) -> dict[str, Any]:
    """What one kind of batch does, given each row's label in the cohort's order. Undefined is None.

    - `auc_alone`: the AUC, in patient-grouped folds, of predicting each batch's training prevalence.
    - `p`: whether outcomes differ between batches, by patient.
    - `auc_held_out`: the model's AUC within batches that it was not trained on.
    - `batches`: each one's `name`, `positives`, `negatives` and `auc_held_out`.
    """
    batch, names = pd.factorize(labels.astype("str").fillna(_UNKNOWN), sort=True)
    cohort = replace(cohort, site=batch)
    each_in_turn = replace(plan, scheme="sites", split="patient", folds=max(len(names), plan.folds))
    development = development_rows(cohort, plan)  # a fixed test set trains nothing, even here
    folds = [fold._replace(train=fold.train & development) for fold in site_folds(cohort, each_in_turn)]
    trainable = [fold for fold in folds if can_train(cohort, fold.train)]
    overall, aucs = np.nan, {}
    if trainable and cohort.by_fold is None:  # networks have seen the other batches
        scores = held_out_decisions(cohort, replace(each_in_turn, folds=plan.folds), trainable)
        overall, aucs = (
            overall_auc(scores),
            {number: overall_auc(fold) for number, fold in scores.groupby("fold")},
        )
    sizes = [class_sizes(cohort.positive[fold.test], cohort.patient[fold.test]) for fold in folds]
    return {
        "auc_alone": _auc_alone(cohort, plan, batch),
        "p": defined(_association_p(cohort, batch)),
        "auc_held_out": defined(overall),
        "batches": [
            {
                "name": name,
                "positives": high,
                "negatives": low,
                "auc_held_out": defined(aucs.get(number, np.nan)),
            }
            for number, (name, (high, low)) in enumerate(zip(names, sizes, strict=True))
        ],
    }


def _auc_alone(cohort: Cohort, plan: Plan, batch: Integers) -> float:
    aucs = []
    for fold in outer_folds(cohort, replace(plan, scheme="folds", split="patient")):
        outcomes, seen = cohort.positive[fold.train], batch[fold.train]
        # One imaginary row at the overall prevalence gives an unseen batch a value.
        excess = np.bincount(seen, outcomes - outcomes.mean(), batch.max() + 1)
        rates = excess / (np.bincount(seen, minlength=len(excess)) + 1)
        aucs.append(auc(rates[batch[fold.test]], cohort.positive[fold.test], cohort.owner[fold.test]))
    return float(np.mean(aucs))


def _association_p(cohort: Cohort, batch: Integers) -> float:
    """Each patient counts once, with the batch and outcome of their first row."""
    first = np.unique(cohort.patient, return_index=True)[1]
    return association(pd.crosstab(batch[first], cohort.positive[first]).to_numpy()).p
