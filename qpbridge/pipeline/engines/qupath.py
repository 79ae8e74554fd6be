"""The engine that runs our Groovy scripts in QuPath, on a scratch copy of each image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import geopandas as gpd
import shapely

from qpanalysis.segmentation import BUNDLED_NETWORK
from qpanalysis.shapes import area_of
from qpbridge.detection import CellMethod
from qpbridge.errors import InputError, QuPathError
from qpbridge.objects.table import object_table
from qpbridge.pipeline.cache import Cache, Known, Shape, Table
from qpbridge.pipeline.engines.grid import Grid
from qpbridge.pipeline.runner import Failure, Runner
from qpbridge.pipeline.sections import Key, Section, by_image
from qpbridge.qupath.headless import Job, Limits, Outcome, Step, run_jobs
from qpbridge.qupath.install import require_installation
from qpbridge.study.images import Image
from qpbridge.study.settings import Script, Study

_Result = TypeVar("_Result")
_Windows = Mapping[str, shapely.Geometry]
_Made = Known[Callable[[], gpd.GeoDataFrame]]
_Work = Mapping[Image, tuple[list[Step], _Windows]]
_IMAGES_A_LAUNCH = 8
_SET_BY_THE_STUDY = {"kind", "classifier", "model", "within_class", "dab_compartment", "dab_thresholds"}


class _Launches:
    """Starting QuPath takes seconds, so a launch for one image also does the next few that are waiting."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.waiting: dict[str, Job] = {}
        self._done: dict[str, Outcome] = {}

    def made(self, name: str) -> gpd.GeoDataFrame:
        """What the image's steps add. An object made in a window has the window's name as its `parent_id`."""
        if name not in self._done:
            names = [*dict.fromkeys([name, *self.waiting])][:_IMAGES_A_LAUNCH]
            outcomes = run_jobs([self.waiting.pop(n) for n in names], self._limits)
            self._done = dict(zip(names, outcomes, strict=True))
        outcome = self._done.pop(name)
        if outcome.objects is None:
            raise QuPathError(outcome.error)
        return outcome.objects.assign(project=None, image=None, object_id=None)


@dataclass(frozen=True)
class QuPathEngine:
    runner: Runner
    study: Study

    def __post_init__(self) -> None:
        for script, settings in self.study.qupath.items():
            if taken := settings.keys() & _SET_BY_THE_STUDY:
                raise InputError(
                    f"[qupath.{script}] cannot set '{min(taken)}'. Use [tissue], [cells] or [markers]."
                )
            Step(script, settings)

    def find_cores(self, images: Sequence[Image]) -> dict[str, Grid | Failure]:
        diameter = self.study.tma and self.study.tma.core_diameter_mm
        if images and not diameter:
            raise InputError(
                "QuPath's dearrayer needs the size of a core. Give `core_diameter_mm` under [tma]."
            )
        settings = {"core_diameter_mm": diameter}
        work: _Work = {image: ([self._step("dearray", settings)], {}) for image in images}
        return self._run("Finding cores", work, partial(_store_grid, self.runner.cache))

    def find_tissue(self, sections: Sequence[Section]) -> dict[Key, shapely.Geometry | Failure]:
        step = self._step("find_tissue", {"classifier": self.study.tissue.classifier})
        return self._by_section("Finding tissue", sections, lambda image: [step], partial(_tissue_of_each))

    def find_cells(
        self, sections: Sequence[Section], methods: Mapping[str, CellMethod]
    ) -> dict[Key, Table | Failure]:
        store = partial(_store_cells, self.runner.cache)
        return self._by_section(
            "Finding cells", sections, lambda i: self._cell_steps(i, methods[i.stain]), store
        )

    def _cell_steps(self, image: Image, method: CellMethod) -> list[Step]:
        settings: dict[str, object] = {"nuclei_may_be_brown": method.compartment == "nucleus"}
        if method.detector == "stardist":
            model = method.model or Path(str(BUNDLED_NETWORK))
            settings = {"model": model, "pixel_size_um": method.model_pixel_size_um}
        steps = [self._step(method.detector, {"dab_thresholds": [], **settings})]
        if classifier := self.study.classing(image.stain, ihc=image.is_ihc).classifier:
            steps.append(Step("apply_classifier", {"name": classifier}))
        return steps

    def _step(self, script: Script, settings: Mapping[str, object]) -> Step:
        return Step(script, {**settings, **self.study.qupath.get(script, {})})

    def _by_section(
        self,
        title: str,
        sections: Sequence[Section],
        steps: Callable[[Image], list[Step]],
        finish: partial[dict[str, _Result]],
    ) -> dict[Key, _Result | Failure]:
        work = {}
        for image, members in by_image(sections).items():
            stains = self._step("estimate_stains", {"kind": image.kind})
            work[image] = [stains, *steps(image)], {section.region: section.reach for section in members}
        results = self._run(title, work, finish)
        return {
            s.key: found if isinstance(found := results[s.image.name], Failure) else found[s.region]
            for s in sections
        }

    def _run(self, title: str, work: _Work, finish: partial[_Result]) -> dict[str, _Result | Failure]:
        launches = _Launches(Limits(threads=self.runner.workers, memory_gb=self.study.qupath_memory_gb))
        tasks, version = {}, require_installation().version
        for image, (steps, windows) in work.items():
            slide, entry = image.slide_file(), image.entry
            classifiers = (
                sorted(entry.project.parent.glob("classifiers/*_classifiers/*.json")) if entry else []
            )
            inputs = [version, slide, entry and entry.unsupported, image.pixel_size_um, steps, classifiers]
            tasks[image.name] = partial(finish, Known(partial(launches.made, image.name), inputs), windows)
            if not self.runner.has(tasks[image.name]):
                columns = {
                    "object_type": "annotation",
                    "object_id": [*windows],
                    "outline": [*windows.values()],
                }
                launches.waiting[image.name] = Job(
                    entry or slide.path, steps, image.pixel_size_um, object_table(columns)
                )
        return self.runner.run(title, tasks, here=True)


def _store_grid(cache: Cache, made: _Made, _: _Windows) -> Grid:
    return Grid(cache.put(made.value().sort_values(["grid_row", "grid_column"])))


def _tissue_of_each(made: _Made, windows: _Windows) -> dict[str, Shape]:
    found = made.value()
    return {
        name: area_of(
            shapely.union_all(found.loc[found["parent_id"] == name, "outline"]).intersection(window)
        )
        for name, window in windows.items()
    }


def _store_cells(cache: Cache, made: _Made, windows: _Windows) -> dict[str, Table]:
    found = made.value()
    # QuPath lists objects in the order in which its threads finished.
    found = found.loc[found.bounds.sort_values(["miny", "minx", "maxy", "maxx"]).index]
    return {name: cache.put(found[found["parent_id"] == name]) for name in windows}
