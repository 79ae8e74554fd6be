"""Logistic regression, for inference on a table with one row a patient."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from qpanalysis.errors import AnalysisError
from qpanalysis.statistics.design import dependent_terms, design_matrix, is_numeric, levels_of
from qpanalysis.statistics.estimates import Estimate

_UNBOUNDED_ERROR = 100  # a standard error, per SD of the term, that only separation gives


@dataclass(frozen=True)
class Logistic:
    levels: dict[str, list[Any] | None]  # of each variable in the model; None for a number
    coefficients: list[float]  # the intercept, then each term's
    odds_ratios: dict[str, Estimate]  # by term; NaN for one that separates the classes, or is dependent
    aic: float
    patients: int

    def probability(self, predictors: pd.DataFrame) -> pd.Series:
        """For new patients; NaN for one with a missing value or an unknown level."""
        return special.expit(self.logit(predictors))

    def logit(self, predictors: pd.DataFrame) -> pd.Series:
        terms = [np.ones(len(predictors))]
        for name, levels in self.levels.items():
            column = predictors[name]
            if levels is None:
                terms.append(column.to_numpy(float, na_value=np.nan))
            else:
                terms += [np.where(column.isin(levels), column.isin([level]), np.nan) for level in levels[1:]]
        return pd.Series(np.column_stack(terms) @ self.coefficients, predictors.index)


def logistic_regression(
    predictors: pd.DataFrame, positive: pd.Series, *, allow_dependent: bool = False
) -> Logistic:
    """Fit the complete rows, joined by index. To keep rows that lack a level, name their level `unknown`.

    A term that follows from those before it is an error or, if allowed, has no effect, as in R.
    """
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM
    from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

    predictors, positive = _complete(predictors, positive)
    design = design_matrix(predictors, allow_dependent=allow_dependent)
    terms, free = np.c_[np.ones(len(design)), design], np.r_[True, ~dependent_terms(design)]
    with warnings.catch_warnings(), np.errstate(over="ignore", divide="ignore"):
        warnings.simplefilter("ignore", PerfectSeparationWarning)  # such terms are given as NaN
        fit = GLM(positive.to_numpy(float), terms[:, free], Binomial()).fit(tol=1e-12)
        aic = float(fit.aic)
    coefficients, errors = np.zeros(len(free)), np.full(len(free), np.inf)
    coefficients[free], errors[free] = fit.params, fit.bse
    bounded = errors[1:] * design.std().to_numpy(float) < _UNBOUNDED_ERROR
    slopes = np.where(bounded, coefficients[1:], np.nan)
    return Logistic(
        {name: None if is_numeric(column) else levels_of(column) for name, column in predictors.items()},
        coefficients.tolist(),
        {term: Estimate.of(slopes[n], errors[n + 1]).exp() for n, (_, term) in enumerate(design.columns)},
        aic,
        len(design),
    )


def backward_aic(predictors: pd.DataFrame, positive: pd.Series, *, allow_dependent: bool = False) -> Logistic:
    """Drop whole variables, one at a time, while that lowers the AIC. Every step uses the same rows.

    The p-values of what remains ignore the selection, and so are too small.
    """
    predictors, positive = _complete(predictors, positive)
    fit = partial(logistic_regression, positive=positive, allow_dependent=allow_dependent)
    model = fit(predictors)
    while True:
        kept = predictors[list(model.levels)]
        smaller = (fit(kept.drop(columns=name)) for name in kept)
        best = min([model, *smaller], key=lambda fitted: fitted.aic)
        if best is model:
            return model
        model = best


def _complete(predictors: pd.DataFrame, positive: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    positive = positive.reindex(predictors.index)
    complete = predictors.notna().all(axis=1) & positive.notna()
    if set(positive[complete]) != {0, 1}:
        raise AnalysisError("the complete rows must hold both outcomes, as true and false, or 1 and 0")
    return predictors[complete], positive[complete]
