"""A two-class outcome, derived from one column."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.settings import OutcomeSettings
from qpbridge.study.values import is_among, known, levels, spelling

_PLAINLY_POSITIVE = [("0.0", "1.0"), ("no", "yes"), ("false", "true"), ("low", "high")]


@dataclass(frozen=True)
class Outcome:
    """All that it takes to give new patients the same classes."""

    name: str
    negative: str
    positive: str
    levels: dict[str, list[str]]  # each class's values, for a column of text
    cuts: tuple[float, float] | None  # for numbers: `low` is the first or less, `high` the second or more
    leave_out: list[str]
    rule: str  # in words

    def classes(self, values: pd.Series) -> pd.Series:
        """Missing where the value is unknown, or lies between the cuts."""
        if self.cuts:
            members = {"low": values <= self.cuts[0], "high": values >= self.cuts[1]}
        else:
            members = _members(values, self.levels, self.name)
        classes = np.select([*members.values()], [*members], None)  # type: ignore[call-overload]
        return pd.Series(classes, values.index, "str")


def derive_outcome(values: pd.Series, settings: OutcomeSettings) -> Outcome:
    """`values` are numbers for a threshold or quantiles, and text otherwise."""
    groups, cuts = {}, None
    if settings.threshold is not None:
        cuts = math.nextafter(settings.threshold, -math.inf), settings.threshold
        rule = f"high is {settings.threshold:g} or more"
    elif settings.quantiles:
        low, high = values.quantile(list(settings.quantiles))
        cuts = low, high if high > low else math.nextafter(low, math.inf)
        rule = f"low is {low:.6g} or less; high is " + (f"{high:.6g} or more" if high > low else "the rest")
    else:
        groups = settings.levels or {one: [one] for one in sorted(levels(known(values)).dropna().unique())}
        rule = "; ".join(f"{name} is {listing(texts, 20)}" for name, texts in (settings.levels or {}).items())
    outcome = Outcome(settings.column, "", "", groups, cuts, settings.leave_out, rule)
    if len(used := list(outcome.classes(values).dropna().unique())) < 2:
        raise InputError(
            f"The outcome '{settings.column}' has {f'one class only, {used[0]}' if used else 'no values'}. "
            "A model needs patients of two classes: check the column, its levels and the filters."
        )
    used.remove(positive := _positive_class(used, settings))
    return replace(outcome, negative=used[0], positive=positive)


def _members(values: pd.Series, groups: dict[str, list[str]], column: str) -> dict[str, pd.Series]:
    if len(groups) > 2:
        raise InputError(
            f"The outcome '{column}' has {len(groups)} values: {listing(groups)}. Make two classes of them, "
            "with `levels`, `threshold` or `quantiles` in a study, "
            "or with --positive, --negative or --threshold."
        )
    members = {name: is_among(values, texts) for name, texts in groups.items()}
    counts = sum(members.values(), pd.Series(0, values.index))
    if len(twice := values[counts > 1]):
        raise InputError(f"The outcome's levels put '{twice.iloc[0]}' in both classes. Keep it in one.")
    if len(unmapped := values[known(values).notna() & (counts == 0)]):
        raise InputError(
            f"The outcome '{column}' has values that its levels lack: {listing(unmapped.unique())} (first in "
            f"{values.index.name or 'patient'} {unmapped.index[0]}). "
            "Add each to a class under `levels`, or to `leave_out`; for `model`, use --positive, "
            "--negative or --leave-out."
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
