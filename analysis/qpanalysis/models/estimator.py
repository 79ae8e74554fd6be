"""The outcome model and its folds, for scikit-learn."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.model import Model
from qpanalysis.models.plan import Plan
from qpanalysis.models.reduction import Selector
from qpanalysis.models.splits import outer_folds
from qpanalysis.models.training import fit_model


class OutcomeClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Scaling, selection, a classifier and its calibration, as a study fits them. Gaps are allowed.

    The settings are a `Plan`'s. After `fit`, `model_` is the `Model`. As everywhere in scikit-learn, scores
    follow the sorted `classes_`, whichever of them a saved model calls `positive_`.
    """

    __metadata_request__fit = {"groups": True}
    model_: Model
    positive_: Any

    def __init__(
        self,
        *,
        selector: Selector = Plan.selector,
        feature_count: int | Sequence[int] = Plan.feature_count,
        classifier: str | Sequence[str] = Plan.classifier,
        settings: Mapping[str, float | Sequence[float]] | None = None,
        folds: int = Plan.folds,
        seed: int = Plan.seed,
    ) -> None:
        self.selector = selector
        self.feature_count = feature_count
        self.classifier = classifier
        self.settings = settings
        self.folds = folds
        self.seed = seed

    @classmethod
    def from_model(cls, model: Model, features: Sequence[str], negative: str, positive: str) -> Self:
        """Ready to predict. A `Model` does not record its plan, so a clone would have the default one."""
        fitted = cls()
        fitted.model_, fitted.positive_ = model, positive
        fitted.classes_ = np.unique([negative, positive])
        fitted.feature_names_in_, fitted.n_features_in_ = np.array(features, object), len(features)
        return fitted

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` is each row's patient, for the inner folds. Without it, each row is one patient."""
        settings = self.get_params() | {"settings": self.settings or {}}
        _check_indexes(X, y, groups)
        X, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        self.classes_ = _classes(y)
        self.positive_ = self.classes_[1]
        self.model_ = fit_model(_cohort(X, y == self.positive_, groups), Plan(**settings))
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`; NaN for a row that has none of the features used."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        model, sign = self.model_, 1 if self.positive_ == self.classes_[1] else -1
        # Not the logit of the probability, which is infinite for a sure call.
        log_odds = model.slope * model.decide(X) + model.offset
        return np.where(np.isnan(model.probability(X)), np.nan, sign * log_odds)

    def predict_proba(self, X: Any) -> Floats:
        return np.asarray(special.expit(np.outer(self.decision_function(X), [-1, 1])))

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        if count := np.isnan(scores).sum():
            raise AnalysisError(f"{count} rows have none of the features that the model uses; leave them out")
        return self.classes_[(scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags


class PatientFolds(BaseCrossValidator):  # type: ignore[misc]
    """A study's folds: stratified, repeated, and with each patient's rows on one side."""

    __metadata_request__split = {"groups": True}

    def __init__(
        self, folds: int = Plan.folds, repeats: int = Plan.repeats, *, seed: int = Plan.seed
    ) -> None:
        self.folds = folds
        self.repeats = repeats
        self.seed = seed

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Integers, Integers]]:
        if y is None or groups is None:
            raise AnalysisError("the folds need each row's outcome as y, and its patient as groups")
        _check_indexes(X, y, groups)
        y = np.asarray(y)
        cohort = _cohort(np.empty((len(y), 0)), y == _classes(y)[1], groups)
        for fold in outer_folds(cohort, Plan(folds=self.folds, repeats=self.repeats, seed=self.seed)):
            yield np.flatnonzero(fold.train), np.flatnonzero(fold.test)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """A class with few patients allows fewer folds, which only the data can show."""
        return self.folds * self.repeats if y is None else len([*self.split(X, y, groups)])


def _check_indexes(*parts: Any) -> None:
    """scikit-learn pairs rows by position, whatever their labels say."""
    indexes = [part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise AnalysisError("X, y and groups are indexed differently; take them from one table")


def _classes(y: Any) -> Any:
    check_classification_targets(y)
    if len(classes := np.unique(y)) == 1:
        raise AnalysisError("y has only one class; a model needs two")
    if len(classes) > 2:
        raise AnalysisError(f"Only binary classification is supported. y has {len(classes)} classes")
    return classes


def _cohort(values: Floats, positive: Any, groups: Any) -> Cohort:
    check_consistent_length(values, groups)
    patients = np.arange(len(values)) if groups is None else np.asarray(groups)
    return Cohort.of(pd.DataFrame(values), pd.Series(positive), pd.Series(patients))
