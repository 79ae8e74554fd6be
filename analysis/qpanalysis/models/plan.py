"""What is fitted, and how it is validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, get_args

import numpy as np

from qpanalysis.arrays import Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.classifiers import CLASSIFIERS, WHOLE_SETTINGS
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.ranking import RANKERS
from qpanalysis.models.reduction import KEEPING_ALL, Selector

Split = Literal["patient", "row"]
Scheme = Literal["folds", "leave_one_out", "sites", "fixed"]


@dataclass(frozen=True)
class Candidate:
    """One classifier, with one value for everything that can be set."""

    classifier: str
    feature_count: int | None  # None keeps every feature
    settings: Mapping[str, float]

    def __str__(self) -> str:
        settings = (f"{name} {value:g}" for name, value in self.settings.items())
        features = "1 feature" if self.feature_count == 1 else f"{self.feature_count or 'all'} features"
        return ", ".join([self.classifier, features, *settings])


@dataclass(frozen=True)
class Plan:
    """Where several counts, classifiers or values of a setting are given, inner folds choose among them."""

    feature_count: int | Sequence[int] = 10
    folds: int = 5  # fewer if a class has fewer members, since a fold needs both
    repeats: int = 10
    split: Split = "patient"  # `row` leaks patients between folds, and exists to show by how much
    seed: int = 0
    scheme: Scheme = "folds"
    selector: Selector = "mrmr"
    classifier: str | Sequence[str] = "svm_rbf"
    settings: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    balanced: bool = True  # the classes weigh the same in training
    cut_at_zero: bool = False  # a probability of 0.5 is the classifier's own boundary, not a learned one
    selector_settings: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_names("split", [self.split], get_args(Split))
        _check_names("scheme", [self.scheme], get_args(Scheme))
        _check_names("selector", [self.selector], get_args(Selector))
        _check_names("classifier", self._classifiers, list(CLASSIFIERS))
        known = sorted({name for chosen in self._classifiers for name in CLASSIFIERS[chosen].settings})
        _check_names(f"setting of {' or '.join(self._classifiers)}", list(self.settings), known)
        known = list(RANKERS[self.selector].settings) if self.selector in RANKERS else []
        _check_names(f"setting of the selector {self.selector}", list(self.selector_settings), known)
        for name, values in [
            ("feature_count", self.feature_count),
            *self.settings.items(),
            *self.selector_settings.items(),
        ]:
            _check_values(name, values)
        if self.folds < 2 or self.repeats < 1 or self.seed < 0 or not self._classifiers:
            raise AnalysisError(
                "a plan needs a classifier, 2 or more folds, 1 or more repeats and a seed from 0"
            )
        if self.split == "row" and self.scheme in ("sites", "fixed"):
            raise AnalysisError(f"the scheme `{self.scheme}` always splits patients; leave `split` out")

    @property
    def _classifiers(self) -> list[str]:
        return [self.classifier] if isinstance(self.classifier, str) else list(self.classifier)

    @property
    def learns(self) -> bool:
        return any(CLASSIFIERS[name].learns for name in self._classifiers)

    def candidates(self) -> list[Candidate]:
        counts = [None] if self.selector in KEEPING_ALL else [int(n) for n in np.ravel(self.feature_count)]
        candidates = []
        for classifier in self._classifiers:
            grid = {
                name: np.ravel(self.settings.get(name, default)).tolist()
                for name, default in CLASSIFIERS[classifier].settings.items()
            }
            for count, *values in product(counts, *grid.values()):
                candidates.append(Candidate(classifier, count, dict(zip(grid, values, strict=True))))
        return candidates

    def groups(self, cohort: Cohort) -> Integers:
        """What each row is split with: its patient, or itself."""
        return cohort.patient if self.split == "patient" else np.arange(len(cohort.patient))

    def units(self, cohort: Cohort) -> Integers:
        """What each row is scored with: its patient, its specimen, or itself."""
        return cohort.owner if self.split == "patient" else self.groups(cohort)


def _check_names(what: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise AnalysisError(f"'{name}' is not a {what}; choose from {', '.join(known) or 'none'}")


def _check_values(name: str, given: float | Sequence[float]) -> None:
    values = np.ravel(given)
    if not (len(values) and values.dtype.kind in "iuf" and np.isfinite(values).all() and (values > 0).all()):
        raise AnalysisError(f"{name} must be a number above 0, or a list of them")
    if name in {"feature_count", *WHOLE_SETTINGS} and (values % 1).any():
        raise AnalysisError(f"{name} must be a whole number")
    if name == "nu" and (values >= 1).any():
        raise AnalysisError("nu must be below 1")
