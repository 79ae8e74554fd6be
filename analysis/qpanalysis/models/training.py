"""Everything that is learned from training rows: scaling, selection, the classifier and its calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qpanalysis.arrays import Flags, Floats
from qpanalysis.models.calibration import platt
from qpanalysis.models.classifiers import CLASSIFIERS, Examples
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.deciders import Decider
from qpanalysis.models.model import Model
from qpanalysis.models.plan import Candidate, Plan
from qpanalysis.models.reduction import Reduction, fit_reduction
from qpanalysis.models.scores import auc
from qpanalysis.models.splits import Fold, development_rows, inner_folds


def fit_model(cohort: Cohort, plan: Plan) -> Model:
    """The plan's model, chosen and calibrated in inner folds. Rows assigned to `test` take no part."""
    cohort = cohort.rows(development_rows(cohort, plan))
    candidate, decisions, positive = _choose(cohort, plan)
    [(reduction, decider)] = _fit(cohort, plan, [candidate])
    candidate = replace(candidate, feature_count=reduction(cohort.values[:1]).shape[1])  # there may be fewer
    used = cohort.values[:, reduction.columns]
    ranges = np.array([np.nanmin(used, axis=0), np.nanmax(used, axis=0)])
    return Model(candidate, reduction, decider, *platt(decisions, positive, plan.cut_at_zero), ranges)


def fold_decisions(cohort: Cohort, plan: Plan, fold: Fold) -> Floats:
    """What `fit_model` on the training rows would decide on the test rows, without calibrating."""
    training, candidates = cohort.rows(fold.train), plan.candidates()
    if len(candidates) > 1:
        candidates = [_choose(training, plan)[0]]
    return _decisions(training, plan, candidates, cohort.values[fold.test])[0]


def out_of_fold_decisions(training: Cohort, plan: Plan) -> Floats:
    """For every training row, the decision of a model that the inner folds fitted without its patient."""
    plan, decisions = replace(plan, scheme="folds"), np.empty(len(training.positive))
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in inner_folds(training, plan)])
    decisions[rows] = _choose(training, plan)[1]
    return decisions


def _choose(training: Cohort, plan: Plan) -> tuple[Candidate, Floats, Flags]:
    """The first candidate with the best inner AUC, its held-out decisions, and their outcomes."""
    candidates, units = plan.candidates(), plan.units(training)
    decisions, outcomes, total = [], [], np.zeros(len(candidates))
    for fold in inner_folds(training, plan):
        decisions.append(_decisions(training.rows(fold.train), plan, candidates, training.values[fold.test]))
        outcomes.append(training.positive[fold.test])
        total += [auc(decided, outcomes[-1], units[fold.test]) for decided in decisions[-1]]
    best = int(total.round(9).argmax())
    return candidates[best], np.concatenate([fold[best] for fold in decisions]), np.concatenate(outcomes)


def _decisions(training: Cohort, plan: Plan, candidates: Sequence[Candidate], values: Floats) -> list[Floats]:
    return [decider(reduction(values)) for reduction, decider in _fit(training, plan, candidates)]


def _fit(training: Cohort, plan: Plan, candidates: Sequence[Candidate]) -> list[tuple[Reduction, Decider]]:
    """Features are ranked once, and each candidate takes as many as it needs."""
    values, positive = training.values, training.positive
    counts = [candidate.feature_count or values.shape[1] for candidate in candidates]
    ranked = fit_reduction(
        values, positive, plan.selector, max(counts), training.patient, plan.seed, plan.selector_settings
    )
    share = positive.mean() if plan.balanced else 0.5
    weights = 0.5 / np.where(positive, share, 1 - share)
    fitted = []
    for candidate, count in zip(candidates, counts, strict=True):
        reduction = ranked.first(count)
        examples = Examples(reduction(values), positive, weights, plan.seed % 2**32)
        fitted.append((reduction, CLASSIFIERS[candidate.classifier].fit(examples, **candidate.settings)))
    return fitted
