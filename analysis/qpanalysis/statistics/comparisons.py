"""Classical tests, with R's defaults where those differ from SciPy's. Missing values are left out."""

from itertools import combinations
from math import comb

import numpy as np
import scipy
from numpy.typing import ArrayLike

from qpanalysis.arrays import Floats, Integers
from qpanalysis.statistics.estimates import Estimate, Verdict

_EXACT_BELOW = 50  # observations, without ties
_MOST_TABLES = 1_000_000  # that Fisher's test lists; beyond that, it draws them at random
_DRAWS = 99_999


def welch(first: ArrayLike, second: ArrayLike) -> Verdict:
    return _verdict("Welch", scipy.stats.ttest_ind(_known(first), _known(second), equal_var=False))


def rank_sum(first: ArrayLike, second: ArrayLike) -> Verdict:
    """Wilcoxon's test of two independent samples."""
    x, y = _known(first), _known(second)
    exact = max(len(x), len(y)) < _EXACT_BELOW and _untied(np.r_[x, y])
    return _verdict("Wilcoxon", scipy.stats.mannwhitneyu(x, y, method="exact" if exact else "asymptotic"))


def signed_rank(first: ArrayLike, second: ArrayLike) -> Verdict:
    """Wilcoxon's test of pairs. The statistic is the sum of the ranks of positive differences."""
    differences = np.subtract(*_pairs(first, second))
    changed = differences[differences != 0]
    if not len(changed):
        return Verdict("Wilcoxon signed-rank", 0.0, np.nan)
    exact = len(changed) == len(differences) < _EXACT_BELOW and _untied(np.abs(changed))
    p = scipy.stats.wilcoxon(changed, correction=True, method="exact" if exact else "asymptotic").pvalue
    return Verdict(
        "Wilcoxon signed-rank", float(scipy.stats.rankdata(np.abs(changed)) @ (changed > 0)), float(p)
    )


def kruskal(*samples: ArrayLike) -> Verdict:
    return _verdict("Kruskal-Wallis", scipy.stats.kruskal(*map(_known, samples)))


def levene(*samples: ArrayLike) -> Verdict:
    """Whether spreads differ, measured from the medians."""
    return _verdict("Levene", scipy.stats.levene(*map(_known, samples)))


def kendall(first: ArrayLike, second: ArrayLike) -> Verdict:
    """The statistic is tau-b."""
    x, y = _pairs(first, second)
    exact = len(x) < _EXACT_BELOW and _untied(x) and _untied(y)
    return _verdict("Kendall", scipy.stats.kendalltau(x, y, method="exact" if exact else "asymptotic"))


def pearson(first: ArrayLike, second: ArrayLike) -> Verdict:
    return _verdict("Pearson", scipy.stats.pearsonr(*_pairs(first, second)))


def chi_squared(counts: ArrayLike) -> Verdict:
    """With Yates's correction for a 2 × 2 table."""
    table = _occupied(counts)
    if min(table.shape) < 2:
        return Verdict("chi-squared", np.nan, np.nan)
    return _verdict("chi-squared", scipy.stats.chi2_contingency(table))


def fisher(counts: ArrayLike) -> Estimate:
    """Fisher's exact test of a 2 × 2 table, with the conditional odds ratio."""
    ratio = scipy.stats.contingency.odds_ratio(np.asarray(counts, int))
    low, high = ratio.confidence_interval()
    return Estimate(
        float(ratio.statistic), (float(low), float(high)), float(scipy.stats.fisher_exact(counts).pvalue)
    )


def association(counts: ArrayLike) -> Verdict:
    """For a table of any size: χ², or Fisher's test when an expected count is under 5."""
    table = _occupied(counts)
    if min(table.shape) < 2 or scipy.stats.contingency.expected_freq(table).min() >= 5:
        return chi_squared(table)
    if (p := _exact_p(table if len(table) <= table.shape[1] else table.T)) is not None:
        return Verdict("Fisher", np.nan, p)
    drawn = scipy.stats.random_table(table.sum(axis=1), table.sum(axis=0)).rvs(_DRAWS, random_state=0)
    as_rare = _log_factorials(drawn.reshape(_DRAWS, -1)) >= _log_factorials(table.ravel()) - 1e-7
    return Verdict("Fisher, Monte Carlo", np.nan, float((as_rare.sum() + 1) / (_DRAWS + 1)))


def benjamini_hochberg(p: ArrayLike) -> Floats:
    """Adjusted p-values. A missing one stays missing, and is not counted as a test."""
    adjusted = np.array(p, float)
    known = ~np.isnan(adjusted)
    adjusted[known] = scipy.stats.false_discovery_control(adjusted[known])
    return adjusted


def _exact_p(table: Integers) -> float | None:
    """List every table with these margins, a column at a time. None if there are too many."""
    rows, totals = len(table), np.sort(table.sum(axis=0))
    left, rarity = table.sum(axis=1)[None], np.zeros(1)
    for total in totals[:-1].tolist():
        if len(left) * comb(total + rows - 1, rows - 1) > _MOST_TABLES:
            return None
        cuts = np.array(list(combinations(range(total + rows - 1), rows - 1)))
        columns = np.diff(cuts, prepend=-1, append=total + rows - 1) - 1
        partial, column = np.nonzero((columns <= left[:, None]).all(axis=2))
        left, rarity = left[partial] - columns[column], rarity[partial] + _log_factorials(columns)[column]
    rarity = rarity + _log_factorials(left)
    return min(
        1.0, float(scipy.special.softmax(-rarity)[rarity >= _log_factorials(table.ravel()) - 1e-7].sum())
    )


def _log_factorials(cells: Integers) -> Floats:
    """Summed along the last axis. With fixed margins, the larger this is, the rarer the table."""
    return np.asarray(scipy.special.gammaln(np.arange(cells.max() + 1) + 1)[cells].sum(axis=-1))


def _occupied(counts: ArrayLike) -> Integers:
    table = np.asarray(counts, int)
    return np.asarray(table[table.any(axis=1)][:, table.any(axis=0)])


def _known(sample: ArrayLike) -> Floats:
    values = np.asarray(sample, float)
    return np.asarray(values[~np.isnan(values)])


def _pairs(first: ArrayLike, second: ArrayLike) -> tuple[Floats, Floats]:
    both = np.array([first, second], float)
    x, y = both[:, ~np.isnan(both).any(axis=0)]
    return x, y


def _untied(values: Floats) -> bool:
    return len(np.unique(values)) == len(values)


def _verdict(test: str, result: tuple[float, ...]) -> Verdict:
    return Verdict(test, float(result[0]), float(result[1]))
