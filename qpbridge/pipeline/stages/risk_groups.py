"""What sets the risk groups apart: their molecular and clinical columns, and their tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from qpanalysis import networks, risk, statistics
from qpanalysis.errors import AnalysisError
from qpanalysis.networks import Architecture, Plexus
from qpanalysis.statistics.design import is_numeric
from qpbridge import slide_pictures
from qpbridge.errors import listing
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.cache import Array, Cache, Stored, Table
from qpbridge.pipeline.stages.networks import saved_network
from qpbridge.pipeline.stages.risk import TILES
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import keep_pictures
from qpbridge.sentences import Fact
from qpbridge.study.loading import section_of

_MOST_REGIONS, _TILES_A_REGION, _GALLERY_TILES = 40, 25, 12
_DISCOVERY_RATE = 0.20


@dataclass(frozen=True)
class _Sampled:
    tiles: Array
    scores: Table
    training: str
    positive: bool


@dataclass(frozen=True)
class _Seen:
    embedding: Table
    feature_maps: Table
    galleries: dict[str, Stored]


def describe_risk_groups(state: State) -> State:
    """On held-out calls: those of the external cohorts if there are any, else those of the folds."""
    assert state.validation
    study, clinical = state.study, state.patients.clinical
    called = state.validation.external if len(state.validation.external) else state.validation.predictions
    cases = region_table(state)["case"][called.index]
    probability = called["probability"].groupby(cases).mean().dropna()
    adjusted = study.survival.adjust if study.survival else []
    names = dict.fromkeys([*study.risk.screen, *adjusted])
    columns = pd.DataFrame({name: clinical.typed(name) for name in names}, clinical.cases).loc[
        probability.index
    ]
    if clinical.of_specimens:
        return state.noting(
            "The risk groups are not tested against columns, since specimens are not independent."
        )
    if study.risk.screen:
        tests, follow_up = statistics.screen(probability >= 0.5, columns[study.risk.screen])
        found = tests.loc[tests["q"] <= _DISCOVERY_RATE, "signature"]
        state = state.tabling(screen=tests, screen_levels=follow_up).noting(
            Fact(
                f"Of {tests['p'].count()} columns screened, the risk groups differ in "
                f"{listing(found) or 'none'} at a false discovery rate of {_DISCOVERY_RATE:.0%}."
            )
        )
    correlations = [
        (name, verdict.test, verdict.statistic, verdict.p)
        for name, column in columns.items()
        if is_numeric(column) and column.nunique() > 2
        for verdict in (statistics.pearson(probability, column), statistics.kendall(probability, column))
    ]
    state = state.tabling(correlations=pd.DataFrame(correlations, columns=["column", "test", "r", "p"]))
    try:
        inflation = statistics.variance_inflation(
            columns[adjusted].assign(**{"high risk": probability >= 0.5})
        )
    except AnalysisError:
        return state
    return state.tabling(variance_inflation=inflation.rename("vif").reset_index()) if adjusted else state


def draw_risk_tiles(state: State) -> State:
    assert state.nested and state.patients.outcome
    regions, sections = region_table(state).loc[state.nested.development], {s.region: s for s in state.usable}
    regions = regions.drop_duplicates("patient").groupby("outcome").head(_MOST_REGIONS // 2)
    sampled = [
        _Sampled(
            sections[row.region].tilings[TILES].inputs,
            sections[row.region].scores[TILES],
            str(state.nested.overall[row.region]),
            row.outcome == state.patients.outcome.positive,
        )
        for row in regions.itertuples()
    ]
    network = saved_network(state, TILES, section_of(state.study, "network", Plexus))
    task = partial(_look, state.runner.cache, sampled, *network, state.settled.risk["bins"])
    if not isinstance(seen := state.runner.run("Drawing galleries", {0: task})[0], _Seen):
        return state
    return state.tabling(tile_embedding=seen.embedding.load(), feature_maps=seen.feature_maps.load()).plating(
        "Tiles by their bin",
        "Each patient's held-out tile scores span ten bins. The score is the first shown less the second.",
        seen.galleries,
    )


def _look(
    cache: Cache,
    sampled: Sequence[_Sampled],
    architecture: Architecture,
    weights: Stored,
    bins: Sequence[int],
) -> _Seen:
    from sklearn.manifold import TSNE

    generator, rows, described = np.random.default_rng(0), [], []
    for region, one in enumerate(sampled):
        scores = one.scores.load([one.training])[one.training].to_numpy()
        own = pd.DataFrame({"region": region, "place": range(len(scores)), "bin": risk.bin_numbers(scores)})
        chosen = np.sort(generator.permutation(len(scores))[:_TILES_A_REGION])
        rows.append(own.assign(positive=one.positive, described=own.index.isin(chosen)))
        described.append(
            networks.describe_tiles(architecture, weights.path.read_bytes(), one.tiles.load()[chosen])
        )
    tiles = pd.concat(rows, ignore_index=True)
    shown, features = tiles[tiles["described"]], np.vstack(described)
    places = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0, max_iter=500).fit_transform(
        features
    )
    embedding = pd.DataFrame(places, columns=["x", "y"]).assign(
        bin=shown["bin"].array, positive=shown["positive"].array
    )
    galleries = {}
    for number in dict.fromkeys([*bins, 1, risk.BINS]):
        members = tiles[tiles["bin"] == number].sample(frac=1, random_state=0).head(_GALLERY_TILES)
        pixels = [sampled[row.region].tiles.load()[row.place] for row in members.itertuples()]
        galleries[f"Bin {number}"] = slide_pictures.montage(pixels)
    return _Seen(
        cache.put(embedding), cache.put(_by_outcome(described, sampled)), keep_pictures(cache, galleries)
    )


def _by_outcome(described: Sequence[np.ndarray], sampled: Sequence[_Sampled]) -> pd.DataFrame:
    """Each feature map's mean and spread in the two outcomes, with one value a patient."""
    means, positive = (
        np.array([own.mean(axis=0) for own in described]),
        np.array([s.positive for s in sampled]),
    )
    rows = [
        (number, high.mean(), high.std(ddof=1), low.mean(), low.std(ddof=1), statistics.levene(high, low).p)
        for number, (high, low) in enumerate(zip(means[positive].T, means[~positive].T, strict=True), 1)
    ]
    return pd.DataFrame(
        rows, columns=["map", "positive_mean", "positive_sd", "negative_mean", "negative_sd", "levene_p"]
    )
