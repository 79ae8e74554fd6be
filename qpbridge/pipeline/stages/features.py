"""A row of features for each region."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from qpanalysis.backbones import require_deep
from qpanalysis.errors import AnalysisError
from qpanalysis.features import Settings, find_feature_set
from qpanalysis.features.embedding import EMBEDDING
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.modelling.dataset import family_of
from qpbridge.objects.micrometres import in_um
from qpbridge.objects.ownership import claim
from qpbridge.objects.table import object_table
from qpbridge.pipeline.accounting import require_regions
from qpbridge.pipeline.cache import Cache, Known, Table
from qpbridge.pipeline.class_groups import class_groups
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.samples import Material, gather
from qpbridge.pipeline.sections import Problem, Section, by_region
from qpbridge.pipeline.state import State
from qpbridge.pipeline.weights import with_weights

_MANY_CLASSES = 6
_NEED_AN_AREA = "per_mm2|cross_k"
_Regions = Mapping[str, list[Section]]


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
        if EMBEDDING in sets.values():
            require_deep(f"The feature set {EMBEDDING.name}")
        known = [*type(settings).model_fields, *(found.name for found in sets.values())]
        for name in given.keys() - known:
            raise InputError(
                f"There is no setting 'features.{name}', nor is it one of `sets`. {suggestion(name, known)}"
            )
        return {name: found.configure(given.get(found.name)) for name, found in sets.items()}
    except AnalysisError as error:
        raise InputError(f"[features]: {error}.") from error


def compute_features(state: State) -> State:
    sets, regions = chosen_sets(state), by_region(state.usable, state.reference_stain)
    require_regions(state)
    if not sets:
        return state
    sets = {name: with_weights(settings) for name, settings in sets.items()}
    groups = class_groups(state)
    state = state.settling(class_names=sorted({group for group in groups.values() if group}))
    if "populations" in sets and (count := len(state.settled.class_names)) > _MANY_CLASSES:
        state = state.noting(
            f"{count} cell classes make {count * (count - 1)} pairs, each with its own features, and a model "
            "of a small cohort will pick some by chance. Consider grouping them under [cells.classes]."
        )
    results = state.runner.run("Computing features", dict(_tasks(state, sets, regions, groups)))

    rows: dict[str, dict[str, float]] = {region: {} for region in regions}
    failed, lacking = {}, Counter[tuple[str, str]]()
    for (name, band, region), result in results.items():
        if isinstance(result, Failure):
            failed[region] = Problem(f"{name} could not be computed", result.message, failed=True)
            continue
        rows[region] |= {_in_band(column, band): value for column, value in result.features.items()}
        if result.why_not and not band:
            lacking[name, result.why_not] += 1
        if state.study.features.write_cells and not band:
            regions[region][0] = _showing(regions[region][0], result)
    state = state.changed(
        replace(s, problem=failed.get(s.region)) for found in regions.values() for s in found
    )
    state = state.noting(
        *(
            f"{name} was not computed for {count} of {len(regions)} regions: {reason}."
            for (name, reason), count in lacking.items()
        )
    )
    kept = [region for region in regions if region not in failed]
    if (features := pd.DataFrame([rows[region] for region in kept], kept, dtype=float)).empty:
        failures = dict.fromkeys(problem.detail for problem in failed.values())
        raise InputError("\n".join(["No feature could be computed.", *failures, *state.notes]))
    if unbounded := [region for region in kept if not regions[region][0].area_known]:
        features.loc[unbounded, features.columns.str.contains(_NEED_AN_AREA)] = None
        state = state.noting(
            f"Densities and cross-K are left empty for {listing(unbounded)}, whose area is unknown. "
            "Export the cells with the annotation in which they were detected."
        )
    order = {family: place for place, family in enumerate(families(state))}
    return with_features(state, features[sorted(features, key=lambda c: order[family_of(c)])])


def with_features(state: State, features: pd.DataFrame) -> State:
    """With these columns after any others, for the regions that have both."""
    return replace(
        state, features=state.features.join(features, how="inner") if state.features.size else features
    )


def families(state: State) -> list[str]:
    """What the names of the study's features may start with."""
    names = [find_feature_set(name).name for name in chosen_sets(state)]
    return [_in_band(name, band) for band in ["", *state.study.regions.bands_um] for name in names]


def _in_band(column: str, band: str) -> str:
    """A band's features are a family of their own: `populations_margin.fraction.Tumor`."""
    family, dot, rest = column.partition(".")
    return f"{family}_{band}{dot}{rest}" if band else column


def _tasks(
    state: State, sets: Mapping[str, Settings], regions: _Regions, groups: dict[str, str | None]
) -> Iterator[tuple[tuple[str, str, str], partial[_Measured]]]:
    views = {"": regions}
    for band in state.study.regions.bands_um:
        banded = {name: [replace(s, window=s.bands[band]) for s in found] for name, found in regions.items()}
        views[band] = {name: found for name, found in banded.items() if not found[0].window.is_empty}
    for name, settings in sets.items():
        found = find_feature_set(name)
        # A user's own set is not part of our code's version.
        own = not found.function.__module__.startswith("qpanalysis.")
        chosen = Known(name, [name, Path(inspect.getfile(found.function))] if own else name)
        for band, view in views.items():
            for region, material in gather(state, view, groups, found.needs).items():
                yield (
                    (name, band, region),
                    partial(_measure, state.runner.cache, material, chosen, settings, region),
                )


def _showing(section: Section, result: _Measured) -> Section:
    return replace(
        section,
        cell_values=(*section.cell_values, *filter(None, [result.cell_values])),
        drawings=(*section.drawings, *filter(None, [result.drawings])),
    )


def _measure(
    cache: Cache, material: Material, name: Known[str], settings: Settings, region: str
) -> _Measured:
    feature_set = find_feature_set(name.value)
    sample, ids = material.sample()
    features: dict[str, float] = {}
    # A marker's own density comes from its section alone, whether or not that registered.
    for frame in material.others if feature_set.name == "ihc" else ():
        if frame.markers:
            features |= feature_set.compute(frame.sample(), settings).features
    if reason := feature_set.why_not(sample, settings):
        return _Measured(features, None if features else reason)
    result = feature_set.compute(sample, settings)
    values = drawings = None
    if result.per_cell is not None and ids is not None:
        values = cache.put(result.per_cell.astype("float32").assign(object_id=ids))
    if result.outlines_um:
        outlines = [
            in_um(outline, 1 / material.frame.pixel_size_um) for outline in result.outlines_um.values()
        ]
        columns = {
            "object_type": "annotation",
            "name": [*result.outlines_um],
            "classification": feature_set.name,
        }
        drawings = cache.put(claim(object_table(columns | {"outline": outlines}), region, display=True))
    return _Measured(result.features | features, None, values, drawings)
