"""Cox's regression with Efron's ties, and the check of proportional hazards.

The check needs the information at each event, which statsmodels does not give; the fit follows from the
same sums.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.statistics.curves import kaplan_meier, survival_before
from qpanalysis.statistics.design import design_matrix
from qpanalysis.statistics.estimates import Estimate

_MOST_STEPS = 60


@dataclass(frozen=True)
class Cox:
    hazard_ratios: dict[str, Estimate]  # by term; NaN where unbounded, as for a level with no events
    proportional_hazards_p: dict[str, float]  # by variable; small if its effect changes over time
    global_proportional_hazards_p: float
    likelihood_ratio_p: float
    aic: float
    bic: float
    risk: pd.Series  # the linear predictor of each complete row
    events: int


class _Likelihood(NamedTuple):
    log: float
    residuals: Floats  # events × terms; their sum is the gradient
    shares: Floats  # Efron's: the part of the tied events that has left each event's risk set
    totals: Floats
    means: Floats
    hazards: Floats


class _RiskSets:
    """Patients in order of time. At equal times, events come first."""

    def __init__(self, times: Floats, events: Flags, terms: Floats) -> None:
        order = np.lexsort([~events, times])
        self.terms, self.events = terms[order], np.flatnonzero(events[order])
        self.times = times[order][self.events]
        self.first = np.searchsorted(times[order], self.times)
        self.tied = np.searchsorted(self.times, self.times, "right") - np.searchsorted(self.times, self.times)

    def likelihood(self, slopes: Floats) -> _Likelihood:
        risks = self.terms @ slopes
        risks -= risks.max()
        hazards, shares = np.exp(risks), (self.events - self.first) / self.tied
        weighted = hazards[:, None] * np.c_[np.ones(len(risks)), self.terms]
        onward = np.cumsum(np.vstack([weighted, 0 * weighted[0]])[::-1], axis=0)[::-1]
        sums = (1 - shares[:, None]) * onward[self.first] + shares[:, None] * onward[self.first + self.tied]
        totals, means = sums[:, 0], sums[:, 1:] / sums[:, :1]
        log = float(np.sum(risks[self.events] - np.log(totals)))
        return _Likelihood(log, self.terms[self.events] - means, shares, totals, means, hazards)

    def information(self, at: _Likelihood, weights: Floats | float = 1) -> Floats:
        """The sum over events of a weight times the covariance of the terms among those at risk."""
        rates, size = weights / at.totals, len(self.terms) + 1
        entering = np.bincount(self.first, rates * (1 - at.shares), size)
        entering += np.bincount(self.first + self.tied, rates * at.shares, size)
        exposure = np.cumsum(entering)[:-1] * at.hazards
        return np.asarray((self.terms.T * exposure) @ self.terms - (at.means.T * weights) @ at.means)


def cox_regression(time: pd.Series, event: pd.Series, predictors: pd.DataFrame) -> Cox:
    """Fit the complete rows, joined by index, one a patient. A number's hazard ratio is for one unit."""
    time, event = time.reindex(predictors.index), event.reindex(predictors.index)
    complete = predictors.notna().all(axis=1) & time.notna() & event.notna()
    times, events = time[complete].to_numpy(float), event[complete].to_numpy(bool)
    every_term = design_matrix(predictors[complete], references=events)
    # A level whose patients all left before the first event says nothing.
    design = every_term.loc[:, every_term[times >= times[events].min(initial=np.inf)].nunique() > 1]
    count, scale = design.shape[1], design.std().to_numpy(float)
    if not 0 < count <= events.sum():
        raise AnalysisError(
            f"{events.sum()} events among the complete rows cannot support a Cox model with "
            f"{every_term.shape[1]} terms; merge rare levels, or leave predictors out"
        )
    terms = (design - design.mean()).to_numpy() / scale
    sets = _RiskSets(times, events, terms)
    slopes, fitted, next_step = _maximise(sets)
    finite = np.abs(next_step) < 1e-4  # the likelihood has stopped rising, but an infinite slope has not
    errors = np.sqrt(np.abs(np.diag(np.linalg.inv(sets.information(fitted)))))
    slope, error = np.where(finite, [slopes, errors], np.nan) / scale
    variables = design.columns.get_level_values("variable")
    trend = 1 - survival_before(kaplan_meier(times, events), sets.times)
    tested = [finite & (variables == name) for name in predictors]
    *each_p, global_p = _trend_tests(sets, fitted, trend - trend.mean(), [*tested, finite])
    return Cox(
        {term: Estimate.of(np.nan, np.nan) for _, term in every_term}
        | {term: Estimate.of(slope[n], error[n]).exp() for n, (_, term) in enumerate(design)},
        dict(zip(predictors, each_p, strict=True)),
        global_p,
        float(scipy.stats.chi2.sf(2 * (fitted.log - sets.likelihood(0 * slopes).log), count)),
        2 * count - 2 * fitted.log,
        float(np.log(events.sum()) * count - 2 * fitted.log),
        pd.Series((terms * slopes).sum(axis=1), design.index),
        int(events.sum()),
    )


def _maximise(sets: _RiskSets) -> tuple[Floats, _Likelihood, Floats]:
    """Newton's method with halving: the slopes, their likelihood, and the step that would come next."""
    slopes = np.zeros(sets.terms.shape[1])
    fitted = sets.likelihood(slopes)
    if np.linalg.eigvalsh(sets.information(fitted))[0] < 1e-9:
        raise AnalysisError(
            "one predictor follows from the others among the patients still followed at the first event; "
            "merge rare levels, or leave one out"
        )
    for _ in range(_MOST_STEPS):
        gradient = fitted.residuals.sum(axis=0)
        step = np.linalg.solve(sets.information(fitted), gradient)
        with np.errstate(divide="ignore", invalid="ignore"):
            trials = ((size, sets.likelihood(slopes + size * step)) for size in 0.5 ** np.arange(30))
            better = next(
                (t for t in trials if t[1].totals.min() > 1e-250 and t[1].log >= fitted.log - 1e-11), None
            )
        if better is None:
            break
        slopes, fitted = slopes + better[0] * step, better[1]
        if gradient @ step < 1e-10:
            break
    return slopes, fitted, step


def _trend_tests(sets: _RiskSets, fitted: _Likelihood, trend: Floats, tested: list[Flags]) -> list[float]:
    """Grambsch and Therneau's score test that slopes do not move with the trend, as in R's cox.zph."""
    plain, once, twice = (sets.information(fitted, trend**power) for power in range(3))
    variance, score = twice - once @ np.linalg.solve(plain, once), trend @ fitted.residuals
    p = []
    for terms in tested:
        part = variance[terms][:, terms]
        testable = terms.any() and np.linalg.eigvalsh(part)[0] > 1e-9
        p.append(
            float(scipy.stats.chi2.sf(score[terms] @ np.linalg.solve(part, score[terms]), terms.sum()))
            if testable
            else np.nan
        )
    return p
