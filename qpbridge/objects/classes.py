"""QuPath's classes, where `Tumor: Positive` is derived from `Tumor`."""

from collections.abc import Iterable, Mapping

import pandas as pd

from qpbridge.tables import clean

_POSITIVE = ("Positive", "1+", "2+", "3+")


def has_class(classes: pd.Series, names: Iterable[str]) -> pd.Series:
    """Whether each class is one of these, or is derived from one. Case does not count."""
    wanted = [_parts(name) for name in names]
    distinct = classes.dropna().unique()
    return classes.isin([one for one in distinct if any(_parts(one)[: len(name)] == name for name in wanted)])


def positivity(classes: pd.Series) -> pd.Series:
    """True, False, or missing where the class says neither: such a cell is never counted as negative."""
    answers = {name.casefold(): True for name in _POSITIVE} | {"negative": False}
    said = {
        one: next((answers[p] for p in _parts(one) if p in answers), None)
        for one in classes.dropna().unique()
    }
    return classes.map(said).astype("boolean")


def ihc_scores(counts: Mapping[str, int]) -> dict[str, float]:
    """From how many cells have each class. The H-score needs every positive cell to be graded."""
    classes, sizes = pd.Series([*counts], dtype="str"), pd.Series([*counts.values()], dtype=float)
    positive = positivity(classes)
    if not (called := sizes[positive.notna()].sum()):
        return {}
    grades = (
        classes.str.extract(r"(?:^|: )([123])\+(?:$|:)")[0]
        .astype(float)
        .mask(positive.eq(False).fillna(False), 0)
    )
    scores = {"positive_cells": sizes[positive.fillna(False)].sum()}
    scores["percent_positive"] = 100 * scores["positive_cells"] / called
    if grades[positive.notna()].notna().all():
        scores["h_score"] = 100 * (grades * sizes).sum() / called
    return scores


def _parts(name: str) -> list[str]:
    return [clean(part).casefold() for part in name.split(":")]
