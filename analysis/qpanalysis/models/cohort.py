"""The rows that a model learns from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError

FEWEST_PER_CLASS = 3  # so that a training fold keeps two, to calibrate on


@dataclass(frozen=True)
class Cohort:
    values: Floats  # rows × features; NaN where undefined
    positive: Flags  # each row's outcome
    patient: Integers  # each row's patient, counted from 0

    @classmethod
    def of(cls, features: pd.DataFrame, positive: pd.Series, patients: pd.Series) -> "Cohort":
        """Join the three by index, and check that they can support a validation."""
        positive, patients = positive.reindex(features.index), patients.reindex(features.index)
        if positive.isna().any() or patients.isna().any():
            raise AnalysisError("every row needs an outcome and a patient")
        by_patient = positive.astype(bool).groupby(patients)
        if len(mixed := by_patient.nunique().loc[lambda outcomes: outcomes > 1]):
            raise AnalysisError(
                f"patient {mixed.index[0]} has rows with different outcomes ({len(mixed)} patients do); "
                "give each patient one outcome"
            )
        with_outcome = int(by_patient.first().sum())
        without = by_patient.ngroups - with_outcome
        if min(with_outcome, without) < FEWEST_PER_CLASS:
            raise AnalysisError(
                f"the outcome has {with_outcome} patients in the positive class and {without} in the other; "
                f"validation needs at least {FEWEST_PER_CLASS} in each, so add patients or widen the classes"
            )
        values = features.to_numpy(float)
        values = np.where(np.isfinite(values), values, np.nan)
        return cls(values, positive.to_numpy(bool), pd.factorize(patients, sort=True)[0])

    def rows(self, chosen: Flags) -> "Cohort":
        patient = np.unique(self.patient[chosen], return_inverse=True)[1]
        return Cohort(self.values[chosen], self.positive[chosen], patient)
