"""Event columns and follow-up times, as clinical tables record them."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from qpanalysis.errors import AnalysisError

_DEATH = r"dead|deceased|died|death"
_RETURN = r"recurred|recurrence|relapsed?|progressed|progression|metastasis"
_EVENT = rf"(?:(?:tumou?r|disease|stage|grade) )?(?:{_DEATH}|{_RETURN}|event)(?:/(?:{_RETURN}))?"
_NO_EVENT = rf"alive|living|censored|lost to follow ?up|(?:no|not) {_EVENT}|(?:disease|{_EVENT}) ?free"
# In a column with such a name, 1 may mean that nothing happened. QuPath's own flags are of this kind.
_REVERSING_NAME = r"cens|alive|living|survive|survivor|free|\bnot?\b|\bnon|without|^survival$"
_DIGITS = {"0": 0.0, "1": 1.0}
_ANSWERS = {"no": 0.0, "n": 0.0, "false": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0}
_FEW_EVENTS = 0.05  # a share that can go missing without stopping the analysis


def decode_events(
    status: pd.Series, events: Collection[str] = (), censored: Collection[str] = ()
) -> pd.Series:
    """1 for an event, 0 for censoring and NaN for unknown. A coding that could be read two ways is refused.

    Understood unaided: words such as `Dead`, `Alive` and `No recurrence`; cBioPortal's `1:DECEASED`; and 0
    and 1, unless the column's name suggests the reverse. Otherwise name the values that are `events`. If the
    `censored` values are named too, any other value is unknown.
    """
    text = status.astype(object).map(_spelling, na_action="ignore")
    found = sorted(set(text.dropna()))
    if events or censored:
        meanings = _as_named(found, set(map(_spelling, events)), set(map(_spelling, censored)), status.name)
    else:
        meanings = _as_understood(found, _spelling(status.name or ""))
    if not meanings:
        raise AnalysisError(
            f"it is not certain which values of '{status.name}' mean an event ({_listing(found)}); name the "
            "values that are events, and those that are censored"
        )
    return text.map(meanings).astype(float)


def merge_times(event: pd.Series, to_event: pd.Series, to_last_contact: pd.Series) -> pd.Series:
    """One time from two columns. An event with no time of its own gets none: last contact came earlier."""
    if (contradicted := (event == 0) & to_event.notna()).any():
        raise AnalysisError(
            f"{contradicted.sum()} rows are censored but have a time in '{to_event.name}' (the first is "
            f"{contradicted.idxmax()}); correct them, or check that the two time columns are not exchanged"
        )
    return to_event.where(event == 1, to_last_contact)


def usable_follow_up(
    time: pd.Series, event: pd.Series, allow_missing: bool = False
) -> tuple[pd.Series, pd.Series]:
    """Each patient's reason for being dropped, if any, and their status: `events`, `censored` or `unknown`.

    Stops when the missing times would bias the curves, unless that is allowed.
    """
    status = event.map({1: "events", 0: "censored"}).astype(object).fillna("unknown")
    faults = [~np.isfinite(time), time < 0, event.isna()]
    reason = pd.Series(np.select(faults, ["no time", "negative time", "no status"], ""), time.index)
    untimed = reason.isin(["no time", "negative time"])
    events, censored = (int((event == value).sum()) for value in (1, 0))
    lost_events, lost_censored = (int((untimed & (event == value)).sum()) for value in (1, 0))
    biased = lost_events > max(lost_censored, _FEW_EVENTS * events, 1) or lost_censored > max(censored / 2, 1)
    if biased and not allow_missing:
        raise AnalysisError(
            f"{lost_events} of {events} events and {lost_censored} of {censored} censored patients have no "
            f"usable time in '{time.name}', and dropping them would bias survival. If the times to "
            "death and to last follow-up are in separate columns, name both; or else allow missing times"
        )
    return reason.where(reason != ""), status


def _as_understood(found: list[str], name: str) -> dict[str, float]:
    """Empty unless every value is understood."""
    parts = [re.fullmatch(r"(?:([01]) ?: ?)?(.*)", value) for value in found]
    codes, words = [part[1] for part in parts if part], [part[2] for part in parts if part]
    stated = [_stated(word) for word in words]
    if any(
        code and meaning not in (None, _DIGITS[code]) for code, meaning in zip(codes, stated, strict=True)
    ):
        return {}
    if None not in stated:
        happened = " ".join(word for word, meaning in zip(words, stated, strict=True) if meaning)
        competing = re.search(_DEATH, happened) and re.search(_RETURN, happened) and not all(codes)
        return {} if competing else {v: m for v, m in zip(found, stated, strict=True) if m is not None}
    if re.search(_REVERSING_NAME, name):
        return {}
    if all(codes):
        return {value: _DIGITS[code] for value, code in zip(found, codes, strict=True)}
    if set(found) <= set(_ANSWERS) and re.search(_EVENT, name):
        return _ANSWERS
    return _DIGITS if found in (["0"], ["0", "1"]) else {}  # 1 alone may be half of the coding 1 and 2


def _as_named(found: list[str], events: set[str], censored: set[str], name: object) -> dict[str, float]:
    if absent := sorted((events | censored) - set(found)):
        raise AnalysisError(f"'{name}' never has the value '{absent[0]}'; its values are {_listing(found)}")
    if events & censored:
        raise AnalysisError(f"'{min(events & censored)}' cannot be both an event and censored; name it once")
    others = set(found) - events - censored
    if not (events and censored) and len(others) > 1:
        return {}
    return dict.fromkeys(events or others, 1.0) | dict.fromkeys(censored or others, 0.0)


def _stated(words: str) -> float | None:
    return 1.0 if re.fullmatch(_EVENT, words) else 0.0 if re.fullmatch(_NO_EVENT, words) else None


def _spelling(value: object) -> str:
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(value).strip().lower())
    return " ".join(re.sub(r"_|(?<=\w)-", " ", text).split())


def _listing(values: list[str]) -> str:
    return (
        ", ".join(f"'{value}'" for value in values[:8]) + (", ..." if len(values) > 8 else "")
        or "it is empty"
    )
