"""Kaplan-Meier curves, and the log-rank test."""

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from qpanalysis.arrays import Floats, Integers
from qpanalysis.statistics.estimates import Z_95, Verdict


def kaplan_meier(time: ArrayLike, event: ArrayLike) -> pd.DataFrame:
    """A row for each distinct `time`: `at_risk`, `events`, `censored`, `survival`, `low` and `high`.

    The band is Greenwood's, on the log-log scale; it is NaN where survival is 1 or 0.
    """
    times, place, leaving = np.unique(np.asarray(time, float), return_inverse=True, return_counts=True)
    events, at_risk = np.bincount(place, np.asarray(event, bool)).astype(int), numbers_at_risk(time, times)
    survival = np.cumprod(1 - events / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = Z_95 * np.sqrt(np.cumsum(events / at_risk / (at_risk - events))) / np.log(survival)
    low, high = (np.where(np.isnan(reach), np.nan, survival ** np.exp(side * reach)) for side in (-1, 1))
    counts = {"time": times, "at_risk": at_risk, "events": events, "censored": leaving - events}
    return pd.DataFrame(counts | {"survival": survival, "low": low, "high": high})


def numbers_at_risk(time: ArrayLike, at: ArrayLike) -> Integers:
    """How many patients were still followed at each of these times."""
    times = np.sort(np.asarray(time, float))
    return np.asarray(len(times) - np.searchsorted(times, np.asarray(at, float)))


def median_survival(curve: pd.DataFrame) -> tuple[float, float, float]:
    """The median, and its interval: when the curve and its band reach one half. NaN if they never do."""

    def halved(survival: pd.Series) -> float:
        reached, passed = (curve["time"][survival <= 0.5 + margin].min() for margin in (1e-9, -1e-9))
        return float(reached if np.isnan(passed) else (reached + passed) / 2)

    return halved(curve["survival"]), halved(curve["low"]), halved(curve["high"])


def survival_before(curve: pd.DataFrame, times: Floats) -> Floats:
    return np.asarray(np.r_[1, curve["survival"]][np.searchsorted(curve["time"], times)])


def log_rank(time: ArrayLike, event: ArrayLike, groups: ArrayLike) -> Verdict:
    """Whether survival differs between two or more groups. One that was never at risk is left out."""
    from statsmodels.duration.survfunc import survdiff

    times, events, group = (
        np.asarray(time, float),
        np.asarray(event, bool),
        pd.factorize(np.asarray(groups))[0],
    )
    at_risk = times >= times[events].min(initial=np.inf)
    if len(np.unique(group[at_risk])) < 2 or (events[at_risk].all() and np.ptp(times[at_risk]) == 0):
        return Verdict("log-rank", np.nan, np.nan)
    statistic = survdiff(times[at_risk], events[at_risk].astype(int), group[at_risk])[0]
    # Its own p is one minus the distribution function, which rounds small values to 0.
    return Verdict(
        "log-rank",
        float(statistic),
        float(scipy.stats.chi2.sf(statistic, len(np.unique(group[at_risk])) - 1)),
    )
