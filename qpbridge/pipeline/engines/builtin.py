"""The engine that needs no QuPath."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from qpanalysis import segmentation
from qpbridge.detection import CellMethod, cells_table, cores_table
from qpbridge.pipeline.cache import Cache, Shape, Table
from qpbridge.pipeline.colours import Scan, on_sections
from qpbridge.pipeline.engines.grid import Grid
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.pipeline.sections import Key, Section
from qpbridge.slides import SlideFile
from qpbridge.study.images import Image


@dataclass(frozen=True)
class BuiltinEngine:
    runner: Runner

    def find_cores(self, images: Sequence[Image]) -> dict[str, Grid | Failure]:
        tasks = {image.name: partial(_dearray, self.runner.cache, image.pixels()) for image in images}
        return self.runner.run("Finding cores", tasks)

    def find_tissue(self, sections: Sequence[Section]) -> dict[Key, shapely.Geometry | Failure]:
        return on_sections(
            self.runner, "Finding tissue", sections, lambda s, scan: partial(outline_tissue, scan, s.window)
        )

    def find_cells(
        self, sections: Sequence[Section], methods: Mapping[str, CellMethod]
    ) -> dict[Key, Table | Failure]:
        for method in methods.values():
            method.builtin()  # a wrong model stops the run, and does not fail each region in turn
        return on_sections(
            self.runner,
            "Finding cells",
            sections,
            lambda s, scan: partial(detect_cells, self.runner.cache, scan, s.reach, methods[s.image.stain]),
        )


def _dearray(cache: Cache, file: SlideFile) -> Grid:
    cores, markers, doubts = cores_table(file.open())
    return Grid(cache.put(cores), tuple(np.flatnonzero(markers).tolist()), doubts)


def outline_tissue(scan: Scan, window: shapely.Geometry) -> Shape:
    return segmentation.find_tissue(
        scan.file.open(), window, scan.colours.stains.background, scan.pixel_size_um
    )


def detect_cells(cache: Cache, scan: Scan, window: shapely.Geometry, method: CellMethod) -> Table:
    slide, colours = scan.file.open(), scan.colours
    return cache.put(cells_table(slide, window, colours.stains, colours.kind, scan.pixel_size_um, method))
