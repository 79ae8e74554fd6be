"""The default classifier: fill gaps, standardise, select by mRMR, and fit an untuned RBF SVM."""

from dataclasses import dataclass

import numpy as np
import sklearn
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.mrmr import select_mrmr


@dataclass(frozen=True)
class Svm:
    """Plain numbers, so that a saved model needs neither pickle nor a particular scikit-learn."""

    columns: Integers  # the features chosen, in order of choice
    mean: Floats
    scale: Floats
    support_vectors: Floats
    weights: Floats
    intercept: float

    def decide(self, values: Floats) -> Floats:
        """Decision values: higher means more like the positive class."""
        standardised = np.nan_to_num((values[:, self.columns] - self.mean) / self.scale, posinf=0, neginf=0)
        return np.asarray(_kernel(standardised, self.support_vectors) @ self.weights + self.intercept)


def fit_svm(values: Floats, positive: Flags, feature_count: int) -> Svm:
    """C is 1, gamma is 1 / features, and the classes weigh the same. A gap takes its feature's mean.

    A feature that is undefined in over half of the rows is not a candidate.
    """
    known = ~np.isnan(values)
    counts = known.sum(axis=0)
    mean = np.where(known, values, 0).sum(axis=0) / np.maximum(counts, 1)
    centred = np.where(known, values - mean, 0)
    scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    usable = (2 * counts >= len(values)) & (scale > 1e-10 * np.abs(mean))
    if not usable.any():
        raise AnalysisError("no feature both varies and is defined in half of the training rows")
    standardised = centred / np.where(usable, scale, np.inf)
    columns = select_mrmr(standardised, positive, feature_count)
    chosen = standardised[:, columns]
    share = positive.mean()
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        fitted = SVC(kernel="precomputed").fit(
            _kernel(chosen, chosen), positive, sample_weight=0.5 / np.where(positive, share, 1 - share)
        )
    support = chosen[fitted.support_]
    return Svm(
        columns, mean[columns], scale[columns], support, fitted.dual_coef_[0], float(fitted.intercept_[0])
    )


def _kernel(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.exp(-cdist(first, second, "sqeuclidean") / first.shape[1]))
