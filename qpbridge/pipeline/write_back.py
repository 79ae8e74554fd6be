"""A run's results as changes to the user's QuPath projects."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path

import pandas as pd

from qpbridge.errors import listing
from qpbridge.objects.table import OUR_PREFIX, join_tables
from qpbridge.pipeline.edits import Current, current_images, stale_regions
from qpbridge.pipeline.review_queue import queue_measurements, write_queue
from qpbridge.pipeline.sections import WHOLE_IMAGE, Section, by_image
from qpbridge.pipeline.state import State
from qpbridge.qupath.install import find_installation
from qpbridge.qupath.results import Changes, write_results
from qpbridge.qupath.writing import apply_results
from qpbridge.tables import read_table, write_csv

_STALE = "stale_regions.csv"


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
    for project, subfolder in _results_folders(state).items():
        write_results(folder / subfolder, _changes(state, project, current, stale))
        write_queue(state, project, folder / subfolder)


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


def _changes(
    state: State, project: Path, current: Mapping[str, Current], stale: Container[str]
) -> Iterator[Changes]:
    for image, members in by_image(state.sections).items():
        if (now := current.get(image.name)) is None or now.entry.project != project:
            continue
        inventory, added = now.inventory, [*now.grid]
        sections = [section for section in members if section.region not in stale]
        for section in sections:
            parent = None if section.object_id == WHOLE_IMAGE else section.object_id
            made = section.cells.table if section.cells and section.cells.ours else None, *section.drawings
            added += [table.load().assign(parent_id=parent) for table in made if table]
        # After a failure, what an earlier run found on this image may be all that there is.
        lost = all(section.problem and section.problem.failed for section in members)
        removed = [] if lost and not added else inventory.our_ids.load()["object_id"].tolist()
        values = _measurements(state, [section for section in members if section.object_id])
        if outdated := {section.object_id for section in members if section.region in stale}:
            tables = inventory.outlines.load(["object_id"]), *now.grid
            deleted = outdated.difference([WHOLE_IMAGE], *(table["object_id"] for table in tables))
            values.loc[values.index.isin(outdated)] = float("nan")
            values = values[~values.index.isin(deleted)]
        of_cells = [_cell_values(section) for section in sections if section.cell_values]
        values = pd.concat([values, *of_cells])
        values = values[~values.index.duplicated(keep=False)]  # a cell in two regions has no one value
        yield Changes(now.entry, inventory.digest, join_tables(added), removed, values)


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


def _cell_values(section: Section) -> pd.DataFrame:
    values = pd.concat([table.load().set_index("object_id") for table in section.cell_values], axis=1)
    return values.rename(columns=lambda name: name if name == "classification" else OUR_PREFIX + name)
