"""Outcome models, and their validation by patient."""

import importlib
from typing import TYPE_CHECKING

from qpanalysis.models.batches import batch_effect
from qpanalysis.models.classifiers import CLASSIFIERS
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.combination import CLINICAL, Combination, combined_scores, fit_combination, odds_ratios
from qpanalysis.models.exploration import explore
from qpanalysis.models.families import (
    STRATEGIES,
    Rival,
    auc_difference,
    compare_models,
    pooled_delong,
    rivals,
)
from qpanalysis.models.model import Model
from qpanalysis.models.mrmr import select_mrmr
from qpanalysis.models.nesting import Nesting, nested_splits
from qpanalysis.models.plan import Plan, Scheme, Split
from qpanalysis.models.predictors import check_predictors, encode_predictors, predictor_levels
from qpanalysis.models.reduction import Selector
from qpanalysis.models.scores import (
    auc,
    auc_interval,
    by_unit,
    calibration_curve,
    mean_roc,
    overall_auc,
    overall_interval,
    summarise,
)
from qpanalysis.models.simulation import simulate_cohort
from qpanalysis.models.splits import outer_folds
from qpanalysis.models.stability import leading_features, patient_means, selection_stability
from qpanalysis.models.training import fit_model
from qpanalysis.models.validation import (
    count_fits,
    cross_validate,
    feature_curve,
    held_out_decisions,
    permuted_aucs,
    validate_external,
)

if TYPE_CHECKING:
    from qpanalysis.models.estimator import OutcomeClassifier, PatientFolds
    from qpanalysis.models.selector import MrmrSelector
else:

    def __getattr__(name):
        """These load on first use, since importing scikit-learn takes a second."""
        modules = {"MrmrSelector": "selector", "OutcomeClassifier": "estimator", "PatientFolds": "estimator"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{modules[name]}"), name)


__all__ = [
    "CLASSIFIERS",
    "CLINICAL",
    "STRATEGIES",
    "Cohort",
    "Combination",
    "Model",
    "MrmrSelector",
    "Nesting",
    "OutcomeClassifier",
    "PatientFolds",
    "Plan",
    "Rival",
    "Scheme",
    "Selector",
    "Split",
    "auc",
    "auc_difference",
    "auc_interval",
    "batch_effect",
    "by_unit",
    "calibration_curve",
    "check_predictors",
    "combined_scores",
    "compare_models",
    "count_fits",
    "cross_validate",
    "encode_predictors",
    "explore",
    "feature_curve",
    "fit_combination",
    "fit_model",
    "held_out_decisions",
    "leading_features",
    "mean_roc",
    "nested_splits",
    "odds_ratios",
    "outer_folds",
    "overall_auc",
    "overall_interval",
    "patient_means",
    "permuted_aucs",
    "pooled_delong",
    "predictor_levels",
    "rivals",
    "select_mrmr",
    "selection_stability",
    "simulate_cohort",
    "summarise",
    "validate_external",
]
