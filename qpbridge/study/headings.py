"""Which column is which, by its heading."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

PATIENT = r"(patient|case|subject|participant|pt)([ _.]?(id|identifier|barcode|no|number))?"


def heading(headings: Iterable[str], pattern: str) -> str | None:
    return next((name for name in headings if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def patient_heading(headings: Collection[str]) -> str | None:
    """A bare `ID` may just number the rows, so it comes last."""
    return heading(headings, PATIENT) or heading(headings, "id")


def patient_column(table: pd.DataFrame) -> str:
    distinct = [name for name in table if table[name].dropna().is_unique]
    return patient_heading(table.columns) or next(iter(distinct), str(table.columns[0]))
