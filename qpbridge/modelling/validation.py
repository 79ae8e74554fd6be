"""Cross-validation, the permutation test, the comparisons and the final fit, as cached tasks."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.models import Cohort, Plan
from qpanalysis.models.ranking import RANKERS
from qpbridge.modelling.combined import describe_combination
from qpbridge.modelling.dataset import Dataset, chosen_columns, plan_of
from qpbridge.modelling.external import score_saved
from qpbridge.modelling.predictions import prediction_table
from qpbridge.modelling.rivals import MAIN, fold_tasks, joined
from qpbridge.modelling.saved import SavedModel
from qpbridge.pipeline.cache import Cache, Known, Table
from qpbridge.pipeline.runner import Runner
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.outcome import Outcome

HELD_OUT = "held out"
_PERMUTATIONS_A_TASK = 5
_FEW_FITS, _MANY_FITS = 1000, 50_000


@dataclass(frozen=True)
class Validation:
    settings: ModelSettings
    unit: str  # what an outcome belongs to
    metrics: dict[str, Any]
    predictions: pd.DataFrame  # indexed as the features are
    external: pd.DataFrame  # the same, for the external cohorts
    rivals: dict[str, dict[str, pd.DataFrame]]  # every model's scores, by cohort and then by model
    chosen: pd.DataFrame  # `leading_features`, and whether each is in the `final` model
    comparisons: dict[str, pd.DataFrame]  # a row a model, for each cohort that has several
    saved: SavedModel
    tables: dict[str, pd.DataFrame]  # any others, by the name of their file
    unmeasured: list[Any]  # the rows that have none of the model's features
    is_nested: bool = False  # networks learned its features, anew in each fold

    @property
    def scores(self) -> pd.DataFrame:
        """Of every row in every repeat."""
        return self.rivals[HELD_OUT][MAIN]

    @property
    def comparison(self) -> pd.DataFrame:
        return self.comparisons.get(HELD_OUT, pd.DataFrame())

    @property
    def outcome(self) -> Outcome:
        return self.saved.outcome


@dataclass(frozen=True)
class _Fitted:
    model: dict[str, Any]
    combination: dict[str, Any]


def validate(
    data: Dataset,
    outcome: Outcome,
    settings: ModelSettings,
    runner: Runner,
    external: Mapping[str, Dataset] | None = None,
) -> Validation:
    measured = _measured(data, outcome, settings)
    if not data.by_fold:  # or else the folds must stay the networks', and only the scores can go
        data = data.take(measured)
    plan, levels, external = plan_of(settings), models.predictor_levels(data.predictors), external or {}
    everything = data.inputs(levels)
    inputs = everything.iloc[:, chosen_columns(list(everything), settings)]
    cohort = data.cohort(inputs, outcome, settings)
    if (fits := models.count_fits(cohort, plan, settings.permutations)) > _MANY_FITS:
        logging.getLogger(__name__).info(
            f"This fits about {fits:,} classifiers. Fewer permutations cost less."
        )
    combines = settings.combine and len(data.predictors.columns)
    combined = Known(data.predictors, data.predictors.to_csv(index=False)) if combines else None
    tasks: dict[int, partial[Any]] = {-1: partial(_fit, cohort, plan, combined)}
    tasks |= fold_tasks(
        runner.cache, data.cohort(everything, outcome, settings), list(everything), combined, settings
    )
    quick = (
        not (settings.compare or plan.selector in RANKERS) and models.count_fits(cohort, plan, 0) < _FEW_FITS
    )
    fitted, *folds = runner.run_or_stop("Cross-validating", tasks, here=quick).values()
    places = np.flatnonzero(measured[inputs.index])
    scored = {
        name: own[own["row"].isin(places)].reset_index(drop=True)
        for name, own in joined([part.scores for part in folds]).items()
    }
    scores, choices = scored[MAIN], pd.concat([part.choices.load() for part in folds], ignore_index=True)
    saved = SavedModel(outcome, list(inputs), list(data.predictors), levels, fitted.model).remembering(data)
    saved = replace(saved, combination=fitted.combination)
    tested = {name: score_saved(saved, other) for name, other in external.items()}

    metrics = {
        "outcome": outcome.name,
        "positive_class": outcome.positive,
        **data.head_counts(),
        "unmeasured_rows": int((~measured).sum()),
        "features": inputs.shape[1],
        "split": settings.split,
        **models.summarise(scores, _permuted_aucs(cohort, plan, settings.permutations, runner)),
        "shuffled_within": list(data.batches(settings)) if settings.shuffle_within_batches else [],
        "selection_stability": models.selection_stability(choices, inputs.shape[1]),
        "fitted": str(saved.model.candidate),
        "batches": _batch_effects(cohort, plan, data.batches(settings), runner),
        "external": {name: found for name, (found, _) in tested.items()},
    }
    chosen = models.leading_features(cohort, choices, list(inputs), inputs.shape[1])
    chosen["final"] = chosen["feature"].isin(saved.used)
    # Each probability is the mean over the repeats, all of them out of fold.
    held_out = pd.DataFrame({name: own.groupby("row")["probability"].mean() for name, own in scored.items()})
    held_out = held_out.reindex(range(len(inputs))).set_axis(inputs.index)
    predictions = prediction_table(data.rows, held_out[MAIN], outcome)
    tables = {"feature_curve": _curve_table(joined([part.curves for part in folds if part.curves]))}
    if combined:
        predictions = predictions.join(held_out[list(saved.combination["models"])].add_suffix("_probability"))
        tables |= describe_combination(data, cohort, scores, saved, external, settings)
    if settings.explore:
        [explored] = runner.run_or_stop(
            "Clustering rows", {0: partial(_explore, runner.cache, cohort)}
        ).values()
        tables |= {name: table.load() for name, table in explored.items()}
    predicted = pd.concat([predictions[:0], *(saved.predict(other) for other in external.values())])
    rivals = {HELD_OUT: scored} | {name: own for name, (_, own) in tested.items()}
    comparisons = {
        name: _compared(own, delong=bool(combined)) for name, own in rivals.items() if len(own) > 1
    }
    return Validation(
        settings,
        data.unit,
        metrics,
        predictions,
        predicted,
        rivals,
        chosen,
        comparisons,
        saved,
        tables,
        [*measured.index[~measured], *predicted.index[predicted["probability"].isna()]],
        bool(data.by_fold),
    )


def _measured(data: Dataset, outcome: Outcome, settings: ModelSettings) -> pd.Series:
    """The rows with any of the model's features. Filling in the others would let it learn who has none."""
    inputs = data.inputs(models.predictor_levels(data.predictors))
    measured = np.isfinite(inputs.iloc[:, chosen_columns(list(inputs), settings)]).any(axis=1)
    try:
        data.take(measured).check(outcome, settings)
    except AnalysisError as error:
        if measured.all():
            raise
        raise AnalysisError(f"without the {(~measured).sum()} rows that have no features, {error}") from error
    return measured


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


def _compared(scores: Mapping[str, pd.DataFrame], *, delong: bool) -> pd.DataFrame:
    comparison = models.compare_models(scores)
    if delong:
        comparison["delong_p"] = [
            models.pooled_delong(one, scores[models.CLINICAL]) for one in scores.values()
        ]
    return comparison


def _curve_table(curves: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    rows = []
    for name, scores in curves.items():
        for count, own in scores.groupby("count"):
            units = models.by_unit(own)
            rows.append(
                (name, count, ((units["decision"] > 0) == units["positive"]).mean(), models.overall_auc(own))
            )
    return pd.DataFrame(rows, columns=["classifier", "count", "accuracy", "auc"])


def _fit(cohort: Cohort, plan: Plan, predictors: Known[pd.DataFrame] | None) -> _Fitted:
    combination = asdict(models.fit_combination(cohort, plan, predictors.value)) if predictors else {}
    return _Fitted(models.fit_model(cohort, plan).to_data(), combination)


def _explore(cache: Cache, cohort: Cohort) -> dict[str, Table]:
    return dict(zip(("components", "k_means"), map(cache.put, models.explore(cohort)), strict=True))


def _permute(cohort: Cohort, plan: Plan, numbers: list[int]) -> list[float]:
    return [float(auc) for auc in models.permuted_aucs(cohort, plan, numbers)]


def _batch_effect(cohort: Cohort, plan: Plan, labels: list[str | None]) -> dict[str, Any]:
    return models.batch_effect(cohort, plan, pd.Series(labels, dtype="str"))
