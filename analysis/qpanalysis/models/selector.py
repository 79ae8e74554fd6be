"""mRMR as a step of a scikit-learn pipeline."""

import warnings
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qpanalysis.arrays import Flags, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.mrmr import Rule, select_mrmr
from qpanalysis.models.reduction import standardise


class MrmrSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep `count` features that tell the classes apart and repeat each other little.

    `rule` is one of `select_mrmr`'s. After `fit`, `order_` holds the columns in order of choice. Fill gaps
    in an earlier step.
    """

    order_: Integers

    def __init__(self, count: int = 10, rule: Rule = "mrmr") -> None:
        self.count = count
        self.rule = rule

    def fit(self, X: Any, y: Any) -> Self:
        if self.rule not in get_args(Rule) or not isinstance(self.count, Integral) or self.count < 1:
            raise AnalysisError(f"count must be 1 or more, and rule one of {', '.join(get_args(Rule))}")
        # Joining here would not be enough: the pipeline's later steps would still pair rows by position.
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and not X.index.equals(y.index):
            raise AnalysisError("X and y are indexed differently; pass y.loc[X.index]")
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        names, classes = np.unique(y, return_inverse=True)
        if len(names) < 2:
            raise AnalysisError("y has only one class; selection needs two or more")
        self.order_ = select_mrmr(standardise(X)[0], classes, self.count, self.rule)
        if len(self.order_) < min(self.count, X.shape[1]):
            warnings.warn(
                f"only {len(self.order_)} of the {self.count} features asked for were chosen: the others "
                "are constant, or have the same mean in every class",
                stacklevel=2,
            )
        return self

    def _get_support_mask(self) -> Flags:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
