"""From a table of numbers and text to the terms of a regression."""

from typing import Any

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags
from qpanalysis.errors import AnalysisError

MOST_LEVELS = 50


def is_numeric(column: pd.Series) -> bool:
    """Columns of any other type, including categorical ones, hold levels."""
    return bool(pd.api.types.is_numeric_dtype(column))


def levels_of(column: pd.Series) -> list[Any]:
    """The levels that occur, sorted, or in a categorical column's own order."""
    levels = list(column.dropna().drop_duplicates().sort_values())
    if len(levels) > MOST_LEVELS:
        raise AnalysisError(
            f"'{column.name}' has {len(levels)} levels, and the limit is {MOST_LEVELS}; merge levels or, "
            "if it is a measurement, correct the entries that are not numbers"
        )
    return levels


def level_name(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def design_matrix(
    predictors: pd.DataFrame, references: Flags | None = None, *, allow_dependent: bool = False
) -> pd.DataFrame:
    """Columns of numbers, headed by `variable` and `term`.

    Each level is set against the first, or the first that occurs in the rows marked as `references`.
    """
    terms = {}
    for name, column in predictors.items():
        if column.nunique() < 2:
            raise AnalysisError(f"'{name}' does not vary among the {len(column)} complete rows; leave it out")
        if is_numeric(column):
            terms[name, name] = column.astype(float)
        else:
            first = levels_of(column[references] if references is not None and references.any() else column)[
                0
            ]
            others = [level for level in levels_of(column) if level != first]
            terms |= {
                (name, f"{name}: {level_name(level)} vs {level_name(first)}"): column == level
                for level in others
            }
    heads = pd.MultiIndex.from_tuples(list(terms), names=["variable", "term"])
    design = pd.DataFrame(terms, index=predictors.index, columns=heads, dtype=float)
    if not np.isfinite(design.to_numpy(float)).all():
        raise AnalysisError("a predictor has an infinite value; correct it, or leave it blank")
    if not allow_dependent and (dependent := dependent_terms(design)).any():
        term = design.columns[dependent.argmax()][1]
        raise AnalysisError(f"'{term}' follows exactly from the predictors before it; leave one of them out")
    return design


def variance_inflation(predictors: pd.DataFrame) -> pd.Series:
    """Each term's VIF, on the complete rows: 1 / (1 − R²) of its regression on the others."""
    design = design_matrix(predictors.dropna())
    return pd.Series(np.diag(np.linalg.inv(design.corr())), design.columns.get_level_values("term"))


def dependent_terms(design: pd.DataFrame) -> Flags:
    """Those that follow exactly from the terms before them."""
    centred = (design - design.mean()).to_numpy(float)
    unit = centred / np.linalg.norm(centred, axis=0)
    ranks = [np.linalg.matrix_rank(unit[:, : n + 1], 1e-7) for n in range(unit.shape[1])]
    return np.asarray(np.diff([0, *ranks]) == 0)
