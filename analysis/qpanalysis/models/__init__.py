"""Outcome models, and their validation by patient."""

from qpanalysis.models.cohort import Cohort
from qpanalysis.models.mrmr import select_mrmr
from qpanalysis.models.scores import auc, auc_interval, mean_roc, summarise
from qpanalysis.models.svm import Svm, fit_svm
from qpanalysis.models.validation import Model, Plan, Split, cross_validate, fit_model, permuted_aucs

__all__ = [
    "Cohort",
    "Model",
    "Plan",
    "Split",
    "Svm",
    "auc",
    "auc_interval",
    "cross_validate",
    "fit_model",
    "fit_svm",
    "mean_roc",
    "permuted_aucs",
    "select_mrmr",
    "summarise",
]
