"""What a run knows so far. Each stage takes a `State` and returns a fuller one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from qpanalysis.registration import SectionGroups
from qpanalysis.segmentation import Agreement, HeldOutAccuracy
from qpanalysis.statistics import Survival
from qpbridge.errors import InputError, suggestion
from qpbridge.modelling.validation import Validation
from qpbridge.pipeline.cache import Stored, Table
from qpbridge.pipeline.runner import Runner
from qpbridge.pipeline.sections import Section
from qpbridge.study.images import Image, stain_name
from qpbridge.study.maps import TmaMap
from qpbridge.study.outcome import Outcome
from qpbridge.study.patients import Patients
from qpbridge.study.settings import Study

RegionKind = Literal["cores", "annotations", "images"]


@dataclass(frozen=True)
class Inventory:
    """What an image held when it was read."""

    outlines: Table  # the user's cores and annotations
    cells: Table  # the user's
    our_ids: Table  # unedited objects from earlier runs, which this run makes again
    digest: str | None = None


@dataclass(frozen=True)
class Settled:
    """What a run settled about its cells and tiles. A saved model holds new slides to the same."""

    detectors: dict[str, str] = field(default_factory=dict)  # by stain
    classifiers: dict[str, dict[str, Any]] = field(default_factory=dict)  # of cells, by stain
    class_names: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)  # tile classifiers and networks, by name
    networks: dict[str, dict[str, Any]] = field(default_factory=dict)  # their architectures, by tiling
    risk: dict[str, Any] = field(default_factory=dict)  # the reference for the risk score


@dataclass(frozen=True)
class Nested:
    """Which training set's networks score each region, as numbers. None has seen the region's patient."""

    overall: pd.Series
    by_fold: list[pd.Series]  # within each outer fold of the validation
    trainings: list[pd.Index]  # the regions that each learned from
    of_folds: list[int]  # the training that is each outer fold's own
    final: int  # the one that is saved

    @property
    def development(self) -> pd.Index:
        return self.trainings[self.final]

    def needed(self, region: str) -> list[int]:
        return sorted({int(assigned[region]) for assigned in (self.overall, *self.by_fold)})


@dataclass(frozen=True)
class Plate:
    """Pictures that belong together."""

    title: str
    caption: str
    pictures: dict[str, Stored]  # by their labels


@dataclass(frozen=True)
class Portrait:
    """One section of a region: its tissue `whole` and `close` up, and its cells as `dots` and `outlines`."""

    stain: str
    pictures: dict[str, Stored]  # those that it has
    width_um: float
    close_up_um: float
    colours: dict[str, str]  # of the cells, by class
    size: int  # in bytes


@dataclass(frozen=True)
class Extremes:
    """The regions at either end of a feature, with their values."""

    feature: str | None  # None for the held-out probability
    low: pd.Series
    high: pd.Series
    of_marker: dict[str, Portrait] = field(default_factory=dict)  # by region, if the feature is a marker's


@dataclass(frozen=True)
class Review:
    """What a person can check the run by."""

    grids: dict[str, Stored] = field(default_factory=dict)  # pictures, by image
    doubted_grids: list[str] = field(default_factory=list)
    galleries: dict[str, Stored] = field(default_factory=dict)  # cells about the threshold, by marker
    cell_accuracy: dict[str, HeldOutAccuracy] = field(default_factory=dict)  # by stain
    segmentation: Agreement | None = None
    groups: dict[str, SectionGroups] = field(default_factory=dict)  # those that were found, by block
    slides: dict[str, Stored] = field(default_factory=dict)  # pictures of the tissue, by region
    plates: tuple[Plate, ...] = ()
    portraits: dict[str, Portrait | None] = field(default_factory=dict)  # for each region that is listed
    extremes: tuple[Extremes, ...] = ()
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by the name of their file


@dataclass(frozen=True)
class State:
    study: Study
    runner: Runner
    patients: Patients
    usual_sets: tuple[str, ...]  # the feature sets to compute where the study names none
    trained: Settled | None = None  # when a saved model is being applied
    settled: Settled = Settled()
    images: list[Image] = field(default_factory=list)
    unused_images: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # images, by reason
    maps: dict[str, TmaMap] = field(default_factory=dict)
    inventories: dict[str, Inventory] = field(default_factory=dict)
    region_kind: RegionKind = "images"
    grids: dict[str, pd.DataFrame] = field(default_factory=dict)  # the cores that this run found, by image
    sections: list[Section] = field(default_factory=list)
    notes: tuple[str, ...] = ()  # what a reader of the results should know
    review: Review = Review()
    features: pd.DataFrame = field(default_factory=pd.DataFrame)  # indexed by region
    own_features: tuple[str, ...] = ()  # the families that come from no feature set
    nested: Nested | None = None
    by_fold: tuple[pd.DataFrame, ...] = ()  # the features that networks give within each outer fold
    validation: Validation | None = None
    predictions: tuple[Outcome, pd.DataFrame] | None = None  # to write back, indexed by region
    survival: Survival | None = None
    other_survival: dict[str, Survival] = field(default_factory=dict)  # by title
    characteristics: pd.DataFrame = field(default_factory=pd.DataFrame)
    inclusion: pd.DataFrame = field(default_factory=pd.DataFrame)  # included against excluded patients

    @property
    def usable(self) -> list[Section]:
        return [section for section in self.sections if section.problem is None]

    @property
    def teachers(self) -> list[Section]:
        """An external cohort teaches no classifier, so that it is scored as new slides would be."""
        return [section for section in self.usable if section.image.cohort not in self.study.model.external]

    def whose(self, section: Section) -> str:
        """The patient, even where slides name specimens; else the region, which stands for one."""
        return str(self.patients.clinical.patient_of.get(section.patient, section.patient) or section.region)

    @property
    def reads_slides(self) -> bool:
        return self.study.tissue.detect and any(image.slide for image in self.images)

    @cached_property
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

    def showing(self, **parts: Any) -> Self:
        return replace(self, review=replace(self.review, **parts))

    def tabling(self, **tables: pd.DataFrame) -> Self:
        return self.showing(tables=self.review.tables | tables)

    def plating(self, title: str, caption: str, pictures: object) -> Self:
        """`pictures` is a task's result. A plate is not worth stopping for, so a failure is passed over."""
        plates = [Plate(title, caption, pictures)] if isinstance(pictures, dict) else []
        return self.showing(plates=(*self.review.plates, *plates))

    def keeping(self, name: str, file: Stored) -> Self:
        """A file for the saved model to carry."""
        return self.settling(files=self.settled.files | {name: file.path})

    def kept(self, name: str) -> Stored:
        """A file that the saved model carries."""
        if self.trained is None or not (file := self.trained.files.get(name)) or not file.is_file():
            raise InputError(f"The model's folder lacks its file for '{name}'. Restore it, or fit it again.")
        return self.runner.cache.keep(file.read_bytes(), file.suffix)

    def settling(self, **parts: Any) -> Self:
        return replace(self, settled=replace(self.settled, **parts))


Stage = Callable[[State], State]
