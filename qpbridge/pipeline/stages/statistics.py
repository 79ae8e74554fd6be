"""What a clinical paper reports beside the model: Table 1, who was lost, and survival."""

from dataclasses import replace
from functools import partial

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.statistics import Survival, table_one
from qpbridge.modelling.survival import analyse
from qpbridge.modelling.validation import Validation
from qpbridge.pipeline.accounting import model_cohorts, region_table
from qpbridge.pipeline.stages.model import dataset_of
from qpbridge.pipeline.state import State
from qpbridge.study.follow_up import CENSORED_EARLY


def check_statistics(state: State) -> State:
    """Stop before any long work at a column that is absent, or a coding of events that is not clear."""
    describe_patients(state)
    if state.study.survival:
        survival_of(state, None)
    return state


def describe_patients(state: State) -> State:
    clinical, regions, outcome = state.patients.clinical, region_table(state), state.patients.outcome
    names = [*dict.fromkeys([*state.study.characteristics, *state.study.model.predictors])]
    eligible = clinical.cases[state.patients.excluded.isna()]
    columns = pd.DataFrame({name: clinical.typed(name) for name in names}, clinical.cases).loc[eligible]
    classes = state.patients.classes[eligible].rename(outcome.name if outcome else None)
    used = regions[regions["reason"].isna()]
    training = eligible.isin(used.loc[~used["cohort"].isin(state.study.model.external), "case"])
    if names:
        groups = classes if outcome else pd.Series("analysed", eligible, name="patients")
        state = replace(state, characteristics=_table(columns[training], groups[training], state))
    # Patients whose tissue was lost may differ from the rest, and then so may the result.
    planned = regions["cohort"].isin(model_cohorts(state) if outcome else [])
    sampled = eligible.isin(regions.loc[planned, "case"])
    status = pd.Series(eligible.isin(used["case"]), eligible, name="tissue")[sampled]
    if outcome and status.nunique() == 2:
        compared = columns.assign(**{outcome.name: classes})[sampled]
        state = replace(
            state, inclusion=_table(compared, status.map({True: "included", False: "excluded"}), state)
        )
    return state


def _table(columns: pd.DataFrame, groups: pd.Series, state: State) -> pd.DataFrame:
    table = table_one(columns, groups)
    # A patient's specimens are not independent, so nothing is tested.
    if state.patients.clinical.of_specimens:
        return table.drop(columns=["test", "p"]).replace({"variable": {"patients": "specimens"}})
    return table


def analyse_survival(state: State) -> State:
    """By out-of-fold predicted class, where there is a model; then in each external cohort."""
    if state.study.survival is None:
        return state
    analyses, regions = {"": partial(survival_of, state, None)}, region_table(state)
    if state.validation:
        held_out = _probabilities(state, state.validation)
        is_external = regions["cohort"][held_out.index].isin(state.study.model.external)
        probability = held_out[~is_external]
        analyses[""] = partial(survival_of, state, probability)
        if state.study.survival.adjust:
            analyses["unadjusted"] = partial(survival_of, state, probability, adjust=False)
        for cohort, own in held_out[is_external].groupby(regions["cohort"]):
            analyses[f"in {cohort}"] = partial(survival_of, state, own)
        for name in state.study.risk.strata:
            levels = regions["case"].map(state.patients.clinical.typed(name))[probability.index].rename(name)
            analyses[f"by {name}"] = partial(survival_of, state, levels, adjust=False, is_probability=False)
    found = {}
    for title, analysis in analyses.items():
        try:
            found[title] = analysis()
        except AnalysisError as error:  # the groups themselves may be at fault, and the model still stands
            state = state.noting(f"Survival{title and ' ' + title} was not analysed: {error}.")
    return replace(state, survival=found.pop("", None), other_survival=found)


def _probabilities(state: State, validation: Validation) -> pd.Series:
    """By region. Without the patients who were censored early, the curves would be far too gloomy.

    They had no outcome to train on, so the fitted model scores them.
    """
    known = pd.concat([validation.predictions, validation.external])["probability"].dropna()
    regions, settings = region_table(state), state.study.model
    early = (regions["reason"] == CENSORED_EARLY) & regions["cohort"].isin(model_cohorts(state))
    if settings.assignment:
        roles = dataset_of(state, regions).design[settings.assignment]
        early &= roles.isin(roles[known.index])
    if not early.any():
        return known
    fitted = validation.saved.predict(dataset_of(state, regions[early]))["probability"]
    return pd.concat([known, fitted.dropna()])


def survival_of(
    state: State, group: pd.Series | None, *, adjust: bool = True, is_probability: bool = True
) -> Survival:
    """`group` is by region. A probability is cut at 0.5."""
    settings, regions, cut = state.study.survival, region_table(state), None
    assert settings
    regions = regions[regions["reason"].isna()] if group is None else regions.loc[group.index]
    if group is not None and is_probability and (outcome := state.patients.outcome):
        group, cut = group.rename(f"probability that {outcome.name} is {outcome.positive}"), 0.5
    settings = settings if adjust else settings.model_copy(update={"adjust": []})
    return analyse(state.patients.clinical, settings, regions["case"], regions["patient"], group, cut)
