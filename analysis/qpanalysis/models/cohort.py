"""The rows that a model learns from."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError

FEWEST_PER_CLASS = 3  # so that a training fold keeps two, to calibrate on
ROLES = ("train", "validation", "test")


@dataclass(frozen=True)
class Cohort:
    """Patients, specimens, batches and sites are numbered from 0, in the sorted order of their names."""

    values: Floats  # rows × features; NaN where undefined
    positive: Flags  # each row's outcome
    patient: Integers
    specimen: Integers | None = None  # what an outcome belongs to, if not the patient
    batch: Integers | None = None  # outcomes are shuffled only within these
    site: Integers | None = None  # what the scheme `sites` holds out
    role: Integers | None = None  # a place in ROLES, for the scheme `fixed`
    by_fold: Floats | None = None  # outer folds × rows × features, where networks made them anew in each

    @classmethod
    def of(
        cls,
        features: pd.DataFrame,
        positive: pd.Series,
        patients: pd.Series,
        *,
        specimens: pd.Series | None = None,
        batches: pd.DataFrame | None = None,
        sites: pd.Series | None = None,
        roles: pd.Series | None = None,
    ) -> "Cohort":
        """Join everything to the features by index, and check that it can support a validation.

        `batches` has a column for each of TMA block, site, scanner and the like. Specimens' names may
        repeat between patients.
        """
        positive, patients = (
            _joined(positive, features, "an outcome"),
            _joined(patients, features, "a patient"),
        )
        if not positive.isin([0, 1, False, True]).all():
            raise AnalysisError("the outcome must be true or false, or 1 or 0; say which level is positive")
        positive = positive.astype(bool)
        owners = [patients] if specimens is None else [patients, _joined(specimens, features, "a specimen")]
        _check_outcomes(positive, owners)
        values = features.to_numpy(float, na_value=np.nan)
        return cls(
            np.ascontiguousarray(np.where(np.isfinite(values), values, np.nan)),
            positive.to_numpy(bool),
            _numbered(patients),
            None if specimens is None else _numbered(*owners),
            None
            if batches is None or batches.empty
            else _numbered(*(labels for _, labels in batches.reindex(features.index).items())),
            None if sites is None else _numbered(_joined(sites, features, "a site")),
            None if roles is None else _roles(_joined(roles, features, "an assignment"), patients),
        )

    @property
    def owner(self) -> Integers:
        """What each row's outcome belongs to."""
        return self.patient if self.specimen is None else self.specimen

    def rows(self, chosen: Flags) -> "Cohort":
        parts = vars(replace(self, by_fold=None))
        return Cohort(**{name: part[chosen] for name, part in parts.items() if part is not None})

    def columns(self, chosen: Integers) -> "Cohort":
        by_fold = None if self.by_fold is None else self.by_fold[..., chosen]
        return replace(self, values=np.ascontiguousarray(self.values[:, chosen]), by_fold=by_fold)

    def in_fold(self, number: int) -> "Cohort":
        """With the features that this place in `outer_folds` may see."""
        return self if self.by_fold is None else replace(self, values=self.by_fold[number], by_fold=None)


def unit_means(values: Floats | Flags, units: Integers) -> Floats:
    """The mean of each unit's rows, in order of unit."""
    counts = np.bincount(units)
    return np.bincount(units, values)[counts > 0] / counts[counts > 0]


def class_sizes(positive: Flags, groups: Integers) -> tuple[int, int]:
    """How many groups have a positive row, and how many a negative one."""
    shares = unit_means(positive, groups)
    return int((shares > 0).sum()), int((shares < 1).sum())


def _joined(column: pd.Series, features: pd.DataFrame, what: str) -> pd.Series:
    column = column.reindex(features.index)
    if column.isna().any():
        raise AnalysisError(
            f"every row needs {what}, and {column.isna().sum()} lack one (the first is "
            f"{column.index[column.isna()][0]}); fill them in, or leave those rows out"
        )
    return column


def _numbered(*labels: pd.Series) -> Integers:
    codes = np.column_stack([pd.factorize(column, sort=True)[0] for column in labels])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def _check_outcomes(positive: pd.Series, owners: list[pd.Series]) -> None:
    if len(mixed := positive.groupby(owners).nunique().loc[lambda outcomes: outcomes > 1]):
        owner = "patient" if len(owners) == 1 else "specimen"
        raise AnalysisError(
            f"{owner} {mixed.index[0]} has rows with different outcomes ({len(mixed)} {owner}s do); "
            f"give each {owner} one outcome" + (", or name a specimen column" if len(owners) == 1 else "")
        )
    with_outcome, without = class_sizes(positive.to_numpy(bool), _numbered(owners[0]))
    if min(with_outcome, without) < FEWEST_PER_CLASS:
        raise AnalysisError(
            f"the outcome has {with_outcome} patients in the positive class and {without} in the other; "
            f"validation needs at least {FEWEST_PER_CLASS} in each, so add patients or widen the classes"
        )


def _roles(roles: pd.Series, patients: pd.Series) -> Integers:
    role = pd.Series(pd.Index(ROLES).get_indexer(roles.astype("str").str.lower()), roles.index)
    if (role < 0).any():
        raise AnalysisError(f"'{roles[role < 0].iloc[0]}' is not an assignment; use {', '.join(ROLES)}")
    if len(shared := role.groupby(patients).nunique().loc[lambda count: count > 1]):
        raise AnalysisError(
            f"patient {shared.index[0]} is in more than one of {', '.join(ROLES)} ({len(shared)} patients "
            "are); assign all of a patient's rows alike"
        )
    return np.asarray(role)
