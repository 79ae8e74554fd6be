"""Outcome models, and their validation by patient."""

from typing import TYPE_CHECKING

from qpanalysis.models.batches import batch_effect
from qpanalysis.models.classifiers import CLASSIFIERS
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.families import CLINICAL, STRATEGIES, Rival, auc_difference, compare_models, rivals
from qpanalysis.models.model import Model
from qpanalysis.models.mrmr import select_mrmr
from qpanalysis.models.plan import Plan, Scheme, Split
from qpanalysis.models.predictors import check_predictors, encode_predictors, predictor_levels
from qpanalysis.models.reduction import Selector
from qpanalysis.models.scores import (
    auc,
    auc_interval,
    calibration_curve,
    mean_roc,
    overall_auc,
    overall_interval,
    summarise,
)
from qpanalysis.models.simulation import simulate_cohort
from qpanalysis.models.stability import leading_features, patient_means, selection_stability
from qpanalysis.models.training import fit_model
from qpanalysis.models.validation import (
    count_fits,
    cross_validate,
    held_out_decisions,
    permuted_aucs,
    validate_external,
)

if TYPE_CHECKING:
    from qpanalysis.models.selector import MrmrSelector
else:

    def __getattr__(name):
        """The selector loads on first use, since importing scikit-learn takes a second."""
        if name != "MrmrSelector":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from qpanalysis.models.selector import MrmrSelector

        return MrmrSelector


__all__ = [
    "CLASSIFIERS",
    "CLINICAL",
    "STRATEGIES",
    "Cohort",
    "Model",
    "MrmrSelector",
    "Plan",
    "Rival",
    "Scheme",
    "Selector",
    "Split",
    "auc",
    "auc_difference",
    "auc_interval",
    "batch_effect",
    "calibration_curve",
    "check_predictors",
    "compare_models",
    "count_fits",
    "cross_validate",
    "encode_predictors",
    "fit_model",
    "held_out_decisions",
    "leading_features",
    "mean_roc",
    "overall_auc",
    "overall_interval",
    "patient_means",
    "permuted_aucs",
    "predictor_levels",
    "rivals",
    "select_mrmr",
    "selection_stability",
    "simulate_cohort",
    "summarise",
    "validate_external",
]
