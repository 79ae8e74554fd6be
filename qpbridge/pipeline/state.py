"""What a run knows so far. Each stage takes a `State` and returns a fuller one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import pandas as pd
import shapely

from qpanalysis.registration import Rigid
from qpbridge.errors import InputError, suggestion
from qpbridge.modelling.validation import Validation
from qpbridge.pipeline.cache import Cache, Table
from qpbridge.pipeline.runner import Runner
from qpbridge.study.images import Image, stain_name
from qpbridge.study.maps import TmaMap
from qpbridge.study.patients import Patients
from qpbridge.study.settings import Study

WHOLE_IMAGE = "root"  # as an object's ID
Key = tuple[str, str]  # a section's image and label
RegionKind = Literal["cores", "annotations", "images"]


@dataclass(frozen=True)
class Problem:
    reason: str  # exclusions are counted by this
    detail: str = ""
    failed: bool = False  # something went wrong, as against a core that was simply empty


@dataclass(frozen=True)
class Inventory:
    """What an image held when it was read."""

    outlines: Table  # the user's cores and annotations
    cells: Table  # the user's
    our_ids: Table  # unedited objects from earlier runs, which this run makes again
    digest: str | None = None


@dataclass(frozen=True)
class Cells:
    table: Table
    classes: dict[str, int]  # counts; '' for cells with no class
    detector: str
    ours: bool  # made by this run, and so to be written back

    @classmethod
    def stored(cls, cache: Cache, cells: pd.DataFrame, detector: str, *, ours: bool) -> Self:
        counts = cells["classification"].fillna("").value_counts().sort_index()
        return cls(cache.put(cells), counts.to_dict(), detector, ours)


@dataclass(frozen=True)
class Alignment:
    """How a section lies on the first of its region."""

    transform: Rigid
    passed: bool
    scores: dict[str, float]


@dataclass(frozen=True)
class Section:
    """One region on one image. Shapes are in that image's pixels."""

    image: Image
    label: str  # '' for a whole image
    object_id: str | None = None
    patient: str | None = None
    place: tuple[int, int] | None = None  # a core's row and column
    outline: shapely.Geometry = field(default_factory=shapely.Polygon)
    window: shapely.Geometry = field(default_factory=shapely.Polygon)  # the part that is measured
    cells: Cells | None = None
    alignment: Alignment | None = None
    registered_to: str | None = None  # an image
    cell_values: tuple[Table, ...] = ()  # what the feature sets say of each cell, by `object_id`
    drawings: tuple[Table, ...] = ()  # outlines that the feature sets drew, for display
    problem: Problem | None = None

    @property
    def key(self) -> Key:
        return self.image.name, self.label

    @property
    def region(self) -> str:
        return f"{self.image.block}/{self.label}" if self.label else self.image.block

    def is_in_frame_of(self, other: "Section") -> bool:
        registered = (
            self.alignment is not None and self.alignment.passed and self.registered_to == other.image.name
        )
        return self.key == other.key or registered


@dataclass(frozen=True)
class State:
    study: Study
    runner: Runner
    patients: Patients
    usual_sets: tuple[str, ...]  # the feature sets to compute where the study names none
    images: list[Image] = field(default_factory=list)
    unused_images: list[str] = field(default_factory=list)
    maps: dict[str, TmaMap] = field(default_factory=dict)
    inventories: dict[str, Inventory] = field(default_factory=dict)
    region_kind: RegionKind = "images"
    grids: dict[str, pd.DataFrame] = field(default_factory=dict)  # the cores that this run found, by image
    sections: list[Section] = field(default_factory=list)
    notes: tuple[str, ...] = ()  # what a reader of the results should know
    features: pd.DataFrame = field(default_factory=pd.DataFrame)  # indexed by region
    validation: Validation | None = None

    @property
    def usable(self) -> list[Section]:
        return [section for section in self.sections if section.problem is None]

    @property
    def reference_stain(self) -> str:
        """The stain whose cells are typed and measured, and to which the others are registered."""
        stains = [image.stain for image in self.images]
        if (named := self.study.registration.reference) is None:
            return next((image.stain for image in self.images if not image.is_ihc), stains[0])
        if stain_name(named) not in stains:
            raise InputError(f"The reference '{named}' is the stain of no image. {suggestion(named, stains)}")
        return stain_name(named)

    def changed(self, sections: Iterable[Section]) -> Self:
        """With these in place of the sections that have their keys."""
        new = {section.key: section for section in sections}
        return replace(self, sections=[new.get(section.key, section) for section in self.sections])

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


Stage = Callable[[State], State]


def by_image(sections: Iterable[Section]) -> Mapping[Image, list[Section]]:
    groups = defaultdict(list)
    for section in sections:
        groups[section.image].append(section)
    return dict(groups)


def by_region(sections: Iterable[Section]) -> Mapping[str, list[Section]]:
    groups = defaultdict(list)
    for section in sections:
        groups[section.region].append(section)
    return dict(groups)
