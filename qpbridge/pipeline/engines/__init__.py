"""Two engines, one interface: cores, tissue and cells come from QuPath, or from `qpanalysis`."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import shapely

from qpbridge.detection import CellMethod
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.engines.builtin import BuiltinEngine
from qpbridge.pipeline.engines.grid import Grid
from qpbridge.pipeline.engines.qupath import QuPathEngine
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Key, Section
from qpbridge.pipeline.state import State
from qpbridge.study.images import Image


class Engine(Protocol):
    def find_cores(self, images: Sequence[Image]) -> Mapping[str, Grid | Failure]:
        """By image name."""

    def find_tissue(self, sections: Sequence[Section]) -> Mapping[Key, shapely.Geometry | Failure]:
        """The part of each section's window that holds tissue."""

    def find_cells(
        self, sections: Sequence[Section], methods: Mapping[str, CellMethod]
    ) -> Mapping[Key, Table | Failure]:
        """The cells within each section's reach, by its stain's method, with their stains measured."""


def engine_of(state: State) -> Engine:
    if state.study.engine == "qupath":
        return QuPathEngine(state.runner, state.study)
    return BuiltinEngine(state.runner)
