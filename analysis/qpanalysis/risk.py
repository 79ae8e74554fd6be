"""Eminaga's risk score: the difference between two bins of the histogram of a patient's tile scores."""

import itertools
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models import auc

BINS = 10
PAPERS_BINS, PAPERS_CENTRES = (5, 2), (0.41, 0.17)
_SPREADS_ABOVE = 1.05
_MOST_DRIFT = 0.1  # of a bin's median centre: one bin's width, where scores span 0 to 1

Bins = tuple[int, int]  # counted from 1; the score is the first less the second


@dataclass(frozen=True)
class Reference:
    """The raw score in the training patients."""

    bins: Bins
    median: float
    mean: float
    sd: float
    centres: tuple[float, float]  # the median centres of the two bins

    @classmethod
    def of(cls, histograms: Floats, centres: Floats, bins: Bins) -> Self:
        raw = pd.Series(raw_score(histograms, bins))
        if raw.count() < 2:
            raise AnalysisError(
                "the network gives all of a patient's tiles one score; use more tiles, or train longer"
            )
        return cls(
            bins, float(raw.median()), float(raw.mean()), float(raw.std()), _median_centres(centres, bins)
        )


def histogram(scores: Floats) -> Floats:
    """Ten equal bins from the least score to the greatest, over the largest count. NaN if all are alike."""
    if not _vary(scores):
        return np.full(BINS, np.nan)
    counts = np.bincount(bin_numbers(scores) - 1, minlength=BINS)
    return np.asarray(counts / counts.max())


def bin_numbers(scores: Floats) -> Integers:
    # Rounded, so that a score on an edge starts the upper bin however it was stored.
    scores = np.asarray(scores, float)
    places = np.round((scores - scores.min()) / (np.ptp(scores) or 1) * BINS, 6)
    return np.asarray(places.astype(int).clip(max=BINS - 1) + 1)


def bin_centres(scores: Floats) -> Floats:
    if not _vary(scores):
        return np.full(BINS, np.nan)
    return np.asarray(scores.min() + np.ptp(scores) * (np.arange(BINS) + 0.5) / BINS)


def raw_score(histograms: Floats, bins: Bins = PAPERS_BINS) -> Floats:
    if bins[0] == bins[1] or not 1 <= min(bins) <= max(bins) <= BINS:
        raise AnalysisError(f"the score's bins are {list(bins)}; give two different ones from 1 to {BINS}")
    return np.asarray(histograms[..., bins[0] - 1] - histograms[..., bins[1] - 1]).round(12)


def choose_bins(histograms: Floats, positive: Flags) -> Bins:
    """The pair with the best AUC in these patients, who must be training patients."""
    known = ~np.isnan(histograms[:, 0])
    if len(np.unique(positive[known])) < 2:
        return PAPERS_BINS
    pairs = [(first, second) for first, second in itertools.permutations(range(1, BINS + 1), 2)]
    return max(
        pairs,
        key=lambda bins: auc(raw_score(histograms[known], bins), positive[known], np.arange(known.sum())),
    )


def above_threshold(
    raw: Floats,
    reference: Reference,
    centre: Literal["reference", "cohort"] = "reference",
    rule: Literal["median", "mean_plus_sd", "literal"] = "median",
) -> Floats:
    """Each score less its threshold, so that high risk is above 0. By default this is the paper's S."""
    median, mean = reference.median, reference.mean
    if centre == "cohort":
        if np.count_nonzero(~np.isnan(raw)) < 2:
            raise AnalysisError('one patient is no cohort to centre on; use centre = "reference"')
        median, mean = float(np.nanmedian(raw)), float(np.nanmean(raw))
    margin = _SPREADS_ABOVE * reference.sd
    thresholds = {
        "median": median,
        "mean_plus_sd": mean + margin,
        "literal": median + reference.mean + margin + (reference.mean - mean),
    }
    return np.round(raw - thresholds[rule], 12)


def drift(centres: Floats, reference: Reference) -> pd.DataFrame:
    """Where the two bins lie in these patients, against training and, if they are its bins, the paper."""
    table = pd.DataFrame(
        {
            "bin": reference.bins,
            "median_centre": _median_centres(centres, reference.bins),
            "in_training": reference.centres,
            "in_paper": PAPERS_CENTRES if reference.bins == PAPERS_BINS else np.nan,
        }
    )
    return table.assign(drifted=(table["median_centre"] - table["in_training"]).abs() > _MOST_DRIFT)


def _vary(scores: Floats) -> bool:
    return len(scores) > 1 and bool(np.ptp(scores) > 0)


def _median_centres(centres: Floats, bins: Bins) -> tuple[float, float]:
    first, second = (float(pd.Series(centres[:, number - 1]).median()) for number in bins)
    return first, second
