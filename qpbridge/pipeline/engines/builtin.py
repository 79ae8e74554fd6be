"""The engine that needs no QuPath."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import shapely

from qpanalysis import segmentation
from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import StainKind, Stains
from qpbridge.detection import cells_table, cores_table
from qpbridge.pipeline.cache import Cache, Shape, Table
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.pipeline.state import Key, Section, State
from qpbridge.slides import SlideFile
from qpbridge.study.images import HE, Image

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Colours:
    kind: StainKind
    background: list[float]
    vectors: list[list[float]]
    notes: list[str]

    @property
    def stains(self) -> Stains:
        return Stains(np.array(self.background), np.array(self.vectors))


@dataclass(frozen=True)
class BuiltinEngine:
    state: State

    def find_cores(self, images: Sequence[Image]) -> dict[str, Table | Failure]:
        runner = self.state.runner
        return runner.run(
            "Finding cores", {i.name: partial(_dearray, runner.cache, i.pixels()) for i in images}
        )

    def find_tissue(self, sections: Sequence[Section]) -> dict[Key, shapely.Geometry | Failure]:
        return with_colours(self.state.runner, "Finding tissue", sections, _outline_tissue)

    def find_cells(self, sections: Sequence[Section]) -> dict[Key, Table | Failure]:
        return with_colours(self.state.runner, "Finding cells", sections, _detect, self.state.runner.cache)


def slide_colours(runner: Runner, images: Iterable[Image]) -> dict[str, Colours | Failure]:
    tasks = {i.name: partial(_estimate_colours, i.pixels(), i.stain, i.pixel_size_um) for i in images}
    return runner.run("Estimating stains", tasks)


def with_colours(
    runner: Runner, title: str, sections: Sequence[Section], function: Callable[..., _Result], *first: object
) -> dict[Key, _Result | Failure]:
    """Call `function(*first, slide, window, colours, pixel size)` for each section."""
    colours = slide_colours(runner, dict.fromkeys(section.image for section in sections))
    failures = {s.key: found for s in sections if isinstance(found := colours[s.image.name], Failure)}
    tasks = {
        s.key: partial(
            function, *first, s.image.pixels(), s.window, colours[s.image.name], s.image.pixel_size_um
        )
        for s in sections
        if s.key not in failures
    }
    return {**failures, **runner.run(title, tasks)}


def _dearray(cache: Cache, file: SlideFile) -> Table:
    return cache.put(cores_table(file.open()))


def _estimate_colours(file: SlideFile, stain: str, pixel_size_um: float) -> Colours:
    slide = file.open()
    if not stain and segmentation.guess_stain_kind(slide) == "hdab":
        raise AnalysisError("it has no stain in the image table, and does not look like H&E; name its stain")
    kind: StainKind = "he" if stain in ("", HE) else "hdab"
    stains = segmentation.estimate_stains(slide, segmentation.estimate_background(slide), kind, pixel_size_um)
    return Colours(kind, stains.background.tolist(), stains.vectors.tolist(), list(stains.notes))


def _outline_tissue(
    file: SlideFile, window: shapely.Geometry, colours: Colours, pixel_size_um: float
) -> Shape:
    return segmentation.find_tissue(file.open(), window, colours.stains.background, pixel_size_um)


def _detect(
    cache: Cache, file: SlideFile, window: shapely.Geometry, colours: Colours, pixel_size_um: float
) -> Table:
    return cache.put(cells_table(file.open(), window, colours.stains, colours.kind, pixel_size_um))
