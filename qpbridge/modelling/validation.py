"""Cross-validation, the permutation test, the comparisons and the final fit, as cached tasks."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.arrays import Floats
from qpanalysis.models import Cohort, Plan
from qpbridge.modelling.dataset import Dataset, chosen_families, family_of, plan_of
from qpbridge.modelling.predictions import prediction_table
from qpbridge.modelling.saved import SavedModel
from qpbridge.pipeline.cache import Cache, Table
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.outcome import Outcome

MAIN = "this model"
_PERMUTATIONS_A_TASK = 5
_MANY_FITS = 50_000


@dataclass(frozen=True)
class Validation:
    settings: ModelSettings
    unit: str  # what an outcome belongs to
    metrics: dict[str, Any]
    predictions: pd.DataFrame  # indexed as the features are
    external: pd.DataFrame  # the same, for the external cohorts
    scores: pd.DataFrame  # of every row in every repeat
    chosen: pd.DataFrame  # `leading_features`, and whether each is in the `final` model
    comparison: pd.DataFrame  # a row a rival model; empty if there is none
    saved: SavedModel

    @property
    def outcome(self) -> Outcome:
        return self.saved.outcome


@dataclass(frozen=True)
class _Fitted:
    scores: Table
    choices: Table
    model: dict[str, Any]


def validate(
    data: Dataset,
    outcome: Outcome,
    settings: ModelSettings,
    runner: Runner,
    external: Mapping[str, Dataset] | None = None,
) -> Validation:
    data.check(outcome, settings)
    plan, levels = plan_of(settings), models.predictor_levels(data.predictors)
    everything = data.inputs(levels)
    wanted = chosen_families([*dict.fromkeys(map(family_of, everything))], settings)
    inputs = everything[[name for name in everything if family_of(name) in wanted]]
    cohort = data.cohort(inputs, outcome, settings)
    if (fits := models.count_fits(cohort, plan, settings.permutations)) > _MANY_FITS:
        logging.getLogger(__name__).info(
            f"This fits about {fits:,} classifiers. Fewer permutations cost less."
        )
    [fitted] = runner.run_or_stop("Cross-validating", {0: partial(_fit, runner.cache, cohort, plan)}).values()
    scores, choices = fitted.scores.load(), fitted.choices.load()
    model = models.Model.from_data(fitted.model)
    saved = SavedModel(outcome, list(inputs), list(data.predictors), levels, fitted.model).remembering(data)

    metrics = {
        "outcome": outcome.name,
        "positive_class": outcome.positive,
        **head_counts(data),
        "features": inputs.shape[1],
        "split": settings.split,
        **models.summarise(scores, _permuted_aucs(cohort, plan, settings.permutations, runner)),
        "shuffled_within": list(data.batches(settings)) if settings.shuffle_within_batches else [],
        "selection_stability": models.selection_stability(choices, inputs.shape[1]),
        "fitted": str(model.candidate),
        "batches": _batch_effects(cohort, plan, data.batches(settings), runner),
        "external": {name: score_saved(saved, other) for name, other in (external or {}).items()},
    }
    chosen = models.leading_features(cohort, choices, list(inputs), inputs.shape[1])
    chosen["final"] = chosen["feature"].isin(inputs.columns[model.columns])
    # Each probability is the mean over the repeats, all of them out of fold.
    probability = scores.groupby("row")["probability"].mean().reindex(range(len(inputs)))
    predictions = prediction_table(data.rows, probability.set_axis(inputs.index), outcome)
    tested = pd.concat([predictions[:0], *(saved.predict(other) for other in (external or {}).values())])
    comparison = pd.DataFrame()
    if settings.compare:
        comparison = _compare(data.cohort(everything, outcome, settings), plan, everything, scores, runner)
    return Validation(settings, data.unit, metrics, predictions, tested, scores, chosen, comparison, saved)


def score_saved(saved: SavedModel, data: Dataset) -> dict[str, Any]:
    """The metrics of a fitted model, on patients that it has never seen."""
    data = data.take(saved.predict(data)["probability"].notna())
    data.cohort(data.rows[[]], saved.outcome)  # enough patients?
    scores = models.validate_external(saved.model, data.cohort(saved.inputs(data), saved.outcome))
    return head_counts(data) | models.summarise(scores)


def head_counts(data: Dataset) -> dict[str, Any]:
    by_class = data.rows.groupby("outcome")["patient"].nunique().to_dict()
    counts = {
        "patients": data.rows["patient"].nunique(),
        "patients_by_class": by_class,
        "rows": len(data.rows),
    }
    if data.unit == "specimen":
        counts["specimens"] = data.rows.groupby(["patient", "specimen"]).ngroups
    return counts


def _permuted_aucs(cohort: Cohort, plan: Plan, count: int, runner: Runner) -> Floats:
    tasks = {
        first: partial(_permute, cohort, plan, [*range(count)[first : first + _PERMUTATIONS_A_TASK]])
        for first in range(0, count, _PERMUTATIONS_A_TASK)
    }
    return np.array([*itertools.chain(*runner.run_or_stop("Shuffling outcomes", tasks).values())])


def _batch_effects(cohort: Cohort, plan: Plan, batches: pd.DataFrame, runner: Runner) -> dict[str, Any]:
    tasks = {
        name: partial(_batch_effect, cohort, plan, labels.to_numpy(object, na_value=None).tolist())
        for name, labels in batches.items()
    }
    return runner.run_or_stop("Holding out batches", tasks)


def _compare(
    cohort: Cohort, plan: Plan, inputs: pd.DataFrame, scores: pd.DataFrame, runner: Runner
) -> pd.DataFrame:
    rivals = models.rivals([family_of(name) for name in inputs], plan)
    tasks = {name: partial(_rival_scores, runner.cache, cohort, rival) for name, rival in rivals.items()}
    found = runner.run("Comparing families", tasks if len(tasks) > 1 else {})
    # A family in which nothing varies gives no model.
    scored = {name: table.load() for name, table in found.items() if not isinstance(table, Failure)}
    return models.compare_models({MAIN: scores} | scored) if scored else pd.DataFrame()


def _fit(cache: Cache, cohort: Cohort, plan: Plan) -> _Fitted:
    scores, choices = models.cross_validate(cohort, plan)
    return _Fitted(cache.put(scores), cache.put(choices), models.fit_model(cohort, plan).to_data())


def _permute(cohort: Cohort, plan: Plan, numbers: list[int]) -> list[float]:
    return [float(auc) for auc in models.permuted_aucs(cohort, plan, numbers)]


def _batch_effect(cohort: Cohort, plan: Plan, labels: list[str | None]) -> dict[str, Any]:
    return models.batch_effect(cohort, plan, pd.Series(labels, dtype="str"))


def _rival_scores(cache: Cache, cohort: Cohort, rival: models.Rival) -> Table:
    return cache.put(rival.scores(cohort))
