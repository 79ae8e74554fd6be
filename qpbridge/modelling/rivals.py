"""The other models that run on the main model's splits, a few folds to a task."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.errors import AnalysisError
from qpanalysis.models import Cohort, Rival
from qpanalysis.models.reduction import KEEPING_ALL
from qpbridge.errors import InputError
from qpbridge.modelling.dataset import chosen_columns, family_of, plan_of
from qpbridge.pipeline.cache import Cache, Known, Table
from qpbridge.study.model_settings import ModelSettings, Variant

MAIN = "this model"
SHUFFLED = "in shuffled order"
_MOST_TASKS = 10


@dataclass(frozen=True)
class Folds:
    """What some of the folds gave. A model that could not be fitted in one of them is absent."""

    choices: Table  # the main model's
    scores: dict[str, Table]
    curves: dict[str, Table]


def fold_tasks(
    cache: Cache,
    cohort: Cohort,
    columns: Sequence[str],
    predictors: Known[pd.DataFrame] | None,
    settings: ModelSettings,
) -> dict[int, partial[Folds]]:
    """All the models of a fold share a task, since they often share a ranking of the features.

    With `predictors`, they include the clinical and combined models.
    """
    main = Rival(np.array(chosen_columns(columns, settings)), plan_of(settings))
    rivals, folds = _rivals(columns, main, settings), models.outer_folds(cohort, main.plan)
    tasks = {}
    for part in np.array_split(range(len(folds)), min(len(folds), _MOST_TASKS)):
        first_repeat = [int(number) for number in part if folds[number].repeat == 0]
        curves = _curves(main, settings) if first_repeat else {}
        counts = sorted({min(count, len(main.columns)) for count in settings.curve})
        tasks[part[0]] = partial(
            _validate, cache, cohort, part.tolist(), main, rivals, predictors, curves, counts, first_repeat
        )
    return tasks


def joined(parts: Sequence[Mapping[str, Table]]) -> dict[str, pd.DataFrame]:
    """Those models that every part has."""
    names = [name for name in (parts[0] if parts else ()) if all(name in part for part in parts)]
    return {name: pd.concat([part[name].load() for part in parts], ignore_index=True) for name in names}


def _rivals(columns: Sequence[str], main: Rival, settings: ModelSettings) -> dict[str, Rival]:
    if not settings.compare:
        return {}
    named = {}
    for name, variant in settings.variants.items():
        with suppress(InputError):  # its features were not computed
            varied = settings.varied(variant)
            named[name] = Rival(np.array(chosen_columns(columns, varied)), plan_of(varied))
    families = models.rivals([family_of(name) for name in columns], main.plan)
    baseline = families.pop(models.CLINICAL, None)
    covered = {family_of(columns[n]) for rival in named.values() for n in rival.columns}
    others = {
        name: rival
        for name, rival in families.items()
        if name not in covered
        and not (np.array_equal(rival.columns, main.columns) and rival.plan == main.plan)
    }
    if baseline is None or settings.combine or not families:
        return others | named
    return {models.CLINICAL: baseline} | others | named


def _curves(main: Rival, settings: ModelSettings) -> dict[str, Rival]:
    if not settings.curve or settings.selector in KEEPING_ALL:
        return {}
    variants = {" or ".join(settings.classifier): Variant()}
    variants |= {name: Variant(classifier=[name]) for name in settings.curve_classifiers}
    if settings.selector != "pca":
        variants[f"{next(iter(variants))}, {SHUFFLED}"] = Variant(selector="shuffled")
    return {name: replace(main, plan=plan_of(settings.varied(variant))) for name, variant in variants.items()}


def _validate(
    cache: Cache,
    cohort: Cohort,
    numbers: list[int],
    main: Rival,
    rivals: Mapping[str, Rival],
    predictors: Known[pd.DataFrame] | None,
    curves: Mapping[str, Rival],
    counts: list[int],
    curve_numbers: list[int],
) -> Folds:
    own = cohort.columns(main.columns)
    scores, choices = models.cross_validate(own, main.plan, numbers)
    found = {MAIN: scores}
    if predictors:
        found |= models.combined_scores(own, main.plan, predictors.value, scores)
    for name, rival in rivals.items():
        with suppress(AnalysisError):  # a family in which nothing varies gives no model
            found[name] = rival.scores(cohort, numbers)
    drawn = {name: models.feature_curve(own, one.plan, counts, curve_numbers) for name, one in curves.items()}
    return Folds(
        cache.put(choices), *({name: cache.put(t) for name, t in part.items()} for part in (found, drawn))
    )
