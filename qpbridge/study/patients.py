"""Who is in the study, with which outcome, and why the others are not."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from qpbridge.study.clinical import Clinical, filtered_out
from qpbridge.study.follow_up import CENSORED_EARLY, event_within
from qpbridge.study.mutations import count_mutations
from qpbridge.study.outcome import Outcome, derive_outcome
from qpbridge.study.settings import Study
from qpbridge.study.values import is_among, known


@dataclass(frozen=True)
class Patients:
    clinical: Clinical
    excluded: pd.Series  # by case: the first reason, or missing
    outcome: Outcome | None
    classes: pd.Series  # by case; missing for the excluded


def read_patients(study: Study, held_out: Collection[str] = ()) -> Patients:
    """The cases that are `held_out` have no say in where quantiles cut the outcome."""
    counts = [count_mutations(study.mutations, study.slides.patient_pattern)] if study.mutations else []
    clinical = Clinical(study.clinical, counts)
    excluded = pd.Series(None, clinical.cases, "str")
    for rule in study.filter:
        excluded = excluded.fillna(filtered_out(clinical, rule))
    if (settings := study.outcome) is None:
        return Patients(clinical, excluded, None, pd.Series(None, clinical.cases, "str"))

    if (answers := event_within(clinical, study, excluded)) is not None:
        clinical, excluded = clinical.adding(answers), excluded.fillna(answers[answers == CENSORED_EARLY])
        settings = settings.model_copy(update={"column": answers.name})
    numeric = settings.is_numeric
    values = clinical.column(settings.column, numeric=numeric, blanking=settings.leave_out)
    eligible = values.where(excluded.isna())
    outcome = derive_outcome(eligible.drop(list(held_out), errors="ignore"), settings)
    classes = outcome.classes(eligible)
    for reason, flags in (
        ("is left out", is_among(clinical.column(settings.column), settings.leave_out)),
        ("is unknown", values.isna() if numeric else known(values).isna() & classes.isna()),
        ("lies between the quantiles", classes.isna()),
    ):
        excluded = excluded.mask(excluded.isna() & flags, f"{settings.column} {reason}")
    return Patients(clinical, excluded, outcome, classes)
