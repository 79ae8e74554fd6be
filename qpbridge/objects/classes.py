"""QuPath's classes, where `Tumor: Positive` is derived from `Tumor`."""

from collections.abc import Iterable, Mapping

import pandas as pd

from qpbridge.tables import clean

_GRADES = {"1+": 1, "2+": 2, "3+": 3}
_CALLS = dict.fromkeys(["positive", *_GRADES], True) | {"negative": False}


def has_class(classes: pd.Series, names: Iterable[str]) -> pd.Series:
    """Whether each class is one of these, or is derived from one. Case does not count."""
    wanted = [_parts(name) for name in names]
    distinct = classes.dropna().unique()
    return classes.isin([one for one in distinct if any(_parts(one)[: len(name)] == name for name in wanted)])


def positivity(classes: pd.Series) -> pd.Series:
    """True, False, or missing where the class says neither: such a cell is never counted as negative."""
    return classes.map({one: _is_positive(one) for one in classes.dropna().unique()}).astype("boolean")


def ihc_scores(counts: Mapping[str, int]) -> dict[str, float]:
    """From how many cells have each class. The H-score needs every positive cell to be graded."""
    positive = {name: count for name, count in counts.items() if _is_positive(name)}
    if not (called := sum(count for name, count in counts.items() if _is_positive(name) is not None)):
        return {}
    total = float(sum(positive.values()))
    scores = {"positive_cells": total, "percent_positive": 100 * total / called}
    grades = {name: next((_GRADES[p] for p in _parts(name) if p in _GRADES), 0) for name in positive}
    if all(grades.values()):
        scores["h_score"] = 100 * sum(grades[name] * count for name, count in positive.items()) / called
    return scores


def _is_positive(name: str) -> bool | None:
    return next((_CALLS[part] for part in _parts(name) if part in _CALLS), None)


def _parts(name: str) -> list[str]:
    return [clean(part).casefold() for part in name.split(":")]
