"""`run` and `check`."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qpbridge.modelling.files import write_validation
from qpbridge.outputs import IDENTITY, Outputs
from qpbridge.pipeline.accounting import join_notes, region_table, section_table
from qpbridge.pipeline.cache import Cache, code_version, file_digest
from qpbridge.pipeline.presets import preset_of
from qpbridge.pipeline.runner import Runner
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.stages.model import check_cohort
from qpbridge.pipeline.stages.regions import find_regions
from qpbridge.pipeline.stages.sources import read_sources
from qpbridge.pipeline.state import State
from qpbridge.pipeline.write_back import results_folders, write_changes
from qpbridge.qupath.install import find_installation, require_installation
from qpbridge.qupath.reading import Reader
from qpbridge.qupath.writing import apply_results
from qpbridge.report.study import write_study_report
from qpbridge.study.loading import load_study
from qpbridge.study.patients import read_patients
from qpbridge.study.settings import Study
from qpbridge.tables import write_csv

CACHE_FOLDER = ".qpbridge"
_RECIPE = {"method", "engine", "regions", "tissue", "cells", "markers", "registration", "features"}


@dataclass(frozen=True)
class Finished:
    state: State
    out: Path
    written_back: list[Path]  # projects
    waiting: list[Path]  # folders that import_results.groovy can apply


def run_study(
    path: Path, out: Path | None = None, *, workers: int | None = None, write_back: bool = True
) -> Finished:
    """Results go to `results` beside the study file, unless `out` says otherwise."""
    study, outputs = load_study(path), Outputs(out or path.parent / "results")
    state = measure(study, Runner(Cache(path.parent / CACHE_FOLDER), workers))
    regions, sections = region_table(state), section_table(state)
    with outputs.replacing(_record(state, path)) as folder:
        write_features(state, folder / "features.csv")
        write_csv(regions, folder / "regions.csv")
        write_csv(sections, folder / "sections.csv")
        if state.validation:
            write_validation(state.validation, folder, _portable(study, path, _RECIPE))
        write_changes(state, folder)
        write_study_report(state, folder / "report.html")
    folders = {project: outputs.folder / subfolder for project, subfolder in results_folders(state).items()}
    if not (write_back and find_installation()):
        return Finished(state, outputs.folder, [], list(folders.values()))
    for project, folder in folders.items():
        apply_results(project, folder)
    return Finished(state, outputs.folder, list(folders), [])


def check_study(path: Path, workers: int | None = None) -> State:
    """Read and join everything, and find the cores where there are none. Nothing is written."""
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Cache(Path(scratch), also_read=path.parent / CACHE_FOLDER), workers)
        return _survey(load_study(path), runner, "parser")


def measure(study: Study, runner: Runner) -> State:
    state = _survey(study, runner, "auto")
    for stage in preset_of(study.method).stages:
        state = stage(state)
    return state


def write_features(state: State, path: Path) -> None:
    regions = region_table(state).loc[state.features.index]
    identity = regions[list(IDENTITY)]
    if state.study.outcome:  # blank for the excluded, so that `model` on this file uses the same rows
        identity = identity.assign(outcome=regions["outcome"].where(regions["reason"].isna()))
    write_csv(identity.join(state.features), path)


def _survey(study: Study, runner: Runner, reader: Reader) -> State:
    preset = preset_of(study.method)
    if study.engine == "qupath":
        require_installation()
    state = State(study, runner, read_patients(study), preset.feature_sets)
    chosen_sets(state)
    state = check_cohort(find_regions(read_sources(state, reader)))
    return state.noting(*join_notes(state))


def _record(state: State, path: Path) -> dict[str, Any]:
    study = state.study
    files = [
        path,
        study.image_table,
        *(c.file for c in study.clinical),
        *(m.file for m in state.maps.values()),
    ]
    files += [*(study.sources if study.cell_table else ()), *(image.objects_file for image in state.images)]
    images = {
        image.name: {
            "pixel_size_um": None if math.isnan(image.pixel_size_um) else image.pixel_size_um,
            "slide": image.slide.fingerprint if image.slide and image.slide.path.is_file() else None,
            "objects": state.inventories[image.name].digest,
        }
        for image in state.images
    }
    regions = region_table(state)
    statuses = regions["reason"].fillna("analysed").mask(regions["failed"] & ~regions["measured"], "failed")
    return {
        "code": code_version(),
        "simulated": study.simulated,
        "engine": study.engine,
        "qupath": (found := find_installation()) and found.version,
        "seed": study.model.seed,
        "settings": _portable(study, path),
        "inputs": {_relative(file, path): file_digest(file) for file in files if file},
        "images": images,
        "unused_images": state.unused_images,
        "regions": statuses.to_dict(),
        "notes": state.notes,
    }


def _portable(study: Study, path: Path, names: set[str] | None = None) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return _relative(value, path) if isinstance(value, Path) else value

    return dict(plain(study.model_dump(include=names)))


def _relative(file: Path, study_file: Path) -> str:
    """Results get shared, and should not show the folders of the machine that made them."""
    file, folder = file.resolve(), study_file.resolve().parent
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name
