"""Which rows train and which test, and how outcomes are shuffled for the permutation test."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qpanalysis.arrays import Flags, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.cohort import FEWEST_PER_CLASS, ROLES, Cohort, class_sizes, unit_means
from qpanalysis.models.plan import Plan

_TRAIN, _VALIDATION, _TEST = range(len(ROLES))


class Fold(NamedTuple):
    repeat: int
    number: int
    train: Flags
    test: Flags


def outer_folds(cohort: Cohort, plan: Plan) -> list[Fold]:
    """The plan's folds. They do not depend on the features, so rival models get the same ones."""
    if plan.scheme == "folds":
        return list(_stratified(cohort, plan))
    if plan.scheme == "leave_one_out":
        groups = plan.groups(cohort)
        return [Fold(0, n, groups != group, groups == group) for n, group in enumerate(np.unique(groups))]
    if plan.scheme == "sites":
        folds = list(site_folds(cohort, plan))
    else:
        folds = [Fold(0, 0, training := development_rows(cohort, plan), ~training)]
    if not all(can_train(cohort, fold.train) for fold in folds):
        raise AnalysisError(
            f"with the scheme `{plan.scheme}`, fewer than {FEWEST_PER_CLASS - 1} patients of one class are "
            "left to train on; change what is held out, or use the scheme `folds`"
        )
    if not any(min(class_sizes(cohort.positive[fold.test], cohort.patient[fold.test])) for fold in folds):
        raise AnalysisError(
            f"with the scheme `{plan.scheme}`, nothing held out has patients of both classes, so there is "
            "no AUC; change what is held out, or use the scheme `folds`"
        )
    return folds


def inner_folds(training: Cohort, plan: Plan) -> list[Fold]:
    """Folds within training rows, to choose and calibrate on: the validation set, if one was assigned."""
    if plan.scheme != "fixed" or not (test := np.asarray(training.role == _VALIDATION)).any():
        return list(_stratified(training, replace(plan, repeats=1)))
    if not (can_train(training, test) and can_train(training, ~test)):
        raise AnalysisError(
            f"`train` and `validation` each need {FEWEST_PER_CLASS - 1} patients of each class; add some, "
            "or assign them all to `train`"
        )
    return [Fold(0, 0, ~test, test)]


def development_rows(cohort: Cohort, plan: Plan) -> Flags:
    """What the saved model learns from: every row but those that the scheme `fixed` assigns to `test`."""
    if plan.scheme != "fixed":
        return np.ones(len(cohort.positive), bool)
    if cohort.role is None:
        raise AnalysisError(f"the scheme `fixed` needs each row's assignment: {', '.join(ROLES)}")
    return np.asarray(cohort.role != _TEST)


def can_train(cohort: Cohort, rows: Flags) -> bool:
    return min(class_sizes(cohort.positive[rows], cohort.patient[rows])) >= FEWEST_PER_CLASS - 1


def site_folds(cohort: Cohort, plan: Plan) -> Iterator[Fold]:
    """Each site in turn or, when there are more sites than folds, groups of sites of similar total size.

    A patient with rows in a site that is held out is kept out of training altogether.
    """
    if cohort.site is None:
        raise AnalysisError("the scheme `sites` needs each row's site")
    _, site, sizes = np.unique(cohort.site, return_inverse=True, return_counts=True)
    generator, grouped = np.random.default_rng(plan.seed), len(sizes) > plan.folds
    for repeat in range(plan.repeats if grouped else 1):
        fold_of, filled = np.empty(len(sizes), int), np.zeros(min(plan.folds, len(sizes)))
        for each in generator.permutation(len(sizes)) if grouped else np.arange(len(sizes)):
            fold_of[each] = filled.argmin()
            filled[fold_of[each]] += sizes[each]
        for number in range(len(filled)):
            test = fold_of[site] == number
            yield Fold(repeat, number, ~np.isin(cohort.patient, cohort.patient[test]), test)


def _stratified(cohort: Cohort, plan: Plan) -> Iterator[Fold]:
    """Patients, in order of their share of positive rows, are dealt round the folds."""
    groups = np.unique(plan.groups(cohort), return_inverse=True)[1]
    shares = unit_means(cohort.positive, groups)
    folds = min(plan.folds, *class_sizes(cohort.positive, groups))
    generator = np.random.default_rng(plan.seed)
    for repeat in range(plan.repeats):
        place = np.argsort(np.lexsort([generator.random(len(shares)), shares]))
        for number in range(folds):
            test = (place % folds == number)[groups]
            yield Fold(repeat, number, ~test, test)


def shuffled(cohort: Cohort, plan: Plan, number: int) -> Cohort:
    """The cohort with patients' outcomes exchanged, in a way fixed by the plan's seed and the number.

    Patients exchange all their outcomes at once, and only with those who have as many specimens, in the
    same batches. So what a batch alone can predict survives the shuffle, and earns no credit.
    """
    generator = np.random.default_rng([plan.seed, number, 1])
    outcomes = np.zeros(cohort.owner.max() + 1, bool)
    outcomes[cohort.owner] = cohort.positive
    for alike in _exchangeable(cohort, plan):
        outcomes[alike] = outcomes[generator.permutation(alike)]
    return replace(cohort, positive=outcomes[cohort.owner])


def _exchangeable(cohort: Cohort, plan: Plan) -> list[Integers]:
    """For each set of patients who may exchange outcomes, patients × their specimens."""
    held_out = {"sites": cohort.site, "fixed": cohort.role}.get(plan.scheme)
    strata = [labels for labels in (cohort.batch, held_out) if labels is not None]
    places: dict[int, dict[int, list[list[int]]]] = defaultdict(lambda: defaultdict(list))
    for patient, owner, *place in np.unique(
        np.column_stack([cohort.patient, cohort.owner, *strata]), axis=0
    ).tolist():
        places[patient][owner].append(place)
    alike = defaultdict(list)
    for owners in places.values():
        ordered = sorted(owners, key=owners.__getitem__)
        alike[str([owners[owner] for owner in ordered])].append(ordered)
    return [np.array(patients) for patients in alike.values()]
