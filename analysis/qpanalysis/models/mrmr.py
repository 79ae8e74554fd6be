"""Minimum-redundancy, maximum-relevance selection (Ding and Peng 2005)."""

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers

_LEAST_REDUNDANCY = 0.001  # as in mrmr-selection


def select_mrmr(standardised: Floats, positive: Flags, count: int) -> Integers:
    """Columns in order of choice: each has the best F statistic over mean |r| with those before it.

    Columns must have mean 0, and SD 1 or 0. Constant columns are never chosen, so there may be fewer
    than `count`.
    """
    rows = len(positive)
    explained = ((positive - positive.mean()) / positive.std() @ standardised / rows) ** 2
    relevance = explained / np.maximum(1 - explained, 1e-12)
    available = np.asarray(standardised.any(axis=0))
    redundancy = np.zeros(len(relevance))
    chosen: list[int] = []
    for _ in range(min(count, int(available.sum()))):
        merit = (
            relevance / np.where(redundancy > len(chosen) - 1e-12, np.inf, redundancy)
            if chosen
            else relevance
        )
        chosen.append(int(np.where(available, merit, -1).argmax()))
        available[chosen[-1]] = False
        redundancy += np.maximum(np.abs(standardised[:, chosen[-1]] @ standardised) / rows, _LEAST_REDUNDANCY)
    return np.array(chosen, int)
