"""Clinical columns as predictors: numbers as they are, and text as one column for each level."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.statistics.design import is_numeric, levels_of

_RARELY_BY_CHANCE = 0.01


def predictor_levels(clinical: pd.DataFrame) -> dict[str, list[str]]:
    """The levels of each column that is not numeric. Save them with the model."""
    return {
        name: [str(level) for level in levels_of(column)]
        for name, column in clinical.items()
        if not is_numeric(column)
    }


def encode_predictors(clinical: pd.DataFrame, levels: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Numbers only: a column with levels becomes `name=level` columns of 0 and 1, or NaN where missing.

    Nothing leaks between folds: a level that training rows lack is constant there, and so is not used.
    """
    encoded = {}
    for name, column in clinical.items():
        if name not in levels:
            if not is_numeric(column):
                raise AnalysisError(
                    f"the predictor '{name}' held numbers in training, but holds text; correct it"
                )
            encoded[name] = column.astype(float)
            continue
        text = column.astype("str")
        if len(unknown := text[column.notna() & ~text.isin(levels[name])]):
            raise AnalysisError(
                f"the predictor '{name}' has the level '{unknown.iloc[0]}', and training had only "
                f"{', '.join(levels[name])}; correct it, or leave it blank"
            )
        encoded |= {
            f"{name}={level}": (text == level).astype(float).where(column.notna()) for level in levels[name]
        }
    return pd.DataFrame(encoded, index=clinical.index)


def check_predictors(
    clinical: pd.DataFrame, positive: pd.Series, patients: pd.Series, allowed: Collection[str] = ()
) -> None:
    """Stop at a column that alone determines the outcome: it is usually the outcome under another name."""
    for name, column in clinical.items():
        rows = pd.DataFrame(
            {"value": column, "positive": positive, "patient": patients}, index=clinical.index
        )
        rows = rows.dropna(subset="positive").drop_duplicates()
        if name not in allowed and (how := _determination(rows["value"], rows["positive"].astype(bool))):
            raise AnalysisError(
                f"the predictor '{name}' alone determines the outcome: {how}. If it is recorded with or "
                "after the outcome, leave it out; if it is truly known beforehand, allow it by name"
            )


def _determination(values: pd.Series, positive: pd.Series) -> str | None:
    known = values.notna()
    if known.nunique() == positive.nunique() == 2 and (known == positive).nunique() == 1:
        return "it is filled in for exactly one class"
    values, positive = values[known], positive[known]
    if min(positive.sum(), (~positive).sum()) < 3:
        return None
    high, low = values[positive], values[~positive]
    if is_numeric(values) and (high.min() > low.max() or high.max() < low.min()):
        return "one threshold separates the classes"
    if set(high) & set(low):
        return None
    # Values that never repeat, such as ages to the day, cannot help having one outcome each.
    sizes, share = values.value_counts().loc[lambda size: size > 0], positive.mean()
    by_chance = np.prod(share**sizes + (1 - share) ** sizes)
    return "each of its values has one outcome" if len(sizes) == 2 or by_chance < _RARELY_BY_CHANCE else None
