"""Each slide's glass and stains, and tasks that look at a section's pixels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import shapely

from qpanalysis import segmentation
from qpanalysis.errors import AnalysisError
from qpanalysis.registration import TissueSection
from qpanalysis.segmentation import StainKind, Stains
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.pipeline.sections import Key, Section
from qpbridge.slides import SlideFile
from qpbridge.study.images import Image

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
class Scan:
    """All that a task needs to read an image."""

    file: SlideFile
    colours: Colours
    pixel_size_um: float

    def section(self, tissue: shapely.Geometry) -> TissueSection:
        return TissueSection(self.file.open(), tissue, self.colours.stains.background, self.pixel_size_um)


def scans(runner: Runner, images: Iterable[Image]) -> dict[str, Scan | Failure]:
    """By image name."""
    named = {image.name: image for image in images}
    tasks = {
        name: partial(estimate_colours, i.pixels(), i.kind if i.stain else None, i.pixel_size_um)
        for name, i in named.items()
    }
    return {
        name: found
        if isinstance(found, Failure)
        else Scan(named[name].pixels(), found, named[name].pixel_size_um)
        for name, found in runner.run("Estimating stains", tasks).items()
    }


def on_sections(
    runner: Runner, title: str, sections: Sequence[Section], task: Callable[[Section, Scan], partial[_Result]]
) -> dict[Key, _Result | Failure]:
    found = scans(runner, (section.image for section in sections))
    tasks = {s.key: task(s, scan) for s in sections if isinstance(scan := found[s.image.name], Scan)}
    failures = {s.key: failure for s in sections if isinstance(failure := found[s.image.name], Failure)}
    return {**failures, **runner.run(title, tasks)}


def estimate_colours(file: SlideFile, kind: StainKind | None, pixel_size_um: float) -> Colours:
    slide = file.open()
    if kind is None and segmentation.guess_stain_kind(slide) == "hdab":
        raise AnalysisError("it has no stain in the image table, and does not look like H&E; name its stain")
    kind = kind or "he"
    stains = segmentation.estimate_stains(slide, segmentation.estimate_background(slide), kind, pixel_size_um)
    return Colours(kind, stains.background.tolist(), stains.vectors.tolist(), list(stains.notes))
