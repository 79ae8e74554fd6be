"""QuPath's classes, where `Tumor: Positive` is derived from `Tumor`."""

from collections.abc import Iterable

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


def _parts(name: str) -> list[str]:
    return [clean(part).casefold() for part in name.split(":")]
