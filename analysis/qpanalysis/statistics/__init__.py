"""Survival analysis, regression and classical tests, by patient."""

from qpanalysis.statistics.characteristics import table_one
from qpanalysis.statistics.comparisons import (
    association,
    benjamini_hochberg,
    chi_squared,
    fisher,
    kendall,
    kruskal,
    levene,
    pearson,
    rank_sum,
    signed_rank,
    welch,
)
from qpanalysis.statistics.cox import Cox, cox_regression
from qpanalysis.statistics.curves import kaplan_meier, log_rank, median_survival, numbers_at_risk
from qpanalysis.statistics.design import variance_inflation
from qpanalysis.statistics.discrimination import concordance, time_dependent_auc
from qpanalysis.statistics.estimates import Estimate, Verdict
from qpanalysis.statistics.events import decode_events, merge_times
from qpanalysis.statistics.logistic import Logistic, backward_aic, logistic_regression
from qpanalysis.statistics.roc import compare_aucs, delong
from qpanalysis.statistics.screen import screen
from qpanalysis.statistics.survival import Survival, analyse_survival

__all__ = [
    "Cox",
    "Estimate",
    "Logistic",
    "Survival",
    "Verdict",
    "analyse_survival",
    "association",
    "backward_aic",
    "benjamini_hochberg",
    "chi_squared",
    "compare_aucs",
    "concordance",
    "cox_regression",
    "decode_events",
    "delong",
    "fisher",
    "kaplan_meier",
    "kendall",
    "kruskal",
    "levene",
    "log_rank",
    "logistic_regression",
    "median_survival",
    "merge_times",
    "numbers_at_risk",
    "pearson",
    "rank_sum",
    "screen",
    "signed_rank",
    "table_one",
    "time_dependent_auc",
    "variance_inflation",
    "welch",
]
