"""Eminaga's risk score: tiles, a PlexusNet, and the histogram of each patient's tile scores."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from pydantic import TypeAdapter, ValidationError

from qpanalysis import risk, tiling
from qpanalysis.networks import Plexus, Search
from qpanalysis.risk import Reference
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
    return train_networks(state, {TILES: section_of(state.study, "network", Plexus)})


def score_risk(state: State) -> State:
    """Within each fold, only its training patients choose the bins and set the threshold."""
    nested, settings, regions = state.nested, state.study.risk, region_table(state)
    assert nested
    regions = regions.loc[nested.overall.index]
    cases = regions["case"].fillna(regions["region"]) + "\n" + regions["cohort"]
    tables = {section.region: section.scores[TILES].load() for section in state.usable}

    def histograms(assigned: pd.Series) -> _Histograms:
        pooled = {
            case: np.concatenate([tables[region][str(assigned[region])] for region in members])
            for case, members in cases.groupby(cases).groups.items()
        }
        parts = (pd.DataFrame(map(f, pooled.values()), [*pooled]) for f in (risk.histogram, risk.bin_centres))
        return _Histograms(*parts, pd.Series(map(np.mean, pooled.values()), [*pooled]))

    def learned(found: _Histograms, training: pd.Index) -> Reference:
        assert state.patients.outcome
        positive = (regions["outcome"] == state.patients.outcome.positive)[training].groupby(cases).first()
        counts, centres = (table.loc[positive.index].to_numpy() for table in (found.counts, found.centres))
        return Reference.of(counts, centres, settings.bins or risk.choose_bins(counts, positive.to_numpy()))

    def features(found: _Histograms, reference: Reference, training: pd.Index) -> pd.DataFrame:
        cohorts = regions["cohort"].mask(regions.index.isin(training), "\ntraining").groupby(cases).first()
        return _features(found, reference, cohorts, settings).loc[cases].set_axis(regions.index)

    overall = histograms(nested.overall)
    reference = _stored_reference(state) if state.trained else learned(overall, nested.development)
    by_fold = [
        features(found := histograms(assigned), learned(found, training), training)
        for assigned, training in zip(nested.by_fold, nested.training_regions, strict=True)
    ]
    state = with_features(state, features(overall, reference, nested.development))
    state = replace(state, by_fold=tuple(by_fold)).settling(risk=asdict(reference))
    new = cases[~regions.index.isin(nested.development) & regions["reason"].isna()]
    for cohort, members in new.groupby(regions["cohort"]):
        state = _with_drift(
            state, str(cohort), risk.drift(overall.centres.loc[members.unique()].to_numpy(), reference)
        )
    return _with_tiles(state, nested.overall)


def _features(
    found: _Histograms, reference: Reference, cohorts: pd.Series, settings: RiskSettings
) -> pd.DataFrame:
    raw = pd.Series(risk.raw_score(found.counts.to_numpy(), reference.bins), found.counts.index)
    score = raw.groupby(cohorts).transform(
        lambda own: risk.above_threshold(own.to_numpy(), reference, settings.centre, settings.threshold)
    )
    table = pd.DataFrame({"score": score, "bin_difference": raw, "mean_tile_score": found.means})
    return table.join(found.counts.rename(columns=lambda n: f"bin.{n + 1}")).add_prefix("risk.")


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
    return state.changed(section.adding(None, drawn[section.region]) for section in state.usable)


def _cut(
    cache: Cache, file: SlideFile, window: shapely.Geometry, side: float, side_px: int, most: int
) -> Tiling:
    bounds = tiling.evenly(tiling.tile_grid(window, side), most)
    pixels = cache.put_array(tiling.read_tiles(file.open(), bounds, side_px), (side_px, side_px, 3), np.uint8)
    return Tiling(cache.put_array(bounds, (4,), float), pixels)


def _tiles(cache: Cache, region: str, bounds: Array, scores: Table, training: str) -> Table:
    values = scores.load([training]).set_axis(["tile score"], axis=1)
    return tile_objects(cache, region, TILES, bounds.load(), values)
