"""Which of many molecular signatures differ between two risk groups (Eminaga et al. 2023)."""

import numpy as np
import pandas as pd

from qpanalysis.statistics.comparisons import association, benjamini_hochberg, fisher, rank_sum
from qpanalysis.statistics.design import MOST_LEVELS, is_numeric, levels_of
from qpanalysis.statistics.estimates import Verdict

_SCREENING_P, _FEWEST_NUMBERS = 0.10, 11  # fewer distinct numbers are the names of clusters
_SCREEN = ["signature", "patients", "test", "p"]
_FOLLOW_UP = ["signature", "level", "high_risk", "low_risk", "odds_ratio", "low", "high", "p"]


def screen(high_risk: pd.Series, signatures: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each signature's test; and for those with p up to 0.10, each level against the rest. A row a patient.

    `q` is Benjamini and Hochberg's, across every signature, and across every level of every signature.
    The odds are those of high risk. A signature that cannot be tested has the reason in place of its test.
    """
    tests, follow_up = [], []
    high_risk = high_risk.reindex(signatures.index)
    for name, column in signatures.items():
        known = column.notna() & high_risk.notna()
        column, high = column[known], high_risk[known].astype(bool)
        if column.nunique() < 2 or high.nunique() < 2:
            verdict = Verdict("none: nothing to compare", np.nan, np.nan)
        elif is_numeric(column) and column.nunique() >= _FEWEST_NUMBERS:
            verdict = rank_sum(column[high], column[~high])
        elif column.nunique() > MOST_LEVELS:
            verdict = Verdict(f"none: over {MOST_LEVELS} levels", np.nan, np.nan)
        else:
            levels = levels_of(column)
            counts = np.array([np.bincount(high[column == level], minlength=2) for level in levels])
            verdict = association(counts.T)
            for level, own in list(zip(levels, counts, strict=True))[len(levels) == 2 :]:  # two say the same
                ratio = fisher([counts.sum(axis=0) - own, own])
                follow_up.append((name, level, *own[::-1], ratio.value, *ratio.ci, ratio.p))
        tests.append((name, len(column), verdict.test, verdict.p))
    first, second = (
        pd.DataFrame(rows, columns=names).assign(q=lambda table: benjamini_hochberg(table["p"]))
        for rows, names in ((tests, _SCREEN), (follow_up, _FOLLOW_UP))
    )
    hits = first.loc[first["p"] <= _SCREENING_P, "signature"]
    return first, second[second["signature"].isin(hits)].reset_index(drop=True)
