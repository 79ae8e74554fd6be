"""Each region's map of lymphocytes: from a tile model, learned or supplied, or from typed cells."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from qpanalysis import maps
from qpanalysis.arrays import Rgb
from qpanalysis.backbones import Backbone
from qpanalysis.patches import PatchSettings, cover, lymphocyte_patches
from qpanalysis.pixels import Bounds
from qpanalysis.tile_model import TileModel
from qpbridge.errors import InputError, suggestion
from qpbridge.objects.classes import has_class
from qpbridge.objects.table import positions
from qpbridge.pipeline.cache import Array, Cache, Table
from qpbridge.pipeline.map_frame import MapFrame
from qpbridge.pipeline.sections import Section, Tiling
from qpbridge.pipeline.stages.cells import find_cells
from qpbridge.pipeline.stages.classes import classify_cells
from qpbridge.pipeline.stages.examples import PROBABILITY, check_examples, classify_tiles
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import on_each
from qpbridge.pipeline.weights import study_backbone
from qpbridge.slides import SlideFile
from qpbridge.study.loading import section_of

_NAME = "lymphocytes"
_USUAL_CELLS = ["Immune"]


def check_lymphocytes(state: State) -> State:
    settings = state.study.lymphocytes
    check_examples(state, _NAME, settings)
    if settings.model:
        TileModel(settings.model)
    return state


def map_lymphocytes(state: State) -> State:
    settings, cache = state.study.lymphocytes, state.runner.cache
    if not (settings.learn or settings.model):
        return _from_cells(state)
    patches, describer = (
        section_of(state.study, "patches", PatchSettings),
        settings.model or study_backbone(state),
    )
    state, _ = on_each(
        state,
        "Describing small patches",
        lambda s: partial(
            _describe, cache, s.image.pixels(), s.window, s.image.pixel_size_um, patches, describer
        ),
        lambda s, tiling: s.adding(tilings={**s.tilings, _NAME: tiling}),
    )
    if settings.learn:
        state = classify_tiles(state, _NAME, settings, "linear")

    def task(s: Section) -> partial[Array]:
        return partial(_paint, cache, MapFrame.of(state, s), s.tilings[_NAME], s.scores.get(_NAME))

    return on_each(state, "Mapping lymphocytes", task, lambda s, found: s.adding(lymphocytes=found))[0]


def _from_cells(state: State) -> State:
    settings, state = state.study.lymphocytes, classify_cells(find_cells(state))
    classes = settings.cells or _USUAL_CELLS
    present = pd.Series(
        sorted({n for s in state.usable if s.cells for n in s.cells.classes if n}), dtype="str"
    )
    if state.usable and not state.trained and not has_class(present, classes).any():
        raise InputError(
            f"No cell has the class '{classes[0]}'. Name the right ones as `cells` under [lymphocytes]. "
            f"{suggestion(classes[0], present)}"
        )

    def task(s: Section) -> partial[Array]:
        assert s.cells
        return partial(
            _count, state.runner.cache, MapFrame.of(state, s), s.cells.table, classes, settings.least_cells
        )

    def use(section: Section, found: Array) -> Section:
        """A slide's million cells would swamp the project, so only their map goes back."""
        assert section.cells
        return section.adding(lymphocytes=found, cells=replace(section.cells, ours=False), cell_values=())

    return on_each(state, "Mapping lymphocytes", task, use)[0]


def _describe(
    cache: Cache,
    file: SlideFile,
    window: shapely.Geometry,
    pixel_size_um: float,
    settings: PatchSettings,
    describer: Backbone | Path,
) -> Tiling:
    """Each patch's features or, with a model of the user's, its probability."""
    bounds: list[Bounds] = []

    def pixels(square: Bounds) -> Iterator[Rgb]:
        for place, patch in lymphocyte_patches(file.open(), square, settings, window):
            bounds.append(place)
            yield patch

    describe = TileModel(describer).probabilities if isinstance(describer, Path) else describer.embed
    rows = (describe(pixels(square)) for square in cover(window, settings.square_um / pixel_size_um))
    shape = () if isinstance(describer, Path) else (describer.width,)
    inputs = cache.put_array(itertools.chain.from_iterable(rows), shape, np.float32)
    return Tiling(cache.put_array(np.reshape(bounds, (-1, 4)), (4,), float), inputs)


def _paint(cache: Cache, frame: MapFrame, tiling: Tiling, scores: Table | None) -> Array:
    values = scores.load()[PROBABILITY].to_numpy() if scores else tiling.inputs.load()
    painted = frame.paint(tiling.bounds.load(), np.asarray(values, float), frame.inside())
    return cache.put_array(painted, painted.shape[1:], float)


def _count(cache: Cache, frame: MapFrame, cells: Table, classes: list[str], least: int) -> Array:
    table = cells.load(["outline", "nucleus", "classification"])
    points = positions(table[has_class(table["classification"], classes)])
    counted = maps.lymphocyte_map(frame.place(points), frame.inside(), least)
    return cache.put_array(counted, counted.shape[1:], float)
