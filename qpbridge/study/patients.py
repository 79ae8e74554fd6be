"""Who is in the study, with which outcome, and why the others are not."""

from dataclasses import dataclass

import pandas as pd

from qpbridge.study.clinical import Clinical, filtered_out, is_among
from qpbridge.study.outcome import Outcome, derive_outcome
from qpbridge.study.settings import Study


@dataclass(frozen=True)
class Patients:
    clinical: Clinical
    excluded: pd.Series  # by patient: the first reason, or missing
    outcome: Outcome | None
    classes: pd.Series  # by patient; missing for the excluded


def read_patients(study: Study) -> Patients:
    clinical = Clinical(study.clinical)
    excluded = pd.Series(None, clinical.patients, "str")
    for rule in study.filter:
        excluded = excluded.fillna(filtered_out(clinical, rule))
    if (settings := study.outcome) is None:
        return Patients(clinical, excluded, None, pd.Series(None, clinical.patients, "str"))

    numeric = settings.threshold is not None or settings.quantiles is not None
    values = clinical.column(settings.column, numeric=numeric, blanking=settings.leave_out)
    outcome, classes = derive_outcome(values.where(excluded.isna()), settings)
    for reason, flags in (
        ("is left out", is_among(clinical.column(settings.column), settings.leave_out)),
        ("is unknown", values.isna()),
        ("lies between the quantiles", classes.isna()),
    ):
        excluded = excluded.mask(excluded.isna() & flags, f"{settings.column} {reason}")
    return Patients(clinical, excluded, outcome, classes)
