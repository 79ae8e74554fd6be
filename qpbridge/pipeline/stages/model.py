"""The outcome model, on the regions whose patients have an outcome."""

from dataclasses import replace

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.models import Cohort
from qpbridge.errors import InputError
from qpbridge.modelling.validation import validate
from qpbridge.outputs import IDENTITY
from qpbridge.pipeline.accounting import join_notes, region_table
from qpbridge.pipeline.state import State


def check_cohort(state: State) -> State:
    """Stop before any long work if too few patients join."""
    if outcome := state.patients.outcome:
        rows = _rows(state)
        try:
            Cohort.of(rows[[]], rows["outcome"] == outcome.positive, rows["patient"])
        except AnalysisError as error:
            reasons = region_table(state)["reason"].value_counts()
            counts = [f"Regions left out, {reason}: {count}." for reason, count in reasons.items()]
            raise InputError(
                "\n".join([f"For '{outcome.name}', {error}.", *counts, *join_notes(state)])
            ) from error
    return state


def fit_model(state: State) -> State:
    if (outcome := check_cohort(state).patients.outcome) is None:
        return state
    rows = _rows(state)
    return replace(
        state,
        validation=validate(state.features.loc[rows.index], rows, outcome, state.study.model, state.runner),
    )


def _rows(state: State) -> pd.DataFrame:
    regions = region_table(state)
    return regions.loc[regions["reason"].isna(), [*IDENTITY, "outcome"]]
