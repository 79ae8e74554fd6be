"""A section is one region on one image. The stages fill it in."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import geopandas as gpd
import pandas as pd
import shapely

from qpanalysis.registration import Transform
from qpanalysis.shapes import area_of
from qpbridge.objects.table import positions
from qpbridge.pipeline.cache import Array, Cache, Stored, Table
from qpbridge.study.images import Image

WHOLE_IMAGE = "root"  # as an object's ID
Key = tuple[str, str]  # a section's image and label


@dataclass(frozen=True)
class Problem:
    reason: str  # exclusions are counted by this
    detail: str = ""
    failed: bool = False  # something went wrong, as against a core that was simply empty
    picture: Stored | None = None


@dataclass(frozen=True)
class Cells:
    table: Table
    classes: dict[str, int]  # how many of each lie in the window; '' for cells with no class
    detected_by_user: bool
    ours: bool  # made by this run, and so to be written back

    @classmethod
    def stored(
        cls, cache: Cache, cells: gpd.GeoDataFrame, window: shapely.Geometry, *, by_user: bool, ours: bool
    ) -> Self:
        shapely.prepare(window)
        inside = pd.Series(shapely.intersects_xy(window, positions(cells)), cells.index)
        counts = inside.groupby(cells["classification"].fillna("")).sum()
        return cls(cache.put(cells), counts.to_dict(), by_user, ours)

    @property
    def count(self) -> int:
        return sum(self.classes.values())


@dataclass(frozen=True)
class Alignment:
    """How a section lies on another."""

    passed: bool
    reason: str
    scores: dict[str, float] = field(default_factory=dict)
    file: Stored | None = None
    overlay: Stored | None = None

    @property
    def transform(self) -> Transform:
        assert self.passed, "a failed registration is never used"
        return self.attempt

    @property
    def attempt(self) -> Transform:
        """The transform, whatever the verdict."""
        assert self.file
        return Transform.from_data(json.loads(self.file.path.read_bytes()))


@dataclass(frozen=True)
class Tiling:
    """A section's tiles of one kind."""

    bounds: Array  # rows of left, top, right, bottom
    inputs: Array  # each tile's pixels, or its features


@dataclass(frozen=True)
class Section:
    """Shapes are in the pixels of its image."""

    image: Image
    label: str  # '' for a whole image
    object_id: str | None = None
    patient: str | None = None  # as the slides name them, so a specimen where the study has those
    place: tuple[int, int] | None = None  # a core's row and column
    outline: shapely.Geometry = field(default_factory=shapely.Polygon)
    area_known: bool = True  # if not, the outline merely holds the cells
    tissue: shapely.Geometry = field(default_factory=shapely.Polygon)
    window: shapely.Geometry = field(default_factory=shapely.Polygon)  # the part that is measured
    bands: Mapping[str, shapely.Geometry] = field(default_factory=dict)  # further windows
    cells: Cells | None = None
    leader: str | None = None  # the image of the first section in its registration group
    alignments: Mapping[str, Alignment] = field(default_factory=dict)  # by the image that it lies on
    values: Mapping[str, float] = field(default_factory=dict)  # of quality, registration and staining
    cell_values: tuple[Table, ...] = ()  # what was found out about each cell, by `object_id`
    drawings: tuple[Table, ...] = ()  # outlines for display
    ink: shapely.Geometry = field(default_factory=shapely.Polygon)
    tilings: Mapping[str, Tiling] = field(default_factory=dict)
    scores: Mapping[str, Table] = field(default_factory=dict)  # of each tiling's tiles; a column a classifier
    lymphocytes: Array | None = None  # their map
    problem: Problem | None = None

    @property
    def key(self) -> Key:
        return self.image.name, self.label

    @property
    def region(self) -> str:
        return f"{self.image.block}/{self.label}" if self.label else self.image.block

    @property
    def reach(self) -> shapely.Geometry:
        """Where cells are needed."""
        return area_of(shapely.union_all([self.window, *self.bands.values()])) if self.bands else self.window

    def outlined(self, outline: shapely.Geometry) -> Self:
        outline, size = area_of(outline), self.image.size
        seen = area_of(outline.intersection(shapely.box(0, 0, *size))) if size else outline
        problem = Problem("outside the image") if seen.is_empty else self.problem
        return replace(self, outline=outline, tissue=seen, window=seen, problem=problem)

    def adding(self, values: Mapping[str, float] | None = None, *drawings: Table, **parts: Any) -> Self:
        values = {**self.values, **(values or {})}
        return replace(self, values=values, drawings=(*self.drawings, *drawings), **parts)

    def failed(self, reason: str, detail: str) -> Self:
        return replace(self, problem=Problem(reason, detail, failed=True))

    def lies_on(self, other: "Section") -> Alignment | None:
        """Its registration to the other, if that passed."""
        found = self.alignments.get(other.image.name)
        return found if found and found.passed else None


def by_image(sections: Iterable[Section]) -> Mapping[Image, list[Section]]:
    groups = defaultdict(list)
    for section in sections:
        groups[section.image].append(section)
    return dict(groups)


def by_region(sections: Iterable[Section], first: str | None = None) -> dict[str, list[Section]]:
    """Any section of the stain `first` leads its region."""
    groups = defaultdict(list)
    for section in sections:
        groups[section.region].append(section)
    return {name: sorted(found, key=lambda s: s.image.stain != first) for name, found in groups.items()}
