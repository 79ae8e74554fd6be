"""A whole survival analysis, from a table's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.statistics.cox import cox_regression
from qpanalysis.statistics.curves import kaplan_meier, log_rank, median_survival, numbers_at_risk
from qpanalysis.statistics.design import is_numeric, level_name, levels_of
from qpanalysis.statistics.discrimination import concordance, time_dependent_auc
from qpanalysis.statistics.estimates import Estimate, defined
from qpanalysis.statistics.events import usable_follow_up
from qpanalysis.statistics.patients import one_row_each

PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
MOST_GROUPS = 20
_STATUSES = ("events", "censored", "unknown")


@dataclass(frozen=True)
class Survival:
    summary: dict[str, Any]  # plain data, for JSON; undefined is None
    curves: dict[str, pd.DataFrame]  # `kaplan_meier` of each group, or of `all`

    def at_risk(self, times: list[float]) -> dict[str, list[int]]:
        """Each group's numbers at risk, to print under a plot's ticks."""
        return {
            name: numbers_at_risk(curve["time"].repeat(curve["events"] + curve["censored"]), times).tolist()
            for name, curve in self.curves.items()
        }


def analyse_survival(
    time: pd.Series,
    event: pd.Series,
    *,
    group: pd.Series | None = None,
    cut: float | None = None,
    adjust: pd.DataFrame | None = None,
    patients: pd.Series | None = None,
    horizon_years: float | None = None,
    unit: str | None = None,
    allow_missing_times: bool = False,
) -> Survival:
    """Kaplan-Meier curves by group, the log-rank test, and a Cox model of the group and `adjust`.

    Everything is joined by index. `event` comes from `decode_events`. With `cut`, `group` is a score, such
    as an out-of-fold probability, and patients are `low` or, from the cut up, `high`. Concordance and the AUC
    at the horizon rate that score, or else the Cox model on its own patients. A patient's several rows must
    agree, but for scores and numbers in `adjust`, which are averaged.
    """
    horizon = _horizon(horizon_years, unit)
    time = time.astype(float).rename("time" if time.name is None else time.name)
    if not event.dropna().isin([0, 1, False, True]).all():
        raise AnalysisError("events must be 1 or 0; decode the column first")
    if cut is not None and (group is None or not is_numeric(group)):
        raise AnalysisError("a cut-off needs a column of numbers to group by")
    event = event.astype(float).rename("event" if event.name is None else event.name)
    group = None if group is None else group.rename("group" if group.name is None else group.name)
    adjust = pd.DataFrame(index=time.index) if adjust is None else adjust
    table = pd.concat(
        [part.reindex(time.index) for part in (time, event, group, adjust) if part is not None], axis=1
    )
    if table.columns.has_duplicates:
        raise AnalysisError(f"'{table.columns[table.columns.duplicated()][0]}' is used twice; name it once")
    label: Any = None if group is None else group.name
    if patients is not None:
        numbers = [name for name, column in adjust.items() if is_numeric(column)]
        table = one_row_each(table, patients, numbers if cut is None else [label, *numbers])
    table = table.reset_index(drop=True)

    reason, status = usable_follow_up(table[time.name], table[event.name], allow_missing_times)
    if label is not None:
        reason = reason.mask(reason.isna() & table[label].isna(), "no group")
    table = table[reason.isna()]
    times, events = table.pop(time.name), table.pop(event.name)
    if not events.any():
        raise AnalysisError(
            f"none of the {len(table)} patients who can be used has an event; check the columns"
        )
    score = None if cut is None else table[label]
    groups = pd.Series("all", table.index) if label is None else _groups(table[label], cut)
    if label is not None:
        table[label] = groups
    curves = {name: kaplan_meier(times[groups == name], events[groups == name]) for name in levels_of(groups)}
    summary = {
        "rows": len(time),
        "patients": len(table),
        "events": int(events.sum()),
        "unit": unit,
        "dropped": [
            {"reason": why, **{name: int((lost == name).sum()) for name in _STATUSES}}
            for why, lost in status.groupby(reason)
        ],
        "groups": [_described(name, curve) for name, curve in curves.items()],
        "logrank_p": defined(log_rank(times, events, groups).p),
    }
    # A model may well call every patient alike. That leaves nothing to compare, but is no error.
    predictors = table.drop(columns=label) if label is not None and len(curves) == 1 else table
    cox, risk = _cox(times, events, predictors)
    rated = _discrimination(times, events, risk if score is None else score, horizon)
    return Survival(summary | cox | rated | {"horizon_years": horizon_years}, curves)


def _horizon(years: float | None, unit: str | None) -> float | None:
    if unit not in PER_YEAR and not (unit is None and years is None):
        raise AnalysisError(
            f"give the unit of the times, which a horizon needs, as one of {', '.join(PER_YEAR)}"
        )
    if years is not None and not years > 0:
        raise AnalysisError("the horizon must be above 0 years")
    return None if years is None or unit is None else years * PER_YEAR[unit]


def _groups(column: pd.Series, cut: float | None) -> pd.Series:
    if cut is not None:
        return (column >= cut).map({False: "low", True: "high"}).astype(pd.CategoricalDtype(["low", "high"]))
    if column.nunique() > MOST_GROUPS:
        raise AnalysisError(
            f"'{column.name}' has {column.nunique()} values, and the limit is {MOST_GROUPS} groups; give a "
            "cut-off that was fixed beforehand, or adjust for it instead"
        )
    names = {level: level_name(level) for level in levels_of(column)}
    return column.astype(object).map(names).astype(pd.CategoricalDtype(list(names.values())))


def _described(name: str, curve: pd.DataFrame) -> dict[str, Any]:
    median, *interval = map(defined, median_survival(curve))
    counts = {"patients": int(curve["at_risk"].iloc[0]), "events": int(curve["events"].sum())}
    return {"name": name, **counts, "median": median, "median_ci": interval}


def _cox(
    times: pd.Series, events: pd.Series, predictors: pd.DataFrame
) -> tuple[dict[str, Any], pd.Series | None]:
    if predictors.columns.empty:
        return {"cox": [], "cox_fit": None}, None
    fit = cox_regression(times, events, predictors)
    terms = [
        {"term": term, "hazard_ratio": defined(ratio.value), "ci": _interval(ratio), "p": defined(ratio.p)}
        for term, ratio in fit.hazard_ratios.items()
    ]
    whole = {
        "patients": len(fit.risk),
        "events": fit.events,
        "likelihood_ratio_p": defined(fit.likelihood_ratio_p),
        "aic": fit.aic,
        "bic": fit.bic,
        "proportional_hazards_p": {name: defined(p) for name, p in fit.proportional_hazards_p.items()},
        "global_proportional_hazards_p": defined(fit.global_proportional_hazards_p),
    }
    return {"cox": terms, "cox_fit": whole}, fit.risk


def _discrimination(
    times: pd.Series, events: pd.Series, risk: pd.Series | None, horizon: float | None
) -> dict[str, Any]:
    if risk is None:
        return {"concordance": None, "concordance_ci": [None, None], "horizon_auc": None}
    rated = times[risk.index], events[risk.index], risk
    harrell = concordance(*rated)
    return {
        "concordance": defined(harrell.value),
        "concordance_ci": _interval(harrell),
        "horizon_auc": defined(np.nan if horizon is None else time_dependent_auc(*rated, horizon)),
    }


def _interval(estimate: Estimate) -> list[float | None]:
    return [defined(limit) for limit in estimate.ci]
