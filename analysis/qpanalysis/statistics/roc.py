"""DeLong's interval and paired test, for scores that were not fitted to these patients."""

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.statistics.estimates import Estimate


def delong(scores: ArrayLike, positive: ArrayLike, patients: ArrayLike | None = None) -> Estimate:
    """The AUC, tested against 0.5. Given `patients`, each may have several rows (Obuchowski 1997)."""
    outcomes = np.asarray(positive, bool)
    return Estimate.of(
        *_mean_and_error(_placements(scores, outcomes), outcomes, patients), null=0.5
    ).within_0_and_1()


def compare_aucs(
    first: ArrayLike, second: ArrayLike, positive: ArrayLike, patients: ArrayLike | None = None
) -> Estimate:
    """The first score's AUC less the second's, on the same rows."""
    outcomes = np.asarray(positive, bool)
    return Estimate.of(
        *_mean_and_error(_placements(first, outcomes) - _placements(second, outcomes), outcomes, patients)
    )


def _placements(scores: ArrayLike, positive: Flags) -> Floats:
    """For each row, the share of the other class against which it is ranked rightly."""
    values = np.asarray(scores, float)
    if np.isnan(values).any() or positive.all() or not positive.any():
        raise AnalysisError(
            "an AUC needs both classes, and a score for every row; leave out rows that have none"
        )
    below = scipy.stats.rankdata(values)
    for members in (positive, ~positive):
        below[members] -= scipy.stats.rankdata(values[members])
    return np.asarray(np.where(positive, below / (~positive).sum(), 1 - below / positive.sum()))


def _mean_and_error(placements: Floats, positive: Flags, patients: ArrayLike | None) -> tuple[float, float]:
    patient = np.arange(len(positive)) if patients is None else pd.factorize(np.asarray(patients))[0]
    mean, everyone = float(placements[positive].mean()), patient.max() + 1
    high, low = (
        np.bincount(patient, members * (placements - mean)) / members.sum()
        for members in (positive, ~positive)
    )
    highs, lows = (len(np.unique(patient[members])) for members in (positive, ~positive))
    if min(highs, lows) < 2:
        return mean, np.nan
    variance = (
        highs / (highs - 1) * high @ high
        + lows / (lows - 1) * low @ low
        + 2 * everyone / (everyone - 1) * high @ low
    )
    return mean, float(np.sqrt(max(variance, 0)))
