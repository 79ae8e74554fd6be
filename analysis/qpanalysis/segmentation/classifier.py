"""A cell classifier: multinomial logistic regression, which a few labelled cells suffice for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError

FORMAT = 1
_FEWEST_CELLS = 3  # of each class
_FURTHEST_SD = 4.0  # so that one odd measurement cannot outvote the rest
_EFFECTIVE_CELLS = 30.0  # the labels weigh as much as so many independent cells against the penalty
_FOLDS = 5


@dataclass(frozen=True)
class CellClassifier:
    classes: tuple[str, ...]
    features: tuple[str, ...]
    means: Floats
    scales: Floats
    weights: Floats  # classes × features
    intercepts: Floats

    def predict(self, features: pd.DataFrame) -> NDArray[np.object_]:
        """Each cell's class, given the table of `cell_features`. A cell that lacks a value has none."""
        if missing := [name for name in self.features if name not in features]:
            raise AnalysisError(
                f"the classifier needs '{missing[0]}'; use one that was trained on this stain"
            )
        values = features[list(self.features)].to_numpy(float)
        scores = _standardise(values, self.means, self.scales) @ self.weights.T + self.intercepts
        classes = np.array(self.classes, object)[scores.argmax(axis=1)]
        classes[~np.isfinite(values).all(axis=1)] = None
        return np.asarray(classes)

    def to_dict(self) -> dict[str, Any]:
        """Plain names and numbers, for JSON."""
        return {"format": FORMAT} | {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "CellClassifier":
        try:
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
            classes, features = tuple(stored["classes"]), tuple(stored["features"])
            count, width = len(classes), len(features)
            shapes = {"means": [width], "scales": [width], "weights": [count, width], "intercepts": [count]}
            numbers = {
                name: np.asarray_chkfinite(stored[name], float).reshape(shapes[name]) for name in shapes
            }
        except (KeyError, TypeError, ValueError) as error:
            raise AnalysisError(
                f"this is not a cell classifier that can be read ({error}); train it again"
            ) from error
        return cls(classes, features, **numbers)


@dataclass(frozen=True)
class HeldOutAccuracy:
    """On labelled cells of patients whom the classifier was not trained on."""

    patients: int
    confusion: pd.DataFrame  # cells; a row for each labelled class and a column for each predicted one
    accuracy: float
    balanced_accuracy: float  # the mean of the classes' recalls


def train_cell_classifier(features: pd.DataFrame, labels: ArrayLike) -> CellClassifier:
    """Learn from the rows that have a label. Every class counts alike, however few its cells."""
    from sklearn.linear_model import LogisticRegression

    rows = _usable(features, labels)
    values, names = features.to_numpy(float)[rows], np.asarray(labels, object)[rows].astype(str)
    classes, counts = np.unique(names, return_counts=True)
    if len(classes) < 2 or counts.min() < _FEWEST_CELLS:
        found = dict(zip(classes.tolist(), counts.tolist(), strict=True))
        raise AnalysisError(
            f"label at least {_FEWEST_CELLS} cells in each of two or more classes; found {found}"
        )
    means, spread = values.mean(axis=0), values.std(axis=0)
    scales = np.where(spread > 1e-9, spread, 1)
    # Cells of one patient are much alike, so more of them do not weaken the penalty.
    fit = LogisticRegression(class_weight="balanced", max_iter=1000)
    fit.fit(_standardise(values, means, scales), names, np.full(len(names), _EFFECTIVE_CELLS / len(names)))
    weights, intercepts = fit.coef_, fit.intercept_
    if len(classes) == 2:
        weights, intercepts = np.vstack([0 * weights, weights]), np.r_[0, intercepts]
    return CellClassifier(tuple(classes.tolist()), tuple(features), means, scales, weights, intercepts)


def held_out_accuracy(features: pd.DataFrame, labels: ArrayLike, patients: ArrayLike) -> HeldOutAccuracy:
    """Cross-validate by patient, in up to five folds."""
    from sklearn.model_selection import GroupKFold

    rows = _usable(features, labels)
    features, names = features.iloc[rows], np.asarray(labels, object)[rows].astype(str)
    groups = np.asarray(patients)[rows]
    count = len(set(groups))
    if count < 2:
        raise AnalysisError("accuracy on held-out patients needs labelled cells from at least two patients")
    predicted = np.empty(len(names), object)
    for train, test in GroupKFold(min(_FOLDS, count)).split(features, groups=groups):
        try:
            classifier = train_cell_classifier(features.iloc[train], names[train])
        except AnalysisError as error:
            raise AnalysisError(
                f"too few labelled cells remain once a patient is held out: {error}"
            ) from error
        predicted[test] = classifier.predict(features.iloc[test])
    confusion = pd.crosstab(names, predicted, rownames=["labelled"], colnames=["predicted"])
    confusion = confusion.reindex(columns=confusion.index.rename("predicted"), fill_value=0)
    right = np.diag(confusion)
    return HeldOutAccuracy(
        count, confusion, float(right.sum() / len(names)), float(np.mean(right / confusion.sum(axis=1)))
    )


def _usable(features: pd.DataFrame, labels: ArrayLike) -> NDArray[np.intp]:
    return np.flatnonzero(
        pd.notna(np.asarray(labels, object)) & np.isfinite(features.to_numpy(float)).all(axis=1)
    )


def _standardise(values: Floats, means: Floats, scales: Floats) -> Floats:
    return np.asarray(np.clip((values - means) / scales, -_FURTHEST_SD, _FURTHEST_SD))
