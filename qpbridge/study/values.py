"""A clinical column's values, from the text that people type."""

from collections.abc import Iterable

import pandas as pd

from qpbridge.errors import InputError
from qpbridge.tables import clean, dates_in_disguise, day_numbers, is_date, numbers, parse_numbers, place

# These could be someone's initials, so they mean "unknown" in values only, and never in identifiers.
_UNKNOWN = (
    r"n[./]? ?[da]\.?|unk(nown)?|not (known|done|available|applicable|reported|recorded)|missing"
    r"|[?\-–—]+|\.|\[.*\]"
)


def known(texts: pd.Series) -> pd.Series:
    """Without the words that stand for a value nobody has, such as `ND` and `[Discrepancy]`."""
    return texts.mask(texts.str.fullmatch(_UNKNOWN, case=False))


def holds_numbers(texts: pd.Series) -> bool:
    """A column of mostly numbers is one with a typing error in it, which `numbers` will point out."""
    return bool(2 * parse_numbers(texts).count() >= texts.count())


def typed(texts: pd.Series) -> pd.Series:
    """Numbers, or else levels with one spelling each."""
    texts = known(texts)
    return numbers(texts) if holds_numbers(texts) else levels(texts)


def durations(texts: pd.Series) -> pd.Series:
    """Lengths of time as numbers. Dates are refused, even those that look like numbers."""
    texts = known(texts)
    dated = is_date(texts)
    if found := f"{place(texts, dated)} is a date" if dated.any() else dates_in_disguise(texts):
        raise InputError(
            f"{found}, and not a length of time. For dates, name the column of the dates on which follow-up "
            "began, with `start` or --start."
        )
    return numbers(texts)


def days(texts: pd.Series) -> pd.Series:
    """Dates as numbers of days, to be subtracted from each other."""
    return day_numbers(known(texts))


def levels(texts: pd.Series) -> pd.Series:
    """Each value as it is first spelt."""
    return texts.groupby(spelling(texts)).transform("first").astype("str")


def spelling(texts: pd.Series) -> pd.Series:
    """One spelling for values that mean the same: `Yes` and `yes.`, or `1` and `1.0`."""
    number = parse_numbers(texts)
    words = texts.map(clean, na_action="ignore").astype("str").str.normalize("NFKC").str.casefold()
    words = words.str.replace("\u2019", "'").str.replace("–", "-").str.removesuffix(".")
    return words.mask(number.notna(), number.astype("str"))


def is_among(texts: pd.Series, values: Iterable[str]) -> pd.Series:
    return spelling(texts).isin(spelling(pd.Series(list(values), dtype="str")))
