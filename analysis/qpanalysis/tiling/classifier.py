"""A classifier of tiles, such as Xu's tumour detector. It has more examples than an outcome model does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy import special

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.models import auc
from qpanalysis.models.deciders import Decider, Linear, Svm, from_plain, plain
from qpanalysis.models.reduction import Reduction, fit_reduction

Kernel = Literal["rbf", "cubic", "linear"]
FORMAT_VERSION = 1
_ROWS_AT_ONCE = 1024
_SVM_SLOPE = 2.0  # puts the margin at a probability of 0.88


@dataclass(frozen=True)
class TileClassifier:
    reduction: Reduction
    decider: Decider

    def decide(self, values: Floats) -> Floats:
        parts = (values[n : n + _ROWS_AT_ONCE] for n in range(0, len(values), _ROWS_AT_ONCE))
        return np.concatenate([[], *(self.decider(self.reduction(part)) for part in parts)])

    def probability(self, values: Floats) -> Floats:
        """0.5 at the boundary. An SVM's only rank the tiles, and are not calibrated."""
        return np.asarray(
            special.expit(self.decide(values) * (_SVM_SLOPE if isinstance(self.decider, Svm) else 1))
        )

    def to_data(self) -> dict[str, Any]:
        kind = "svm" if isinstance(self.decider, Svm) else "linear"
        return {"version": FORMAT_VERSION, "reduction": plain(self.reduction), kind: plain(self.decider)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        try:
            if data["version"] != FORMAT_VERSION:
                raise AnalysisError("the tile classifier is in a later format; upgrade qpbridge")
            decider = (
                Svm(**from_plain(data["svm"])) if "svm" in data else Linear(**from_plain(data["linear"]))
            )
            return cls(Reduction(**from_plain(data["reduction"])), decider)
        except (AttributeError, LookupError, TypeError) as error:
            raise AnalysisError("the tile classifier is damaged; restore it, or fit it again") from error


def fit_tile_classifier(values: Floats, positive: Flags, kernel: Kernel = "rbf") -> TileClassifier:
    """An SVM on standardised values, or for `linear` a logistic regression. The classes weigh the same."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVC

    if len(np.unique(positive)) < 2:
        raise AnalysisError("a tile classifier needs examples of both classes; annotate more patients")
    reduction = fit_reduction(values, positive, "none", values.shape[1])
    inputs, gamma = reduction(values), 1 / len(reduction.columns)
    if kernel == "linear":
        weights = np.full(len(inputs), 0.1)  # against the penalty
        fitted = LogisticRegression(class_weight="balanced", max_iter=1000).fit(inputs, positive, weights)
        return TileClassifier(reduction, Linear(fitted.coef_[0], fitted.intercept_[0]))
    offset = float(kernel == "cubic")
    machine = SVC(kernel="poly" if offset else "rbf", gamma=gamma, coef0=offset, class_weight="balanced")
    machine.fit(inputs, positive)
    vectors = machine.support_vectors_, machine.dual_coef_[0], machine.intercept_[0]
    return TileClassifier(reduction, Svm("polynomial" if offset else "rbf", gamma, 3, *vectors, offset))


def patient_folds(patients: Sequence[str], folds: int = 5, seed: int = 0) -> dict[str, int]:
    distinct = np.random.default_rng(seed).permutation(sorted(set(patients))).tolist()
    return {patient: place % folds for place, patient in enumerate(distinct)}


def tile_scores(decisions: Floats, positive: Flags) -> dict[str, float]:
    right = (decisions >= 0) == positive
    return {
        "accuracy": float(right.mean()),
        "sensitivity": float(right[positive].mean()),
        "specificity": float(right[~positive].mean()),
        "auc": auc(decisions, positive, np.arange(len(positive))),
    }
