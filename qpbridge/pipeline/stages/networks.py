"""Tile networks, one for each set of training patients, so that none scores a patient whom it has seen."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from qpanalysis import models, networks
from qpanalysis.backbones import require_deep
from qpanalysis.networks import Architecture, Search, Tiles, Training
from qpanalysis.statistics import concordance, time_dependent_auc
from qpanalysis.statistics.survival import PER_YEAR
from qpbridge.console import console
from qpbridge.errors import InputError
from qpbridge.modelling.dataset import plan_of
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.cache import Array, Cache, Known, Stored, Table, task_key
from qpbridge.pipeline.stages.model import datasets
from qpbridge.pipeline.state import Nested, State
from qpbridge.pipeline.tiles import forecast
from qpbridge.study.follow_up import follow_up, unit_of
from qpbridge.study.loading import section_of

_SECONDS_BETWEEN_LINES = 60


@dataclass(frozen=True)
class _Example:
    tiles: Array
    positive: bool
    patient: str


@dataclass(frozen=True)
class _FollowUp:
    """Rates the validation patients' mean scores by their survival. It has no say in the training."""

    patients: dict[str, tuple[float, bool]]  # time and event
    horizon: float | None

    @classmethod
    def of(cls, state: State) -> "_FollowUp":
        if (settings := state.study.survival) is None:
            return cls({}, None)
        rows = region_table(state).loc[lambda table: table["reason"].isna()].drop_duplicates("patient")
        times, events = (rows["case"].map(part) for part in follow_up(state.patients.clinical, settings))
        known = (times >= 0) & events.notna()
        pairs = zip(times[known].tolist(), events[known].astype(bool).tolist(), strict=True)
        horizon = settings.horizon_years and settings.horizon_years * PER_YEAR[str(unit_of(settings))]
        return cls(dict(zip(rows["patient"][known], pairs, strict=True)), horizon)

    def among(self, patients: pd.Series) -> "_FollowUp":
        """So that another patient's follow-up is no reason to train a network again."""
        return replace(self, patients={one: self.patients[one] for one in patients if one in self.patients})

    def __call__(self, scores: pd.Series) -> dict[str, float]:
        if (scores := scores[scores.index.isin(self.patients)]).empty:
            return {}
        times, events = zip(*(self.patients[patient] for patient in scores.index), strict=True)
        rated = times, events, scores
        found = {"validation_c_index": concordance(*rated).value}
        return found | (
            {"validation_horizon_auc": time_dependent_auc(*rated, self.horizon)} if self.horizon else {}
        )


@dataclass(frozen=True)
class _Trained:
    weights: Stored
    curve: Table
    found: dict[str, Any] | None  # the architecture, after a search
    search: Table | None


def check_networks(state: State) -> State:
    study = state.study
    require_deep(study.method)
    section_of(study, "training", Training)
    if state.trained:
        return state
    if study.outcome is None:
        raise InputError(f"{study.method} trains networks, so it needs an [outcome] to learn. Add one.")
    if study.model.permutations:
        raise InputError(
            "Each permutation would have to train every network again. Under [model], set `permutations = 0`."
        )
    _nest(state)
    return state


def train_networks(
    state: State, architectures: Mapping[str, Architecture], *, score_all: bool = False
) -> State:
    """Give each section `scores` for these tilings, with a column for each training that `nested` names.

    With `score_all`, every training has a column, even those that saw the region.
    From here on no region may drop out, since the folds would then no longer be those of the networks.
    """
    cache, sections = state.runner.cache, {section.region: section for section in state.usable}
    if state.trained:
        nested = Nested(pd.Series(0, list(sections)), [], [pd.Index([])], [], 0)
        found = {(name, 0): saved_network(state, name, one) for name, one in architectures.items()}
    else:
        nested, trainings = _nest(state)
        state, found = _train_all(state, architectures, trainings, nested.final)
    tasks = {
        (region, name): partial(
            _score,
            cache,
            section.tilings[name].inputs,
            {
                str(n): found[name, n]
                for n in (range(len(nested.trainings)) if score_all else nested.needed(region))
            },
        )
        for region, section in sections.items()
        for name in architectures
    }
    scores = state.runner.run_or_stop("Scoring tiles", tasks)
    return replace(state, nested=nested).changed(
        s.adding(scores={**s.scores, **{name: scores[region, name] for name in architectures}})
        for region, s in sections.items()
    )


def saved_network(state: State, name: str, usual: Architecture) -> tuple[Architecture, Stored]:
    """The network that was fitted on all the training patients."""
    settled = state.trained or state.settled
    weights = state.kept(name) if state.trained else Stored(settled.files[name])
    return _architecture(settled.networks.get(name), usual), weights


def _architecture(searched: dict[str, Any] | None, usual: Architecture) -> Architecture:
    return type(usual).model_validate(searched) if searched else usual


def _nest(state: State) -> tuple[Nested, list[pd.DataFrame]]:
    """Also each training's regions, with their `patient` and whether `positive`."""
    outcome, settings = state.patients.outcome, state.study.model
    assert outcome is not None
    data, _ = datasets(state, outcome)
    nesting = models.nested_splits(data.cohort(data.rows[[]], outcome, settings), plan_of(settings))
    rows = data.rows[["patient"]].assign(positive=data.rows["outcome"] == outcome.positive)
    patients = region_table(state).loc[[section.region for section in state.usable], "patient"]

    def assigned(numbers: Any) -> pd.Series:
        """A region outside the cohort goes with its patient, if they have one inside."""
        by_patient = pd.Series(numbers, rows["patient"].array).groupby(level=0).first()
        return patients.map(by_patient).fillna(nesting.final).astype(int)

    nested = Nested(
        assigned(nesting.overall),
        [assigned(numbers) for numbers in nesting.by_fold],
        [rows.index[chosen] for chosen in nesting.trainings],
        [int(numbers[fold.test][0]) for fold, numbers in zip(nesting.folds, nesting.by_fold, strict=True)],
        nesting.final,
    )
    return nested, [rows[chosen] for chosen in nesting.trainings]


def _train_all(
    state: State, architectures: Mapping[str, Architecture], trainings: Sequence[pd.DataFrame], final: int
) -> tuple[State, dict[tuple[str, int], tuple[Architecture, Stored]]]:
    study, cache = state.study, state.runner.cache
    sections = {section.region: section for section in state.usable}
    training = section_of(study, "training", Training)
    search = None if study.search is None else section_of(study, "search", Search)
    tasks, seconds, followed = {}, 0.0, _FollowUp.of(state)
    for name, architecture in architectures.items():
        for number, rows in enumerate(trainings):
            examples = [
                _Example(sections[region].tilings[name].inputs, bool(positive), patient)
                for region, patient, positive in rows.itertuples()
            ]
            task = partial(
                _train, cache, architecture, examples, training, search, followed.among(rows["patient"])
            )
            tasks[name, number] = partial(task, Known(cache.workspace(task_key(task)), None))
        if waiting := sum(not state.runner.has(tasks[name, n]) for n in range(len(trainings))):
            arrays = [sections[region].tilings[name].inputs for region in trainings[final].index]
            tiles = sum(min(array.rows, training.tiles_per_patient) for array in arrays)
            shape = arrays[0].load().shape[1:]
            seconds += waiting * networks.estimate_seconds(architecture, tiles, shape, training)
    if seconds:
        forecast(state, f"Training {len(tasks)} networks", seconds)
    trained = state.runner.run_or_stop("Training networks", tasks)

    for name in architectures:
        state = state.keeping(name, trained[name, final].weights)
        if (searched := trained[name, final]).found and searched.search:
            state = state.settling(networks=state.settled.networks | {name: searched.found})
            state = state.tabling(architecture_search=searched.search.load())
    curves = pd.concat({key: one.curve.load() for key, one in trained.items()}, names=["tiles", "network"])
    curves = curves.reset_index(["tiles", "network"]).assign(saved=lambda table: table["network"] == final)
    found = {
        (name, number): (_architecture(one.found, architectures[name]), one.weights)
        for (name, number), one in trained.items()
    }
    return state.tabling(learning_curves=curves.reset_index(drop=True)), found


def _train(
    cache: Cache,
    architecture: Architecture,
    examples: Sequence[_Example],
    training: Training,
    search: Search | None,
    monitor: _FollowUp,
    checkpoint: Known[Path],
) -> _Trained:
    _allow_open_files()
    tiles = Tiles(*zip(*((e.tiles.load(), e.positive, e.patient) for e in examples), strict=True))
    ranking = found = None
    if search:
        ranking, architecture = networks.search_architectures(tiles, search, training.seed)
        found = architecture.model_dump()
    last_line = time.monotonic()

    def progress(epoch: dict[str, float]) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.print(", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in epoch.items()))

    trained = networks.train(
        architecture, tiles, training, checkpoint=checkpoint.value, progress=progress, monitor=monitor
    )
    weights, searched = (
        cache.keep(trained.weights, ".safetensors"),
        None if ranking is None else cache.put(ranking),
    )
    checkpoint.value.unlink(missing_ok=True)
    return _Trained(weights, cache.put(trained.curve), found, searched)


def _score(cache: Cache, tiles: Array, trained: Mapping[str, tuple[Architecture, Stored]]) -> Table:
    scores = {
        number: networks.score_tiles(architecture, weights.path.read_bytes(), [tiles.load()])[0]
        for number, (architecture, weights) in trained.items()
    }
    return cache.put(pd.DataFrame(scores, dtype=float))


def _allow_open_files() -> None:
    """Each slide's tiles are a mapped file, and the usual limit is a few hundred."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 2**20)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
