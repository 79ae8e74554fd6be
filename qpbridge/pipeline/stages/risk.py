"""Eminaga's risk score: tiles, a PlexusNet, and the histogram of each patient's tile scores."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import shapely
from pydantic import TypeAdapter, ValidationError

from qpanalysis import risk, tiling
from qpanalysis.arrays import Floats
from qpanalysis.networks import Plexus, Search
from qpanalysis.risk import Bins, Reference
from qpbridge.errors import InputError, listing
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.cache import Array, Cache, Table
from qpbridge.pipeline.sections import Problem, Section, Tiling
from qpbridge.pipeline.stages.features import with_features
from qpbridge.pipeline.stages.networks import train_networks
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import forecast, on_each, tile_objects
from qpbridge.slides import SlideFile
from qpbridge.study.loading import section_of
from qpbridge.study.slide_settings import RiskSettings

TILES = "tiles"


@dataclass(frozen=True)
class _Histograms:
    """A row a case, which is a patient or a specimen."""

    counts: pd.DataFrame
    centres: pd.DataFrame
    means: pd.Series

    @classmethod
    def of(cls, scores: dict[str, Floats]) -> Self:
        counts, centres = (
            pd.DataFrame(map(f, scores.values()), [*scores]) for f in (risk.histogram, risk.bin_centres)
        )
        return cls(counts, centres, pd.Series(map(np.mean, scores.values()), [*scores]))


def check_risk(state: State) -> State:
    study = state.study
    section_of(study, "network", Plexus)
    if study.search is not None:
        section_of(study, "search", Search)
    for name in () if state.trained else (*study.risk.screen, *study.risk.strata):
        state.patients.clinical.typed(name)
    return replace(state, own_features=("risk",))


def cut_tiles(state: State) -> State:
    settings = state.study.risk
    side_um = settings.tile_px * settings.pixel_size_um

    def task(s: Section) -> partial[Tiling]:
        sizes = side_um / s.image.pixel_size_um, settings.tile_px, settings.most_tiles
        return partial(_cut, state.runner.cache, s.image.pixels(), s.window, *sizes)

    def use(section: Section, tiles: Tiling) -> Section:
        problem = None if tiles.bounds.rows else Problem("too little tissue for a tile")
        return section.adding({"tiles": tiles.bounds.rows}, tilings={TILES: tiles}, problem=problem)

    if waiting := [section for section in state.usable if not state.runner.has(task(section))]:
        tiles = sum(
            min(s.window.area * (s.image.pixel_size_um / side_um) ** 2, settings.most_tiles) for s in waiting
        )
        forecast(state, f"Cutting {tiles:,.0f} tiles", size=tiles * settings.tile_px**2 * 3)
    return on_each(state, "Cutting tiles", task, use)[0]


def train_plexus(state: State) -> State:
    return train_networks(state, {TILES: section_of(state.study, "network", Plexus)}, score_all=True)


def score_risk(state: State) -> State:
    """Within each fold, the bins are chosen on its training patients' held-out scores.

    Networks differ in how they spread their scores, so each has its own threshold. It comes from the
    patients whom that network learned from, and takes no outcome.
    """
    nested, settings = state.nested, state.study.risk
    assert nested
    regions = region_table(state).loc[nested.overall.index]
    cases = regions["case"].fillna(regions["region"]) + "\n" + regions["cohort"]
    tables = {section.region: section.scores[TILES].load() for section in state.usable}
    members = cases.groupby(cases).groups
    scored = [
        _Histograms.of(
            {case: np.concatenate([tables[r][str(n)] for r in own]) for case, own in members.items()}
        )
        for n in range(len(nested.trainings))
    ]

    def chosen_bins(assigned: pd.Series, training: pd.Index) -> Bins:
        assert state.patients.outcome
        each = cases[training].drop_duplicates()
        counts = np.array([scored[assigned[region]].counts.loc[case] for region, case in each.items()])
        positive = regions["outcome"][each.index] == state.patients.outcome.positive
        return settings.bins or risk.choose_bins(counts, positive.to_numpy())

    def reference(number: int, bins: Bins) -> Reference:
        if state.trained:
            return _stored_reference(state)
        own, found = cases[nested.trainings[number]].unique(), scored[number]
        return Reference.of(found.counts.loc[own].to_numpy(), found.centres.loc[own].to_numpy(), bins)

    def features(assigned: pd.Series, bins: Bins) -> pd.DataFrame:
        parts = []
        for number, own in cases.groupby(assigned):
            cohorts = regions["cohort"][own.index].groupby(own).first()
            found = _features(scored[number], reference(number, bins), cohorts, settings)
            parts.append(found.loc[own].set_axis(own.index))
        return pd.concat(parts).loc[cases.index]

    bins = _stored_reference(state).bins if state.trained else chosen_bins(nested.overall, nested.development)
    by_fold = [
        features(assigned, chosen_bins(assigned, nested.trainings[own]))
        for assigned, own in zip(nested.by_fold, nested.of_folds, strict=True)
    ]
    final = reference(nested.final, bins)
    overall = features(nested.overall, bins)
    for own, found in zip(
        nested.of_folds, by_fold, strict=True
    ):  # with bins that these patients did not choose
        overall.loc[nested.overall == own] = found
    state = replace(with_features(state, overall), by_fold=tuple(by_fold))
    new = cases[~regions.index.isin(nested.development) & regions["reason"].isna()]
    for cohort, own in new.groupby(regions["cohort"]):
        centres = scored[nested.final].centres.loc[own.unique()].to_numpy()
        state = _with_drift(state, str(cohort), risk.drift(centres, final))
    return _with_tiles(state.settling(risk=asdict(final)), nested.overall)


def _features(
    found: _Histograms, reference: Reference, cohorts: pd.Series, settings: RiskSettings
) -> pd.DataFrame:
    """For the cases that `cohorts` names."""
    counts = found.counts.loc[cohorts.index]
    raw = pd.Series(risk.raw_score(counts.to_numpy(), reference.bins), counts.index)
    score = raw.groupby(cohorts).transform(
        lambda own: risk.above_threshold(own.to_numpy(), reference, settings.centre, settings.threshold)
    )
    table = pd.DataFrame(
        {"score": score, "bin_difference": raw, "mean_tile_score": found.means[counts.index]}
    )
    return table.join(counts.rename(columns=lambda n: f"bin.{n + 1}")).add_prefix("risk.")


def _stored_reference(state: State) -> Reference:
    assert state.trained
    try:
        return TypeAdapter(Reference).validate_python(state.trained.risk)
    except ValidationError as error:
        raise InputError(
            "The model's reference for its score is damaged. Restore it, or fit it again."
        ) from error


def _with_drift(state: State, cohort: str, drift: pd.DataFrame) -> State:
    table = pd.concat([state.review.tables.get("drift"), drift.assign(cohort=cohort)], ignore_index=True)
    state = state.tabling(drift=table)
    if not drift["drifted"].any():
        return state
    return state.noting(
        f"Tile scores{cohort and f' in {cohort}'} lie elsewhere than in training, in bin "
        f"{listing(drift.loc[drift['drifted'], 'bin'])} (see drift.csv). Staining or scanning may differ."
    )


def _with_tiles(state: State, assigned: pd.Series) -> State:
    tasks = {
        s.region: partial(
            _tiles, state.runner.cache, s.region, s.tilings[TILES].bounds, s.scores[TILES], str(n)
        )
        for s, n in zip(state.usable, assigned, strict=True)
    }
    drawn = state.runner.run_or_stop("Drawing tiles", tasks)
    scores = state.features["risk.score"]
    return state.changed(s.adding({"risk_score": scores[s.region]}, drawn[s.region]) for s in state.usable)


def _cut(
    cache: Cache, file: SlideFile, window: shapely.Geometry, side: float, side_px: int, most: int
) -> Tiling:
    bounds = tiling.evenly(tiling.tile_grid(window, side), most)
    pixels = cache.put_array(tiling.read_tiles(file.open(), bounds, side_px), (side_px, side_px, 3), np.uint8)
    return Tiling(cache.put_array(bounds, (4,), float), pixels)


def _tiles(cache: Cache, region: str, bounds: Array, scores: Table, training: str) -> Table:
    values = scores.load([training]).set_axis(["tile score"], axis=1)
    return tile_objects(cache, region, TILES, bounds.load(), values)
