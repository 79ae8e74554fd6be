"""Groovy scripts, run by QuPath on a scratch copy of an image or a project."""

import json
import logging
import math
import shutil
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import geopandas as gpd

from qpbridge.errors import InputError, QuPathError, listing
from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.ids import UUID_PATTERN
from qpbridge.qupath.install import script_path
from qpbridge.qupath.launcher import Limits, launch
from qpbridge.qupath.project import ProjectImage, read_project
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.settings import checked_settings

__all__ = ["Job", "Limits", "Outcome", "Step", "run_jobs", "run_on_project", "run_steps"]

_NO_LIMITS = Limits()


@dataclass(frozen=True)
class Step:
    """One of our scripts by its name, or one of yours by its `Path`. A wrong setting is refused at once."""

    script: str | Path
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checked_settings(self.path, self.settings)

    @property
    def path(self) -> Path:
        return self.script.absolute() if isinstance(self.script, Path) else script_path(self.script)


@dataclass(frozen=True)
class Job:
    """The arguments of `run_steps`."""

    image: ProjectImage | Path
    steps: Sequence[Step]
    pixel_size_um: float | None = None
    objects: gpd.GeoDataFrame | None = None


@dataclass(frozen=True)
class Outcome:
    image: str
    notes: list[str]  # what each finished step said
    error: str | None
    objects: gpd.GeoDataFrame | None = None


def run_steps(
    image: ProjectImage | Path,
    steps: Sequence[Step],
    *,
    pixel_size_um: float | None = None,
    objects: gpd.GeoDataFrame | None = None,
    limits: Limits = _NO_LIMITS,
) -> gpd.GeoDataFrame:
    """All objects after the steps, which start from the bare image, its project's classifiers and `objects`.

    Each region among `objects` gets all of its cells, also where it overlaps another. Without
    `pixel_size_um`, the project's calibration holds, else the file's.
    """
    [outcome] = run_jobs([Job(image, steps, pixel_size_um, objects)], limits)
    for note in outcome.notes:
        logging.getLogger(__name__).info(f"{outcome.image}: {note}")
    if outcome.error:
        raise QuPathError(outcome.error)
    return outcome.objects


def run_jobs(jobs: Sequence[Job], limits: Limits = _NO_LIMITS) -> list[Outcome]:
    """Several calls of `run_steps` in one launch of QuPath. A job that fails does not stop the others."""
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(jobs))]
        requests = [_prepare(job, folder) for job, folder in zip(jobs, folders, strict=True)]
        outcomes = _run(requests, Path(scratch), limits)
        return [
            outcome if outcome.error else Outcome(outcome.image, outcome.notes, None, _collect(job, folder))
            for job, folder, outcome in zip(jobs, folders, outcomes, strict=True)
        ]


def run_on_project(
    project: Path, steps: Sequence[Step], out: Path, limits: Limits = _NO_LIMITS
) -> list[Outcome]:
    """Copy a project, with its objects, to the new folder `out`, and run the steps on every image there.

    An image that fails stays as it was. The objects are in the copy, not in the outcomes.
    """
    images = read_project(project)
    if not images:
        raise InputError(f"{project} has no images. Add some in QuPath.")
    if out.exists():
        raise InputError(f"{out} already exists. Choose a new folder.")
    source = images[0].project
    copy = out.absolute() / source.name
    requests = [
        _request(Job(image, steps)) | {"project": str(copy), "entry_id": str(image.entry_id)}
        for image in images
    ]
    out.mkdir(parents=True)
    shutil.copyfile(source, copy)
    for name in ("data", "classifiers", "resources"):
        _copy_folder(source.parent / name, out / name)
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        return _run(requests, Path(scratch), limits)


def _run(requests: list[dict[str, Any]], scratch: Path, limits: Limits) -> list[Outcome]:
    records = [scratch / f"status-{number}.json" for number in range(len(requests))]
    jobs = [request | {"status": str(record)} for request, record in zip(requests, records, strict=True)]
    ending = launch("run_jobs", {"jobs": jobs}, scratch, limits)
    outcomes = []
    for request, record in zip(requests, records, strict=True):
        status: dict[str, Any] = json.loads(record.read_bytes()) if record.exists() else {"error": ending}
        where = ", step ".join(filter(None, [request["name"], status.get("step")]))
        error = f"{where}: {status['error']}" if "error" in status else None
        outcomes.append(Outcome(request["name"], status.get("notes", []), error))
    return outcomes


def _request(job: Job) -> dict[str, Any]:
    entry = job.image if isinstance(job.image, ProjectImage) else None
    slide = job.image.slide if isinstance(job.image, ProjectImage) else job.image
    size = job.pixel_size_um
    if size is not None and not 0 < size < math.inf:
        raise InputError(f"The pixel size given for {job.image.name} is {size}. Give it in µm, above 0.")
    return {
        "name": job.image.name,
        "slide": slide and str(slide.absolute()),
        "server_builder": json.dumps(entry.server_builder) if entry and entry.server_builder else None,
        "pixel_size_um": [float(size)] * 2 if size else entry and entry.pixel_size_um,
        "steps": [
            {
                "name": step.path.stem,
                "path": str(step.path),
                "settings": checked_settings(step.path, step.settings),
            }
            for step in job.steps
        ],
    }


def _prepare(job: Job, folder: Path) -> dict[str, Any]:
    """Make the folder of a scratch project. QuPath adds the rest."""
    folder.mkdir()
    if isinstance(job.image, ProjectImage):
        _copy_folder(job.image.project.parent / "classifiers", folder / "classifiers")
    request = _request(job) | {"project": str(folder)}
    if job.objects is not None and len(job.objects):
        request["objects"] = _hand_over(job.objects, folder / "given.geojson")
    return request


def _copy_folder(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile)


def _hand_over(objects: gpd.GeoDataFrame, geojson: Path) -> dict[str, Any]:
    """Write the objects, and describe what GeoJSON cannot hold: their parents and the TMA grid."""
    given = objects["object_id"]
    if given.isna().any() or given.duplicated().any():
        raise InputError("Each object for QuPath needs an object_id of its own.")
    objects = _with_ids(objects, _stand_in_ids(objects))
    write_geojson(objects, geojson)
    cores = objects[objects["object_type"] == "tmaCore"].sort_values(["grid_row", "grid_column"])
    rows, columns = cores["grid_row"].nunique(), cores["grid_column"].nunique()
    if rows * columns != len(cores):
        raise InputError(
            f"The cores {listing(cores['name'])} do not fill a grid. Give them all, or use annotations."
        )
    return {
        "geojson": str(geojson),
        "parents": dict(zip(objects["object_id"], objects["parent_id"].fillna(""), strict=True)),
        "grid": cores["object_id"].tolist(),
        "grid_columns": columns,
    }


def _stand_in_ids(objects: gpd.GeoDataFrame) -> dict[str, str]:
    """QuPath takes only UUIDs."""
    other = objects["object_id"][~objects["object_id"].str.fullmatch(UUID_PATTERN)]
    return {name: str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in other}


def _with_ids(objects: gpd.GeoDataFrame, new: Mapping[str, str]) -> gpd.GeoDataFrame:
    columns = (objects["object_id"], objects["parent_id"])
    return (
        objects.assign(**{ids.name: ids.mask(ids.isin(new), ids.map(new)) for ids in columns})
        if new
        else objects
    )


def _collect(job: Job, folder: Path) -> gpd.GeoDataFrame:
    [image] = read_project(folder)
    objects = read_qpdata(image)
    if job.objects is not None:
        objects = _with_ids(objects, {ours: given for given, ours in _stand_in_ids(job.objects).items()})
    objects.loc[:, "project"] = str(job.image.project) if isinstance(job.image, ProjectImage) else None
    return objects
