"""Two engines, one interface: cores, tissue and cells come from QuPath, or from `qpanalysis`."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import shapely

from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.engines.builtin import BuiltinEngine
from qpbridge.pipeline.engines.qupath import QuPathEngine
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.state import Key, Section, State
from qpbridge.study.images import Image


class Engine(Protocol):
    def find_cores(self, images: Sequence[Image]) -> Mapping[str, Table | Failure]:
        """Each image's grid, row by row."""

    def find_tissue(self, sections: Sequence[Section]) -> Mapping[Key, shapely.Geometry | Failure]:
        """The part of each section's window that holds tissue."""

    def find_cells(self, sections: Sequence[Section]) -> Mapping[Key, Table | Failure]:
        """The cells in each section's window, with their stains measured."""


def engine_of(state: State) -> Engine:
    return QuPathEngine(state) if state.study.engine == "qupath" else BuiltinEngine(state)
