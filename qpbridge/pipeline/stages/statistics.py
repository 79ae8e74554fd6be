"""What a clinical paper reports beside the model: Table 1, who was lost, and survival."""

from dataclasses import replace

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.statistics import table_one
from qpbridge.modelling.survival import analyse
from qpbridge.pipeline.accounting import model_cohorts, region_table
from qpbridge.pipeline.state import State


def check_statistics(state: State) -> State:
    """Stop before any long work at a column that is absent, or a coding of events that is not clear."""
    describe_patients(state)
    _with_survival(state, None)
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
    """By out-of-fold predicted class, where there is a model."""
    probability = state.validation.predictions["probability"].dropna() if state.validation else None
    try:
        return _with_survival(state, probability)
    except AnalysisError as error:  # the groups themselves may be at fault, and the model still stands
        return state.noting(f"Survival was not analysed: {error}.")


def _with_survival(state: State, probability: pd.Series | None) -> State:
    if (settings := state.study.survival) is None:
        return state
    regions = region_table(state).loc[lambda table: table["reason"].isna()]
    group = None
    if probability is not None and (outcome := state.patients.outcome):
        regions, group = (
            regions.loc[probability.index],
            probability.rename(f"probability of {outcome.positive}"),
        )
    cut = None if group is None else 0.5
    found = analyse(state.patients.clinical, settings, regions["case"], regions["patient"], group, cut)
    return replace(state, survival=found)
