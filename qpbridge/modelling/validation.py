"""Cross-validation, the permutation test and the final fit, as cached tasks."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.models import Cohort, Plan
from qpbridge.pipeline.cache import Cache, Table
from qpbridge.pipeline.runner import Runner
from qpbridge.study.outcome import Outcome
from qpbridge.study.settings import ModelSettings

_PERMUTATIONS_A_TASK = 5


@dataclass(frozen=True)
class Validation:
    outcome: Outcome
    settings: ModelSettings
    metrics: dict[str, Any]
    predictions: pd.DataFrame  # indexed as the features are
    scores: pd.DataFrame  # of every row in every repeat
    chosen: (
        pd.DataFrame
    )  # `feature`, the `share` of folds that chose it, and whether it is in the `final` model
    features: list[str]  # the model's inputs, in order
    model: dict[str, Any]


@dataclass(frozen=True)
class _Fitted:
    scores: Table
    choices: Table
    model: dict[str, Any]


def validate(
    features: pd.DataFrame, rows: pd.DataFrame, outcome: Outcome, settings: ModelSettings, runner: Runner
) -> Validation:
    """`rows` gives each row its `patient` and `outcome`, and any columns to copy into the predictions."""
    cohort = Cohort.of(features, rows["outcome"] == outcome.positive, rows["patient"])
    plan = Plan(**settings.model_dump(include={"feature_count", "folds", "repeats", "split", "seed"}))
    [fitted] = runner.run_or_stop("Cross-validating", {0: partial(_fit, runner.cache, cohort, plan)}).values()
    numbers = range(settings.permutations)
    batches = {
        n: partial(_permute, cohort, plan, [*numbers[n : n + _PERMUTATIONS_A_TASK]])
        for n in numbers[::_PERMUTATIONS_A_TASK]
    }
    permuted = np.array([*itertools.chain(*runner.run_or_stop("Shuffling outcomes", batches).values())])

    scores, choices = fitted.scores.load(), fitted.choices.load()
    by_patient = rows.groupby("patient")["outcome"].first()
    metrics = {
        "outcome": outcome.name,
        "positive_class": outcome.positive,
        "patients": len(by_patient),
        "patients_by_class": by_patient.value_counts().sort_index().to_dict(),
        "rows": len(rows),
        "features": features.shape[1],
        "split": settings.split,
        **models.summarise(scores, permuted),
    }
    folds = choices.groupby(["repeat", "fold"]).ngroups
    final = models.Model.from_data(fitted.model).columns
    shares = np.bincount(choices["column"], minlength=features.shape[1]) / folds
    chosen = pd.DataFrame(
        {"feature": features.columns, "share": shares, "final": np.isin(range(len(shares)), final)}
    )
    chosen = chosen[chosen["final"] | (shares > 0)].sort_values("share", ascending=False, kind="stable")
    predictions = _predictions(rows.loc[features.index], scores, outcome)
    return Validation(
        outcome, settings, metrics, predictions, scores, chosen, list(features.columns), fitted.model
    )


def _fit(cache: Cache, cohort: Cohort, plan: Plan) -> _Fitted:
    scores, choices = models.cross_validate(cohort, plan)
    return _Fitted(cache.put(scores), cache.put(choices), models.fit_model(cohort, plan).to_data())


def _permute(cohort: Cohort, plan: Plan, numbers: list[int]) -> list[float]:
    return [float(auc) for auc in models.permuted_aucs(cohort, plan, numbers)]


def _predictions(rows: pd.DataFrame, scores: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Each probability is the mean over the repeats, all of them out of fold."""
    own = scores.groupby("row")["probability"].mean().set_axis(rows.index)
    of_patient = own.groupby(rows["patient"]).transform("mean")
    return rows.assign(
        probability=own,
        predicted=np.where(own >= 0.5, outcome.positive, outcome.negative),
        patient_probability=of_patient,
        patient_predicted=np.where(of_patient >= 0.5, outcome.positive, outcome.negative),
    )
