"""From decision values to probabilities, and how well probabilities match what happened."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from qpanalysis.arrays import Flags, Floats

_LEAST_SLOPE = 0.01
_FREE = (-np.inf, np.inf)


def platt(decisions: Floats, positive: Flags, cut_at_zero: bool) -> tuple[float, float]:
    """Slope and offset of the logistic curve. The slope stays positive, so that no ranking is reversed."""
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    scale = max(1.0, float(np.abs(decisions).mean()))
    slope, offset = _logistic_line(
        decisions / scale, targets, (_LEAST_SLOPE, np.inf), (0, 0) if cut_at_zero else _FREE
    )
    return slope / scale, offset


def calibration_scores(probability: Floats, positive: Flags) -> dict[str, float | None]:
    """Brier's score beside that of always giving the prevalence; the slope (ideally 1) and intercept (0)."""
    logits, targets = special.logit(probability.clip(1e-12, 1 - 1e-12)), positive.astype(float)
    high, low = logits[positive], logits[~positive]
    overlap = high.min() < low.max() and low.min() < high.max()  # or else the slope is infinite
    return {
        "brier": float(np.mean((probability - targets) ** 2)),
        "prevalence_brier": float(targets.var()),
        "calibration_slope": _logistic_line(logits, targets, _FREE, _FREE)[0] if overlap else None,
        "calibration_intercept": _logistic_line(logits, targets, (1, 1), _FREE)[1],
    }


def binned(probability: pd.Series, positive: pd.Series, bins: int) -> pd.DataFrame:
    """Mean `predicted` and `observed` in bins of about equal size. Equal probabilities share a bin."""
    place = np.ceil(probability.rank(pct=True) * bins)
    means = pd.DataFrame({"predicted": probability, "observed": positive}).groupby(place).mean()
    return means.reset_index(drop=True)


def _logistic_line(
    x: Floats, targets: Floats, slopes: tuple[float, float], offsets: tuple[float, float]
) -> tuple[float, float]:
    design = np.column_stack([x, np.ones(len(x))])

    def loss(line: Floats) -> tuple[float, Floats]:
        logits = design @ line
        return np.sum(np.logaddexp(0, logits) - targets * logits), (special.expit(logits) - targets) @ design

    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[slopes, offsets], tol=1e-14).x
    return float(slope), float(offset)
