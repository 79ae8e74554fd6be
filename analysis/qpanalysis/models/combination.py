"""Harmon's clinical model, by backward AIC, and the same with the image's score added."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
from scipy import special

from qpanalysis.arrays import Floats
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.plan import Plan
from qpanalysis.models.splits import development_rows, outer_folds
from qpanalysis.models.training import out_of_fold_decisions
from qpanalysis.statistics.design import is_numeric
from qpanalysis.statistics.logistic import Logistic, backward_aic, logistic_regression

CLINICAL, COMBINED, SCORE = "clinical", "combined", "image score, per SD"
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Combination:
    models: dict[str, Logistic]  # CLINICAL and COMBINED
    usual: dict[str, Any]  # what stands in for a missing number, or for a level that training lacked
    spread: float  # of the image score

    @classmethod
    def fit(cls, cohort: Cohort, plan: Plan, predictors: pd.DataFrame) -> Self:
        """The image score of these patients is itself out of fold.

        Terms may repeat each other, as when two predictors are unknown for the same few patients.
        """
        decisions = out_of_fold_decisions(cohort, plan)
        patients, positive = one_row_each(cohort, predictors, decisions)
        usual = {
            name: column.median() if is_numeric(column) else column.mode()[0]
            for name, column in patients.items()
        }
        spread = float(patients[SCORE].std()) or 1.0
        patients = patients.fillna(usual).assign(**{SCORE: patients[SCORE] / spread})
        varying = patients.loc[:, patients.nunique() > 1]
        clinical = backward_aic(varying.drop(columns=SCORE, errors="ignore"), positive, allow_dependent=True)
        combined = logistic_regression(
            varying.filter([*clinical.levels, SCORE]), positive, allow_dependent=True
        )
        models = {CLINICAL: replace(clinical, odds_ratios={}), COMBINED: replace(combined, odds_ratios={})}
        return cls(models, {name: usual[name] for name in combined.levels}, spread)

    def logits(self, predictors: pd.DataFrame, decisions: Floats) -> dict[str, Floats]:
        table = _with_unknown(predictors).assign(**{SCORE: decisions / self.spread})
        for name, levels in self.models[COMBINED].levels.items():
            usable = table[name].notna() if levels is None else table[name].isin(levels)
            table[name] = table[name].where(usable, self.usual[name])
        return {name: model.logit(table).to_numpy() for name, model in self.models.items()}


def fit_combination(cohort: Cohort, plan: Plan, predictors: pd.DataFrame) -> Combination:
    """On all the patients but those assigned to `test`."""
    rows = development_rows(cohort, plan)
    return Combination.fit(cohort.rows(rows), plan, predictors[rows])


def combined_scores(
    cohort: Cohort, plan: Plan, predictors: pd.DataFrame, scores: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Both models' scores, in the folds for which `cross_validate` gave the image's `scores`."""
    parts = []
    for number, fold in enumerate(outer_folds(cohort, plan)):
        decisions = scores["decision"][(scores["repeat"] == fold.repeat) & (scores["fold"] == fold.number)]
        if len(decisions):
            fitted = Combination.fit(cohort.in_fold(number).rows(fold.train), plan, predictors[fold.train])
            logits = fitted.logits(predictors[fold.test], decisions.to_numpy())
            parts.append(pd.DataFrame(logits, decisions.index))
    return {name: with_logits(scores, logits) for name, logits in pd.concat(parts).items()}


def with_logits(scores: pd.DataFrame, logits: Floats) -> pd.DataFrame:
    """The same rows, as a logistic model scores them."""
    return scores.assign(decision=logits, probability=special.expit(logits))


def odds_ratios(cohort: Cohort, predictors: pd.DataFrame, decisions: Floats, kept: list[str]) -> pd.DataFrame:
    """Of each variable alone, then of those `kept` with and without the held-out image score."""
    patients, positive = one_row_each(cohort, predictors, decisions)
    patients[SCORE] /= patients[SCORE].std()
    varying = patients.loc[:, patients.nunique() > 1]
    sets = [*(("univariable", [name]) for name in varying), (CLINICAL, kept), (COMBINED, [*kept, SCORE])]
    fits = (
        (title, logistic_regression(varying.filter(names), positive, allow_dependent=True))
        for title, names in sets
    )
    rows = [
        (title, term, fitted.patients, ratio.value, *ratio.ci, ratio.p)
        for title, fitted in fits
        for term, ratio in fitted.odds_ratios.items()
    ]
    return pd.DataFrame(rows, columns=["model", "term", "patients", "odds_ratio", "low", "high", "p"])


def one_row_each(
    cohort: Cohort, predictors: pd.DataFrame, decisions: Floats
) -> tuple[pd.DataFrame, pd.Series]:
    """For each patient or specimen that has a decision: the predictors and mean decision, and the outcome."""
    table = _with_unknown(predictors).groupby(cohort.owner).first()
    table[SCORE] = pd.Series(decisions).groupby(cohort.owner).mean()
    table = table[table[SCORE].notna()]
    return table, pd.Series(cohort.positive).groupby(cohort.owner).first()[table.index]


def _with_unknown(predictors: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name, column in predictors.items() if not is_numeric(column)]
    return predictors.assign(**{name: predictors[name].astype("str").fillna(_UNKNOWN) for name in texts})
