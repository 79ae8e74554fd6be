"""Columns of dates. The order of day and month is never guessed."""

import pandas as pd

from qpbridge.errors import InputError
from qpbridge.tables.cells import place

_TIME = r"[ t]+\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m|z|[+-]\d\d:?\d\d)?$"
_MONTHS = (
    *("jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?"),
    *("sep(tember|t)?", "oct(ober)?", "nov(ember)?", "dec(ember)?"),
)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d")
_ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y", "%d %b %y", "%b %d %y"),
    "month first": ("%m %d %Y", "%m %d %y", "%d %b %y", "%b %d %y"),
    "year first": ("%y %m %d",),
}
_YEARS = 1901, 2100  # beyond them lie the stand-ins for no date, such as 1900-01-01 and 9999-12-31
_REMEDY = "Write the dates as 2024-01-31, or format them as dates in a workbook."
# What a column is, if most of its values look like this.
_DISGUISES = {
    r"[345]\d{4}([.,]\d+)?": "a spreadsheet's serial number for a date",
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d": "a date",
    r"(0?[1-9]|1[0-2])\.(19[5-9]|20[0-4])\d": "a month and year",
    r"(19[89]|20[0-4])\d(\.0)?": "a year",
}
_FEWEST_TO_JUDGE = 3


def day_numbers(texts: pd.Series) -> pd.Series:
    """A column of `read_table` as days since 1970. A time of day is ignored."""
    parts = _parts(texts)
    plain = _parsed(parts, _PLAIN)
    readings = {order: plain.fillna(_parsed(parts, formats)) for order, formats in _ORDERS.items()}
    unread = {order: texts.notna() & dates.isna() for order, dates in readings.items()}
    best = min(unread, key=lambda order: unread[order].sum())
    if (wrong := pd.concat(unread, axis=1).all(axis=1)).any():
        raise InputError(f"{place(texts, wrong)} is not a date from {_YEARS[0]} to {_YEARS[1]}. {_REMEDY}")
    if unread[best].any():
        raise InputError(f"{place(texts, unread[best])} is not {best}, as other dates there are. {_REMEDY}")
    dates = readings[best]
    for order in (order for order in readings if not unread[order].any()):
        if (differing := dates.notna() & (readings[order] != dates)).any():
            raise InputError(
                f"{place(texts, differing)} may be {best} or {order}, and no date in the column settles "
                f"which. {_REMEDY}"
            )
    _check_half_converted(texts, plain, dates[plain.isna()].dropna())
    return (dates - pd.Timestamp(0)).dt.days.astype(float)


def is_date(texts: pd.Series) -> pd.Series:
    """Whether each value is a date in any order."""
    return _parsed(_parts(texts), sum(_ORDERS.values(), _PLAIN)).notna()


def dates_in_disguise(texts: pd.Series) -> str | None:
    """For a column that reads as lengths of time but holds dates: where, and what the value looks like."""
    for pattern, what in _DISGUISES.items():
        alike = texts.str.fullmatch(pattern)
        if alike.sum() >= max(_FEWEST_TO_JUDGE, 0.8 * texts.count()):
            return f"{place(texts, alike)} looks like {what}"
    return None


def _parts(texts: pd.Series) -> pd.Series:
    """Year, month and day, in whatever order they came, with a space between them."""
    parts = texts.astype("str").str.lower()
    for pattern, replacement in (
        (_TIME, ""),
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3"),
        (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
        *((month, f" {month[:3]} ") for month in _MONTHS),
        (r"[\s./,–-]+", " "),
    ):
        parts = parts.str.replace(pattern, replacement, regex=True)
    return parts.str.strip()


def _parsed(parts: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    dates = pd.Series(pd.NaT, parts.index, "datetime64[us]")
    for form in formats:
        found = pd.to_datetime(parts, format=form, errors="coerce")
        if "%y" in form:  # with no century, a date cannot be told from one that is 100 years off
            found = found.where(found <= pd.Timestamp.now())
        dates = dates.fillna(found.where(found.dt.year.between(*_YEARS)))
    return dates


def _check_half_converted(texts: pd.Series, converted: pd.Series, typed: pd.Series) -> None:
    """A spreadsheet that expects the other order exchanges day and month where it can, and skips the rest."""
    swappable = (converted.dt.day <= 12) & (converted.dt.day != converted.dt.month)
    if len(typed) and (typed.dt.day > 12).all() and swappable.any() and converted.dt.day.max() <= 12:
        raise InputError(
            f"{place(texts, swappable)} may have had its day and month exchanged by a spreadsheet, since "
            f"only dates with a day over 12 remain as typed. Check them against their source. {_REMEDY}"
        )
