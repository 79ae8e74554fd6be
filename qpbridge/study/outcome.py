"""A two-class outcome, derived from one column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.clinical import is_among, spelling
from qpbridge.study.settings import OutcomeSettings

_PLAINLY_POSITIVE = [("0.0", "1.0"), ("no", "yes"), ("false", "true"), ("low", "high")]


@dataclass(frozen=True)
class Outcome:
    name: str
    negative: str
    positive: str
    rule: str  # in words


def derive_outcome(values: pd.Series, settings: OutcomeSettings) -> tuple[Outcome, pd.Series]:
    """The outcome and each value's class, which is missing where the value is, or lies between quantiles.

    `values` are numbers for a threshold or quantiles, and text otherwise.
    """
    if settings.threshold is not None:
        members = {"low": values < settings.threshold, "high": values >= settings.threshold}
        rule = f"high is {settings.threshold:g} or more"
    elif settings.quantiles:
        low, high = values.quantile(list(settings.quantiles))
        above = values > high if high == low else values >= high
        members = {"low": values <= low, "high": above}
        rule = f"low is {low:.6g} or less; high is " + (f"{high:.6g} or more" if high > low else "the rest")
    else:
        levels = settings.levels or {first: [first] for first in values.groupby(spelling(values)).first()}
        members = _members(values, levels, settings.column)
        rule = "; ".join(f"{name} is {listing(texts, 20)}" for name, texts in (settings.levels or {}).items())
    if len(used := [name for name, flags in members.items() if flags.any()]) < 2:
        raise InputError(
            f"The outcome '{settings.column}' has {f'one class only, {used[0]}' if used else 'no values'}. "
            "A model needs patients of two classes: check the column, its levels and the filters."
        )
    positive = _positive_class(list(members), settings)
    negative = next(name for name in members if name != positive)
    classes = np.select([members[positive], members[negative]], [positive, negative], None)  # type: ignore[call-overload]
    return Outcome(settings.column, negative, positive, rule), pd.Series(classes, values.index, "str")


def _members(values: pd.Series, levels: dict[str, list[str]], column: str) -> dict[str, pd.Series]:
    if len(levels) > 2:
        raise InputError(
            f"The outcome '{column}' has {len(levels)} values: {listing(levels)}. Make two classes of them, "
            "with `levels`, `threshold` or `quantiles` under [outcome] in a study file."
        )
    members = {name: is_among(values, texts) for name, texts in levels.items()}
    counts = sum(members.values(), pd.Series(0, values.index))
    if len(twice := values[counts > 1]):
        raise InputError(f"The outcome's levels put '{twice.iloc[0]}' in both classes. Keep it in one.")
    if len(unmapped := values[values.notna() & (counts == 0)]):
        raise InputError(
            f"The outcome '{column}' has values that its levels lack: {listing(unmapped.unique())} (first in "
            f"patient {unmapped.index[0]}). Add each to a class under `levels`, or to `leave_out`."
        )
    return members


def _positive_class(classes: list[str], settings: OutcomeSettings) -> str:
    by_spelling = dict(zip(spelling(pd.Series(classes)), classes, strict=True))
    if settings.positive is not None:
        if named := by_spelling.get(spelling(pd.Series([settings.positive]))[0]):
            return named
        raise InputError(
            f"The outcome '{settings.column}' has no class '{settings.positive}'. "
            f"{suggestion(settings.positive, classes)}"
        )
    plain = (by_spelling[yes] for no, yes in _PLAINLY_POSITIVE if {no, yes} == set(by_spelling))
    # Scores are the same either way, and every output names the class, so any fixed choice is safe.
    return next(plain, max(classes))
