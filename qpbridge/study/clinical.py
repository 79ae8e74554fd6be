"""Clinical tables, joined by patient and filtered."""

import operator
from collections.abc import Iterable, Sequence

import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.settings import ClinicalSettings, FilterSettings
from qpbridge.tables import clean, column, numbers, parse_numbers, read_table

_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


class Clinical:
    """Only the columns that a study names are ever taken from the tables."""

    def __init__(self, sources: Sequence[ClinicalSettings]) -> None:
        self._tables = [_read_patients(source) for source in sources]
        self.patients = pd.Index(sorted({p for ids, _ in self._tables for p in ids}), dtype="str")

    def column(self, name: str, *, numeric: bool = False, blanking: Iterable[str] = ()) -> pd.Series:
        """Each patient's value, from whichever tables have the column. Values in `blanking` are missing."""
        found = []
        for ids, table in self._tables:
            if clean(name).casefold() in table.columns.str.casefold():
                values = column(table, name)
                values = values.mask(is_among(values, blanking))
                found.append((numbers(values) if numeric else values).set_axis(ids).dropna())
        if not found:
            files = listing(table.attrs["path"] for _, table in self._tables)
            headings = [heading for _, table in self._tables for heading in table.columns]
            raise InputError(f"There is no column '{name}' in {files}. {suggestion(name, headings)}")
        values = pd.concat(found)
        if len(differing := spelling(values.astype("str")).groupby(level=0).nunique().loc[lambda n: n > 1]):
            raise InputError(
                f"The clinical tables disagree on '{name}' for patients {listing(differing.index)}. "
                "Correct them, or rename the column in one table."
            )
        return values.groupby(level=0).first().reindex(self.patients)


def spelling(texts: pd.Series) -> pd.Series:
    """One spelling for values that mean the same: `Yes` and `yes`, or `1` and `1.0`."""
    number = parse_numbers(texts)
    return (
        texts.map(clean, na_action="ignore")
        .astype("str")
        .str.casefold()
        .mask(number.notna(), number.astype("str"))
    )


def is_among(texts: pd.Series, values: Iterable[str]) -> pd.Series:
    return spelling(texts).isin(spelling(pd.Series(list(values), dtype="str")))


def filtered_out(clinical: Clinical, rule: FilterSettings) -> pd.Series:
    """Why each patient fails the filter; missing for those who pass."""
    texts = clinical.column(rule.column)
    reasons = pd.Series(None, clinical.patients, "str")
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


def _skeleton(ids: pd.Series) -> pd.Series:
    unpadded = (
        ids.str.casefold()
        .str.replace(r"\.0$", "", regex=True)
        .str.replace(r"(?<!\d)0+(?=\d)", "", regex=True)
    )
    return unpadded.str.replace(r"[\s_./-]", "", regex=True)


def _read_patients(source: ClinicalSettings) -> tuple[pd.Series, pd.DataFrame]:
    table = read_table(source.file, source.sheet)
    table = table[column(table, source.patient).notna()]
    ids = column(table, source.patient).map(clean)
    if len(repeated := ids[ids.duplicated(keep=False)]):
        rows = listing(repeated.index[repeated == repeated.iloc[0]])
        raise InputError(
            f"{source.file}: patient {repeated.iloc[0]} is in rows {rows} (duplicate patients: "
            f"{listing(repeated.unique())}). Keep one row for each patient."
        )
    return ids, table
