"""Harmon's probability maps, and their features in every fold."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from qpanalysis import maps
from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.maps import MapSettings
from qpanalysis.patches import SCALES
from qpanalysis.statistics import signed_rank
from qpbridge import slide_pictures
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.cache import Array, Cache, Stored, Table
from qpbridge.pipeline.map_frame import MapFrame
from qpbridge.pipeline.sections import Section
from qpbridge.pipeline.stages.features import with_features
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import keep_pictures, tile_objects
from qpbridge.sentences import Fact
from qpbridge.slides import SlideFile
from qpbridge.study.loading import section_of

_SHARES = ["lymphocytes_where_positive", "lymphocytes_where_negative"]
_TITLES = [f"{scale.replace('_', '.').removesuffix('x')}×" for scale in SCALES]


@dataclass(frozen=True)
class _Scored:
    """A region's patches, as the networks of one training set scored them."""

    frame: MapFrame
    bounds: list[Array]
    scores: list[Table]
    training: str
    lymphocytes: Array

    @classmethod
    def of(cls, state: State, section: Section, training: int) -> "_Scored":
        assert section.lymphocytes
        bounds, scores = [section.tilings[s].bounds for s in SCALES], [section.scores[s] for s in SCALES]
        return cls(MapFrame.of(state, section), bounds, scores, str(training), section.lymphocytes)

    def probabilities(self) -> list[Floats]:
        return [table.load([self.training])[self.training].to_numpy() for table in self.scores]

    def scales(self) -> Floats:
        inside, pairs = self.frame.inside(), zip(self.bounds, self.probabilities(), strict=True)
        return np.array([self.frame.paint(bounds.load(), values, inside) for bounds, values in pairs])


@dataclass(frozen=True)
class _Shown:
    tiles: Table
    lymphocyte_shares: list[float]


def measure_maps(state: State) -> State:
    nested, settings = state.nested, section_of(state.study, "maps", MapSettings)
    assert nested
    tasks = {
        (section.region, training): partial(_features, _Scored.of(state, section, training), settings)
        for section in state.usable
        for training in nested.needed(section.region)
    }
    found = state.runner.run_or_stop("Measuring maps", tasks)
    overall, *by_fold = (
        pd.DataFrame([found[pair] for pair in assigned.items()], assigned.index, dtype=float)
        for assigned in (nested.overall, *nested.by_fold)
    )
    return replace(with_features(state, overall), by_fold=tuple(by_fold))


def show_maps(state: State) -> State:
    """The maps as tiles for QuPath, lymphocytes against the network's opinion, and two slides' maps."""
    assert state.nested
    cache, overall = state.runner.cache, state.nested.overall
    scored = {s.region: _Scored.of(state, s, overall[s.region]) for s in state.usable}
    drawn = state.runner.run("Drawing maps", {r: partial(_show, cache, r, one) for r, one in scored.items()})
    shown = {region: one for region, one in drawn.items() if isinstance(one, _Shown)}
    state = state.changed(s.adding(None, shown[s.region].tiles) for s in state.usable if s.region in shown)
    shares = pd.DataFrame([one.lymphocyte_shares for one in shown.values()], [*shown], _SHARES, float)
    state = _with_lymphocyte_test(state, shares.groupby(region_table(state)["patient"]).mean())
    sections, means = {s.region: s for s in state.usable}, state.features["maps.summary.mean.mean"].dropna()
    for region in dict.fromkeys(means.agg(["idxmax", "idxmin"]) if len(means) else ()):
        task = partial(_draw, cache, sections[region].image.pixels(), scored[region])
        state = state.plating(
            f"The maps of {region}",
            "From dark blue at a probability of 0 to yellow at 1. These are the slides with the highest and "
            "the lowest mean, scored by networks that never saw their patients.",
            state.runner.run("Drawing a slide's maps", {0: task})[0],
        )
    return state


def _with_lymphocyte_test(state: State, shares: pd.DataFrame) -> State:
    state = state.tabling(lymphocyte_shares=shares.reset_index())
    try:
        p = signed_rank(*shares.T.to_numpy()).p
    except AnalysisError:
        return state
    if np.isnan(p):
        return state
    both = shares.dropna()
    return state.noting(
        Fact(
            f"Lymphocytes cover a median of {both.median().iloc[0]:.1%} of the tumour that the networks call "
            f"positive, and {both.median().iloc[1]:.1%} of the rest "
            f"(signed-rank p = {p:.2g}, {len(both)} patients)."
        )
    )


def _features(scored: _Scored, settings: MapSettings) -> dict[str, float]:
    found = maps.map_features(scored.scales(), scored.lymphocytes.load(), settings)
    baseline = {"baseline.share_of_patches": float(np.mean(np.concatenate(scored.probabilities()) > 0.5))}
    return {f"maps.{name}": value for name, value in found.items()} | baseline


def _layers(scored: _Scored) -> dict[str, Floats]:
    scales = scored.scales()
    return {
        **dict(zip(_TITLES, scales, strict=True)),
        "mean": maps.combine(scales)["mean"],
        "lymphocytes": scored.lymphocytes.load(),
    }


def _show(cache: Cache, region: str, scored: _Scored) -> _Shown:
    layers, inside = _layers(scored), scored.frame.inside()
    values = pd.DataFrame({f"probability, {name}": layer[inside] for name, layer in layers.items()})
    tiles = tile_objects(cache, region, "maps", scored.frame.boxes()[inside], values)
    return _Shown(tiles, [*map(float, maps.lymphocyte_shares(layers["mean"], layers["lymphocytes"]))])


def _draw(cache: Cache, file: SlideFile, scored: _Scored) -> dict[str, Stored]:
    boxes = scored.frame.boxes()
    bounds = (*boxes[0, 0, :2], *boxes[-1, -1, 2:])
    outlined = slide_pictures.marked(file.open(), bounds, [(scored.frame.window, slide_pictures.TISSUE)])
    heat = {name.capitalize(): slide_pictures.heat_map(layer) for name, layer in _layers(scored).items()}
    return keep_pictures(cache, {"The tumour": outlined} | heat)
