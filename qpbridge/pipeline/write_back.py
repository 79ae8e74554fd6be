"""A run's results as changes to the user's QuPath projects."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd

from qpbridge.errors import listing
from qpbridge.objects.table import OUR_PREFIX, join_tables
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.edits import Current, current_images, stale_regions
from qpbridge.pipeline.review_queue import queue_measurements, write_queue
from qpbridge.pipeline.sections import WHOLE_IMAGE, Section, by_image
from qpbridge.pipeline.state import State
from qpbridge.qupath.install import find_installation
from qpbridge.qupath.results import Changes, write_image, write_manifest
from qpbridge.qupath.writing import apply_results
from qpbridge.tables import read_table, write_csv

_STALE = "stale_regions.csv"


@dataclass(frozen=True)
class _Parts:
    """One image's changes, with the large tables still in the cache."""

    now: Current
    made: list[tuple[Table, str | None]]  # each with its parent's ID
    replaces_ours: bool
    values: pd.DataFrame  # of regions
    cell_values: list[tuple[Table, ...]]


def _results_folders(state: State) -> dict[Path, Path]:
    """For each project, where its results go within the folder of outputs."""
    projects = list(dict.fromkeys(image.entry.project for image in state.images if image.entry))
    if len(projects) == 1:
        return {projects[0]: Path("qupath")}
    return {project: Path("qupath", f"{n}-{project.parent.name}") for n, project in enumerate(projects, 1)}


def write_changes(state: State, folder: Path) -> None:
    """They go by ID onto the projects as they are now. A region that was edited meanwhile gets none."""
    current = current_images(state)
    if stale := stale_regions(state, current):
        write_csv(pd.DataFrame(stale.items(), columns=["region", "reason"]), folder / _STALE)
    folders = {project: folder / subfolder for project, subfolder in _results_folders(state).items()}
    parts = {
        image.name: _parts(state, members, now, stale)
        for image, members in by_image(state.sections).items()
        if (now := current.get(image.name))
    }
    for project, own in folders.items():
        write_queue(state, project, own)
        read = [(one.now.entry, one.now.inventory.digest) for one in parts.values()]
        write_manifest(own, [(entry, digest) for entry, digest in read if entry.project == project])
    jobs = {name: partial(_pack, folders[one.now.entry.project], one) for name, one in parts.items()}
    state.runner.write("Writing for QuPath", jobs, [table for one in parts.values() for table, _ in one.made])


def apply_changes(state: State, folder: Path, *, now: bool) -> list[str]:
    """Put what `write_changes` wrote into the projects if we may and can, and say where it is."""
    said = []
    if (folder / _STALE).is_file():
        said.append(
            "Some regions were edited during the run, and get no results in QuPath: "
            f"{listing(read_table(folder / _STALE)['region'])}. They are listed in {folder / _STALE}. "
            "The tables have them as they were; run again to bring them up to date."
        )
    for project, subfolder in _results_folders(state).items():
        if now and find_installation():
            apply_results(project, folder / subfolder)
            said.append(
                f"The results are in {project}. "
                "If QuPath has it open, use File > Reload data, and do not save first."
            )
        else:
            said.append(
                f"To see the results in QuPath, run its script import_results.groovy on {folder / subfolder}."
            )
    return said


def _parts(state: State, members: list[Section], now: Current, stale: Container[str]) -> _Parts:
    sections = [section for section in members if section.region not in stale]
    made = [
        (table, None if s.object_id == WHOLE_IMAGE else s.object_id)
        for s in sections
        for table in (s.cells.table if s.cells and s.cells.ours else None, *s.drawings)
        if table
    ]
    # After a failure, what an earlier run found on this image may be all that there is.
    lost = all(section.problem and section.problem.failed for section in members)
    values = _measurements(state, [section for section in members if section.object_id])
    if outdated := {section.object_id for section in members if section.region in stale}:
        tables = now.inventory.outlines.load(["object_id"]), *now.grid
        deleted = outdated.difference([WHOLE_IMAGE], *(table["object_id"] for table in tables))
        values.loc[values.index.isin(outdated)] = float("nan")
        values = values[~values.index.isin(deleted)]
    of_cells = [section.cell_values for section in sections if section.cell_values]
    return _Parts(now, made, bool(made or now.grid or not lost), values, of_cells)


def _pack(folder: Path, parts: _Parts) -> None:
    now = parts.now
    made = (_with_parent(table.load(), parent) for table, parent in parts.made)
    removed = now.inventory.our_ids.load()["object_id"].tolist() if parts.replaces_ours else []
    values = pd.concat([parts.values, *map(_cell_values, parts.cell_values)])
    values = values[~values.index.duplicated(keep=False)]  # a cell in two regions has no one value
    changes = Changes(
        now.entry, now.inventory.digest, join_tables(now.grid), removed, values, added_in_parts=made
    )
    write_image(folder, changes)


def _with_parent(objects: gpd.GeoDataFrame, parent: str | None) -> gpd.GeoDataFrame:
    return objects.assign(parent_id=pd.Series(parent, objects.index, "str"))


def _measurements(state: State, sections: list[Section]) -> pd.DataFrame:
    """A row for every region, so that a value that no longer holds is cleared."""
    if not sections:
        return pd.DataFrame()
    values = pd.DataFrame([section.values for section in sections], [s.region for s in sections], dtype=float)
    if state.region_kind == "cores":
        values["measured"] = [section.problem is None for section in sections]
    if state.predictions:
        outcome, table = state.predictions
        for column in table.filter(regex="probability$|predicted$"):
            numbers = (
                table[column].map({outcome.positive: 1, outcome.negative: 0})
                if "predicted" in column
                else table[column]
            )
            values[f"{outcome.name} {outcome.positive}, {column.replace('_', ' ')}"] = numbers
    values = values.assign(**queue_measurements(state, sections))
    return values.astype(float).add_prefix(OUR_PREFIX).set_axis([section.object_id for section in sections])


def _cell_values(tables: Sequence[Table]) -> pd.DataFrame:
    values = pd.concat([table.load().set_index("object_id") for table in tables], axis=1)
    return values.rename(columns=lambda name: name if name == "classification" else OUR_PREFIX + name)
