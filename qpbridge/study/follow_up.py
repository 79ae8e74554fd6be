"""How long each patient was followed, and whether their event came within a given time."""

from typing import TYPE_CHECKING

import pandas as pd

from qpanalysis.statistics.events import decode_events, merge_times, usable_follow_up
from qpanalysis.statistics.survival import PER_YEAR
from qpbridge.study.clinical import Clinical
from qpbridge.study.settings import Study, SurvivalSettings
from qpbridge.study.values import days, durations, known

if TYPE_CHECKING:
    from qpbridge.modelling.rows import Rows

CENSORED_EARLY = "censored too early to have the outcome"


def follow_up(columns: "Rows | Clinical", settings: SurvivalSettings) -> tuple[pd.Series, pd.Series]:
    """Each row's time, and whether it ended in an event."""

    def elapsed(name: str) -> pd.Series:
        if settings.start is None:
            return columns.converted(name, durations)
        spans = columns.converted(name, days) - columns.converted(settings.start, days)
        return (spans * (PER_YEAR[str(unit_of(settings))] / PER_YEAR["days"])).rename(name)

    status = known(columns.column(settings.event))
    event = decode_events(status, settings.events, settings.censored).rename(status.name)
    time = elapsed(settings.time)
    if settings.follow_up:
        time = merge_times(event, time, elapsed(settings.follow_up))
    return time, event


def unit_of(settings: SurvivalSettings) -> str | None:
    return settings.unit or ("days" if settings.start else None)


def event_within(clinical: Clinical, study: Study, excluded: pd.Series) -> pd.Series | None:
    """For an outcome with `within`, each case's `yes`, `no` or `CENSORED_EARLY`, under the outcome's name."""
    if not (study.survival and study.outcome and (limit := study.outcome.within)):
        return None
    time, event = (part[excluded.isna()] for part in follow_up(clinical, study.survival))
    fault, _ = usable_follow_up(time, event, study.survival.allow_missing_times)
    answers = pd.Series("no", time.index, "str").mask((event == 1) & (time <= limit), "yes")
    answers = answers.mask((event == 0) & (time < limit), CENSORED_EARLY).where(fault.isna())
    name = f"{study.outcome.column} within {limit:g} {unit_of(study.survival) or ''}".strip()
    return answers.reindex(clinical.cases).rename(name)
