"""How well a risk score orders survival times. Higher risk should mean an earlier event."""

import numpy as np
from numpy.typing import ArrayLike

from qpanalysis.statistics.curves import kaplan_meier, survival_before
from qpanalysis.statistics.estimates import Estimate


def concordance(time: ArrayLike, event: ArrayLike, risk: ArrayLike) -> Estimate:
    """Harrell's C, tested against 0.5, with the infinitesimal jackknife's error, as in R's survival."""
    times, events, risks = np.asarray(time, float), np.asarray(event, bool), np.asarray(risk, float)
    agreement, pairs = np.zeros(len(times)), np.zeros(len(times))
    for patient in np.flatnonzero(events):
        later = (times > times[patient]) | ((times == times[patient]) & ~events)
        agrees = later * (np.sign(risks[patient] - risks) + 1) / 2
        for total, share in ((agreement, agrees), (pairs, later)):
            total += share
            total[patient] += share.sum()
    if not pairs.any():
        return Estimate.of(np.nan, np.nan)
    value = agreement.sum() / pairs.sum()
    error = float(np.linalg.norm(agreement - value * pairs)) / (pairs.sum() / 2)
    return Estimate.of(value, error, null=0.5).within_0_and_1()


def time_dependent_auc(time: ArrayLike, event: ArrayLike, risk: ArrayLike, horizon: float) -> float:
    """The chance that a patient with an event by the horizon has a higher risk than one followed beyond it.

    This is Uno's cumulative/dynamic AUC: an event counts for more the likelier it was to have been censored.
    NaN unless there are patients of both kinds.
    """
    times, events, risks = np.asarray(time, float), np.asarray(event, bool), np.asarray(risk, float)
    cases, controls = events & (times <= horizon), np.sort(risks[times > horizon])
    if not cases.any() or not len(controls):
        return np.nan
    beaten = np.searchsorted(controls, risks[cases], "left") + np.searchsorted(
        controls, risks[cases], "right"
    )
    uncensored = survival_before(kaplan_meier(times, ~events), times[cases])
    return float(np.average(beaten, weights=1 / uncensored) / (2 * len(controls)))
