"""Minimum-redundancy, maximum-relevance selection (Ding and Peng 2005)."""

import warnings
from typing import Literal

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError

Rule = Literal["mrmr", "mrmre", "mrmr-selection"]

_LEAST_REDUNDANCY = 0.001  # as in mrmr-selection
_ROUNDING = 1e-12


def select_mrmr(standardised: Floats, classes: Flags | Integers, count: int, rule: Rule = "mrmr") -> Integers:
    """Columns in order of choice.

    - `mrmr`: the best F statistic over mean |r| with those before it, as in the package mrmr-selection.
    - `mrmre`: the best information about the class less mean information about those before it, with
      information −ln(1 − r²) / 2, as in R's mRMRe.
    - `mrmr-selection`: the package itself.

    Columns must have mean 0, and SD 1 or 0. Constant columns are never chosen, so there may be fewer
    than `count`.
    """
    available = np.asarray(standardised.any(axis=0))
    if rule == "mrmr-selection":
        return _ask_package(standardised, classes, np.flatnonzero(available), count)
    rows = len(classes)
    members = (np.unique(classes)[:, None] == classes).astype(float)
    explained = 1 / members.sum(axis=1) @ (members @ standardised) ** 2 / rows
    relevance = (
        explained / np.maximum(1 - explained, _ROUNDING) if rule == "mrmr" else _information(explained)
    )
    merit, redundancy = relevance, np.zeros(len(relevance))
    chosen = np.empty(min(count, int(available.sum())), int)
    for step in range(len(chosen)):
        # Of features that differ only by rounding, take the first, so that every machine agrees.
        merit = np.where(available, merit, -np.inf)
        chosen[step] = (merit >= merit.max() - _ROUNDING * abs(merit.max())).argmax()
        available[chosen[step]] = False
        correlation = np.abs(standardised[:, chosen[step]] @ standardised) / rows
        if rule == "mrmr":
            redundancy += np.maximum(correlation, _LEAST_REDUNDANCY)
            is_copy = redundancy > step + 1 - _ROUNDING
            merit = np.where(is_copy, 0, relevance / redundancy)
        else:
            redundancy += _information(correlation**2)
            merit = relevance - redundancy / (step + 1)
    return chosen


def _information(r_squared: Floats) -> Floats:
    return np.asarray(-0.5 * np.log(np.maximum(1 - r_squared, _ROUNDING)))


def _ask_package(standardised: Floats, classes: Flags | Integers, columns: Integers, count: int) -> Integers:
    """The package mispairs rows whose index is out of order, so it is given none."""
    with warnings.catch_warnings():  # importing it turns off every warning in the process
        try:
            from mrmr import mrmr_classif
        except ImportError as error:
            raise AnalysisError(
                "the package mrmr-selection is not installed; run `pip install mrmr-selection`, or use "
                "`mrmr`, which picks the same features"
            ) from error
        table, outcome = pd.DataFrame(standardised[:, columns]), pd.Series(classes)
        chosen = mrmr_classif(table, outcome, count, n_jobs=1, show_progress=False)
    if not chosen:
        raise AnalysisError("mrmr-selection chose nothing: no feature's mean differs between the classes")
    return np.asarray(columns[chosen])
