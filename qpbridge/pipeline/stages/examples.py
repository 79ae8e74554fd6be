"""Tile classifiers that learn from the user's annotations. None scores a patient whom it learned from."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely

from qpanalysis import tiling
from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.tiling.classifier import Kernel, TileClassifier
from qpbridge.errors import InputError
from qpbridge.pipeline.annotations import Annotations
from qpbridge.pipeline.cache import Array, Cache, Stored, Table
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import on_each
from qpbridge.sentences import Fact
from qpbridge.study.slide_settings import ExampleSettings

PROBABILITY = "probability"
_INSIDE, _OUTSIDE = 0.5, 0.1  # shares of a tile; one that lies between teaches nothing
_MOST_EXAMPLES = 30_000
_EVERYONE = -1


def check_examples(state: State, name: str, settings: ExampleSettings) -> None:
    if state.trained or not settings.learn:
        return
    annotations = Annotations(state)
    annotations.require([*settings.learn, *settings.against], f"[{name}]")
    taught = [s for s in state.teachers if annotations.areas(s.image.name, s.outline, settings.learn)]
    if len({state.whose(s) for s in taught}) < 2:
        raise InputError(
            f"Fewer than two patients have annotations for [{name}], outside any external cohort, so what "
            "is learned cannot be tested. Annotate at least two, and ten or more if you can."
        )


def classify_tiles(state: State, name: str, settings: ExampleSettings, kernel: Kernel) -> State:
    """Give each section `scores[name]`, for its tiling of that name."""
    cache = state.runner.cache
    labels = {} if state.trained else _labels(state, name, settings)
    folds = tiling.patient_folds([state.whose(s) for s in state.usable if s.key in labels]) if labels else {}
    tasks = {
        fold: partial(
            _fit,
            cache,
            [
                (s.tilings[name].inputs, labels[s.key])
                for s in state.usable
                if s.key in labels and folds[state.whose(s)] != fold
            ],
            kernel,
        )
        for fold in (sorted({_EVERYONE, *folds.values()}) if labels else ())
    }
    fitted = state.runner.run_or_stop(f"Learning {name}", tasks) or {_EVERYONE: state.kept(name)}
    state, scores = on_each(
        state.keeping(name, fitted[_EVERYONE]),
        f"Finding {name}",
        lambda s: partial(
            _apply, cache, fitted[folds.get(state.whose(s), _EVERYONE)], s.tilings[name].inputs
        ),
        lambda s, table: s.adding(scores={**s.scores, name: table}),
    )
    if not labels:
        return state
    truth = np.concatenate([found for key, found in labels.items() if key in scores])
    said = np.concatenate([scores[key].load()[PROBABILITY] for key in labels if key in scores])
    found = tiling.tile_scores(said[truth >= 0] - 0.5, truth[truth >= 0] == 1)
    row = {"patients": len(folds), "tiles": (truth >= 0).sum(), **found}
    return state.tabling(**{f"{name}_detector": pd.DataFrame([row])}).noting(
        Fact(
            f"The detector of {name} is right about {found['accuracy']:.0%} of {row['tiles']:,} "
            f"annotated tiles (AUC {found['auc']:.2f}), with each of {len(folds)} patients held out."
        )
    )


def _labels(state: State, name: str, settings: ExampleSettings) -> dict[tuple[str, str], Floats]:
    """For each annotated section's tiles: 1 for an example, 0 for one against, and -1 for neither."""
    annotations, labels = Annotations(state), {}
    for section in state.teachers:
        drawn = [
            annotations.areas(section.image.name, section.window, c)
            for c in (settings.learn, settings.against)
        ]
        if any(drawn):
            bounds = section.tilings[name].bounds.load()
            inside, against = (tiling.covered_share(bounds, shapely.union_all(areas)) for areas in drawn)
            outside = against > _INSIDE if settings.against else inside <= _OUTSIDE
            labels[section.key] = np.select([inside > _INSIDE, outside], [1.0, 0.0], -1.0)
    for value, side in ((1, "inside"), (0, "outside")):
        if len({state.whose(s) for s in state.usable if value in labels.get(s.key, ())}) < 2:
            raise InputError(
                f"Fewer than two patients have tiles {side} the annotations for [{name}], within the tissue "
                "that is measured. Annotate more, in areas larger than a tile."
            )
    return labels


def _fit(cache: Cache, examples: Sequence[tuple[Array, Floats]], kernel: Kernel) -> Stored:
    generator, values, positive = np.random.default_rng(0), [], []
    for inputs, labels in examples:
        for label in (0, 1):
            rows = generator.permutation(np.flatnonzero(labels == label))
            rows = np.sort(rows[: _MOST_EXAMPLES // (2 * len(examples)) + 1])
            values.append(inputs.load()[rows])
            positive.append(np.full(len(rows), label == 1))
    classifier = tiling.fit_tile_classifier(np.vstack(values).astype(float), np.hstack(positive), kernel)
    return cache.keep(json.dumps(classifier.to_data()).encode(), ".json")


def _apply(cache: Cache, classifier: Stored, inputs: Array) -> Table:
    try:
        data: dict[str, Any] = json.loads(classifier.path.read_bytes())
    except ValueError as error:
        raise AnalysisError("the tile classifier is damaged; restore it, or fit it again") from error
    return cache.put(pd.DataFrame({PROBABILITY: TileClassifier.from_data(data).probability(inputs.load())}))
