"""The outcome model, on the regions whose patients have an outcome."""

from dataclasses import replace

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.models import CLINICAL, predictor_levels
from qpbridge.errors import InputError, listing
from qpbridge.modelling.dataset import Dataset, chosen_columns
from qpbridge.modelling.validation import validate
from qpbridge.pipeline.accounting import identities, join_notes, region_table
from qpbridge.pipeline.stages.features import families
from qpbridge.pipeline.state import State
from qpbridge.study.outcome import Outcome
from qpbridge.study.patients import read_patients
from qpbridge.study.values import levels


def check_cohort(state: State) -> State:
    """Stop before any long work if the patients cannot support the model."""
    if external := state.study.model.external:
        held_out = {s.patient for s in state.sections if s.patient and s.image.cohort in external}
        state = replace(state, patients=read_patients(state.study, held_out))
    if outcome := state.patients.outcome:
        datasets(state, outcome)
        expected = [
            *state.own_features,
            *families(state),
            *([CLINICAL] if state.study.model.predictors else []),
        ]
        settings = state.study.model  # the rest of a longer name is known only once it is computed
        starts = settings.families and [name.partition(".")[0] for name in settings.families]
        chosen_columns([f"{name}." for name in expected], settings.model_copy(update={"families": starts}))
        if outcome.cuts and state.patients.excluded.str.endswith("between the quantiles").any():
            state = state.noting(
                f"The cut points of {outcome.name} ({outcome.rule}) are this cohort's own, and no clinical "
                "limits. The model is never tested on patients who lie between them."
            )
        if state.study.predicts_the_event and not (state.study.outcome and state.study.outcome.within):
            state = state.noting(
                f"{outcome.name} is predicted with no regard to time, so a patient who was followed briefly "
                "counts as free of the event. To predict it by a set time, give `within` under [outcome]."
            )
    return state


def fit_model(state: State) -> State:
    if (outcome := state.patients.outcome) is None:
        return state
    training, external = datasets(state, outcome)
    validation = validate(training, outcome, state.study.model, state.runner, external)
    predictions = pd.concat([validation.predictions, validation.external])
    return replace(state, validation=validation, predictions=(outcome, predictions))


def datasets(state: State, outcome: Outcome) -> tuple[Dataset, dict[str, Dataset]]:
    """The training cohorts, and each external one."""
    settings, regions = state.study.model, region_table(state)
    used = regions[regions["reason"].isna()]
    is_external = used["cohort"].isin(settings.external)
    if shared := sorted(set(used["patient"][is_external]) & set(used["patient"][~is_external])):
        raise InputError(
            f"Patients {listing(shared)} are in the training cohort and in an external one. "
            "Keep each in one or, if they are different people, give them different IDs."
        )
    telling = {outcome.name.casefold()}
    if (survival := state.study.survival) and state.study.predicts_the_event:
        telling |= {name.casefold() for name in (survival.event, survival.time, survival.follow_up) if name}
    for name in (name for name in settings.predictors if name.casefold() in telling):
        raise InputError(f"'{name}' is the outcome, or tells it, so it cannot be a predictor. Take it out.")
    data = dataset_of(state, used)
    training, external = (
        data.take(~is_external),
        {n: data.take(used["cohort"] == n) for n in settings.external},
    )
    where = f"For '{outcome.name}'"
    try:
        training.check(outcome, settings)
        for name, other in external.items():
            where = f"In the external cohort {name}"
            other.cohort(other.inputs(predictor_levels(training.predictors)), outcome)
    except AnalysisError as error:
        counts = [
            f"Regions left out, {why}: {count}." for why, count in regions["reason"].value_counts().items()
        ]
        raise InputError("\n".join([f"{where}, {error}.", *counts, *join_notes(state)])) from error
    return training, external


def dataset_of(state: State, used: pd.DataFrame) -> Dataset:
    """Of these rows of `region_table`."""
    settings, clinical = state.study.model, state.patients.clinical
    training = used[~used["cohort"].isin(settings.external)]
    usual = ["cohort", *(["block"] if state.region_kind == "cores" else []), *used.filter(["site"])]
    design = {name: used[name] for name in usual if training[name].nunique() > 1}
    for name in settings.design_columns:
        own = name in ("block", "cohort", "site") and name in used and not clinical.has(name)
        design[name] = used[name] if own else used["case"].map(levels(clinical.column(name)))
    predictors = {name: used["case"].map(clinical.typed(name)) for name in settings.predictors}
    return Dataset(
        state.features.reindex(used.index),
        identities(used).assign(outcome=used["outcome"]),
        pd.DataFrame(predictors, used.index),
        pd.DataFrame(design, used.index),
        tuple(features.reindex(used.index) for features in state.by_fold),
    )
