"""A row of features for each region."""

import inspect
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpanalysis.features import Settings, find_feature_set
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.micrometres import in_um
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import object_table
from qpbridge.pipeline.cache import Cache, Known, Table
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.samples import Material, class_groups, gather
from qpbridge.pipeline.stages.registration import reference_first
from qpbridge.pipeline.state import Problem, State

_MANY_CLASSES = 6


@dataclass(frozen=True)
class _Measured:
    features: dict[str, float]
    why_not: str | None = None
    cell_values: Table | None = None
    drawings: Table | None = None


def chosen_sets(state: State) -> dict[str, Settings]:
    """Each feature set that the study computes, with its settings."""
    settings = state.study.features
    names, given = settings.sets or state.usual_sets, settings.model_extra or {}
    try:
        sets = {name: find_feature_set(name) for name in names}
        known = [*type(settings).model_fields, *(found.name for found in sets.values())]
        for name in given.keys() - known:
            raise InputError(
                f"There is no setting 'features.{name}', nor is it one of `sets`. {suggestion(name, known)}"
            )
        return {name: found.configure(given.get(found.name)) for name, found in sets.items()}
    except AnalysisError as error:
        raise InputError(f"[features]: {error}.") from error


def compute_features(state: State) -> State:
    sets, regions, cache = chosen_sets(state), reference_first(state), state.runner.cache
    if not regions:
        reasons = Counter(
            f"{s.problem.reason} {s.problem.detail}".strip() for s in state.sections if s.problem
        )
        raise InputError(
            f"No region could be measured: {listing(f'{why} ({n})' for why, n in reasons.most_common())}."
        )
    groups = class_groups(state)
    if "populations" in sets and (count := len(set(groups.values()) - {None})) > _MANY_CLASSES:
        state = state.noting(
            f"{count} cell classes make {count * (count - 1)} pairs, each with its own features, and a model "
            "of a small cohort will pick some by chance. Consider grouping them under [cells.classes]."
        )
    tasks = {}
    for name, settings in sets.items():
        found = find_feature_set(name)
        # A user's own set is not part of our code's version.
        chosen = Known(name, [name, Path(inspect.getfile(found.function))] if ":" in name else name)
        for region, material in gather(state, regions, groups, found.needs).items():
            tasks[region, name] = partial(_measure, cache, material, chosen, settings, region)
    results = state.runner.run("Computing features", tasks)

    measured = {key: result for key, result in results.items() if not isinstance(result, Failure)}
    for (region, name), result in results.items():
        if isinstance(result, Failure):
            problem = Problem(f"{name} could not be computed", result.message, failed=True)
            state = state.changed(replace(section, problem=problem) for section in regions.pop(region, ()))
    by_set = [
        pd.DataFrame([measured[region, name].features for region in regions], [*regions], dtype=float)
        for name in sets
    ]
    for name in sets:
        for reason, count in Counter(measured[region, name].why_not for region in regions).items():
            if reason and (count < len(regions) or state.study.features.sets or name != "ihc"):
                state = state.noting(
                    f"{name} was not computed for {count} of {len(regions)} regions: {reason}."
                )
    if (features := pd.concat(by_set, axis=1)).empty:
        failures = dict.fromkeys(r.message for r in results.values() if isinstance(r, Failure))
        raise InputError("\n".join(["No feature could be computed.", *failures, *state.notes]))
    if state.study.features.write_cells:
        state = state.changed(
            replace(
                sections[0],
                cell_values=tuple(t for name in sets if (t := measured[region, name].cell_values)),
                drawings=tuple(t for name in sets if (t := measured[region, name].drawings)),
            )
            for region, sections in regions.items()
        )
    return replace(state, features=features)


def _measure(
    cache: Cache, material: Material, name: Known[str], settings: Settings, region: str
) -> _Measured:
    feature_set = find_feature_set(name.value)
    (sample, ids), apart = material.sample(), material.unregistered_samples()
    features: dict[str, float] = {}
    for alone in apart:
        if feature_set.why_not(alone, settings) is None:
            features |= feature_set.compute(alone, settings).features
    if reason := feature_set.why_not(sample, settings):
        return _Measured(features, None if features else reason)
    result = feature_set.compute(sample, settings)
    values = drawings = None
    if result.per_cell is not None:
        values = cache.put(result.per_cell.astype("float32").assign(object_id=ids))
    if result.outlines_um:
        outlines = [in_um(outline, 1 / material.pixel_size_um) for outline in result.outlines_um.values()]
        columns = {
            "object_type": "annotation",
            "name": [*result.outlines_um],
            "classification": feature_set.name,
        }
        drawings = cache.put(claim(object_table(columns | {"outline": outlines}), region, display=True))
    return _Measured(result.features | features, None, values, drawings)
