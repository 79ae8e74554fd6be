"""Clinical tables, joined by patient and filtered."""

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.settings import ClinicalSettings, FilterSettings
from qpbridge.study.values import holds_numbers, is_among, known, levels, spelling
from qpbridge.tables import clean, column, numbers, read_table

_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


class _Cases(NamedTuple):
    table: pd.DataFrame
    patients: pd.Series  # by case, in the order of the table's rows
    of_specimens: bool


class Clinical:
    """A case is what the IDs on the slides name: a patient or, if some table lists them, a specimen.

    Only the columns that a study names are ever taken from the tables.
    """

    def __init__(self, sources: Sequence[ClinicalSettings], derived: Sequence[pd.DataFrame] = ()) -> None:
        """Each `derived` table has a row for each `patient`."""
        self._tables = [_read_cases(source) for source in sources]
        self._tables += [_Cases(t, t["patient"].set_axis(t["patient"]), False) for t in derived]
        self.of_specimens = any(cases.of_specimens for cases in self._tables)
        listed = [cases.patients for cases in self._tables if cases.of_specimens == self.of_specimens]
        self.patient_of = self._agreed(pd.concat([pd.Series(dtype="str"), *listed]), "the patient")
        self.cases = self.patient_of.index.astype("str")

    def adding(self, values: pd.Series | None) -> Self:
        """With one more column, which has a value for each case."""
        added = copy.copy(self)
        if values is not None:
            table = values.to_frame()
            table.attrs = self._tables[0].table.attrs
            added._tables = [*self._tables, _Cases(table, self.patient_of, of_specimens=True)]
        return added

    def has(self, name: str) -> bool:
        return any(_has(cases.table, name) for cases in self._tables)

    def column(self, name: str, *, numeric: bool = False, blanking: Iterable[str] = ()) -> pd.Series:
        """Each case's value, from whichever tables have the column. Values in `blanking` are missing."""

        def read(texts: pd.Series) -> pd.Series:
            texts = texts.mask(is_among(texts, blanking))
            return numbers(known(texts)) if numeric else texts

        return self.converted(name, read)

    def converted(self, name: str, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
        """Each table's column is converted on its own, while its file and rows can still be named."""
        if not self.has(name):
            files = listing(cases.table.attrs["path"] for cases in self._tables) or "the study"
            headings = [heading for cases in self._tables for heading in cases.table.columns]
            raise InputError(f"There is no column '{name}' in {files}. {suggestion(name, headings)}")
        found = []
        for table, patients, of_specimens in (cases for cases in self._tables if _has(cases.table, name)):
            values = convert(column(table, name)).set_axis(patients.index)
            found.append((values if of_specimens else self.patient_of.map(values)).dropna())
        return self._agreed(pd.concat(found), f"'{name}'").reindex(self.cases).rename(name)

    def typed(self, name: str) -> pd.Series:
        """The column as numbers if it holds them, else as levels."""
        texts = known(self.column(name).astype("str"))
        return self.column(name, numeric=True) if holds_numbers(texts) else levels(texts)

    @staticmethod
    def _agreed(values: pd.Series, what: str) -> pd.Series:
        if len(differing := spelling(values.astype("str")).groupby(level=0).nunique().loc[lambda n: n > 1]):
            raise InputError(
                f"The clinical tables disagree on {what} for patients {listing(differing.index)}. "
                "Correct them, or rename the column in one table."
            )
        return values.groupby(level=0).first()


def _has(table: pd.DataFrame, name: str) -> bool:
    return clean(name).casefold() in table.columns.str.casefold()


def filtered_out(clinical: Clinical, rule: FilterSettings) -> pd.Series:
    """Why each patient fails the filter; missing for those who pass."""
    texts = clinical.column(rule.column)
    reasons = pd.Series(None, clinical.cases, "str")
    for value in [*(rule.one_of or ()), *(rule.none_of or ())]:
        if not is_among(texts, [value]).any():
            raise InputError(
                f"The filter on '{rule.column}' names '{value}', which no patient has. "
                f"{suggestion(value, texts.dropna().unique())}"
            )
    if rule.one_of is not None:
        reasons[~is_among(texts, rule.one_of)] = f"{rule.column} is not one of {listing(rule.one_of)}"
    for name, holds in _COMPARISONS.items():
        if (limit := getattr(rule, name)) is not None:
            values = clinical.column(rule.column, numeric=True, blanking=rule.none_of or ())
            reasons[~holds(values, limit)] = f"{rule.column} is not {name.replace('_', ' ')} {limit:g}"
    if rule.none_of is not None:
        reasons[is_among(texts, rule.none_of)] = f"{rule.column} is {listing(rule.none_of)}"
    reasons[texts.isna()] = None if rule.keep_unknown else f"{rule.column} is unknown"
    return reasons


def near_misses(these: Iterable[str], those: Iterable[str]) -> dict[str, str]:
    """Identifiers that would match but for case, punctuation or leading zeros. They are never joined."""
    first, second = (pd.Series(list(ids), dtype="str") for ids in (these, those))
    by_skeleton = dict(zip(_skeleton(second), second, strict=True))
    return {one: by_skeleton[s] for one, s in zip(first, _skeleton(first), strict=True) if s in by_skeleton}


def near_repeats(ids: Iterable[str]) -> list[str]:
    """A note, if some identifiers differ only as near misses do. They still count as different patients."""
    distinct = pd.Series(list(ids), dtype="str").dropna().drop_duplicates()
    alike = distinct[_skeleton(distinct).duplicated(keep=False)]
    close = [" and ".join(map(repr, group)) for _, group in alike.groupby(_skeleton(alike))]
    title = "Nearly the same, but counted as different patients; correct them if they are one"
    return [f"{title} ({len(close)}): {listing(close, 200)}."] if close else []


def _skeleton(ids: pd.Series) -> pd.Series:
    unpadded = (
        ids.str.casefold()
        .str.replace(r"\.0$", "", regex=True)
        .str.replace(r"(?<!\d)0+(?=\d)", "", regex=True)
    )
    return unpadded.str.replace("[\\s_./#\u2010-\u2015-]", "", regex=True)


def _read_cases(source: ClinicalSettings) -> _Cases:
    table = read_table(source.file, source.sheet)
    table = table[column(table, source.patient).notna()]
    patients = column(table, source.patient).map(clean)
    if source.specimen is None:
        kind, ids, remedy = "patient", patients, "Keep one row for each patient, or name a `specimen` column."
    else:
        kind, ids = "specimen", column(table, source.specimen).map(clean, na_action="ignore")
        remedy = "Give each specimen one row, and an ID that no other patient's specimen has."
        if ids.isna().any():
            raise InputError(f"{source.file}: row {ids.isna().idxmax()} has no specimen. {remedy}")
    if len(repeated := ids[ids.duplicated(keep=False)]):
        rows = listing(repeated.index[repeated == repeated.iloc[0]])
        raise InputError(
            f"{source.file}: {kind} {repeated.iloc[0]} is in rows {rows} (duplicate {kind}s: "
            f"{listing(repeated.unique())}). {remedy}"
        )
    return _Cases(table, patients.set_axis(ids), source.specimen is not None)
