"""What was edited in a project while a run worked on it, and which regions that has made stale."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import geopandas as gpd
import pandas as pd
import shapely

from qpbridge.objects.classes import has_class
from qpbridge.objects.fingerprints import fingerprints
from qpbridge.objects.table import join_tables
from qpbridge.pipeline.annotations import NEST, TISSUE, USABLE
from qpbridge.pipeline.cache import Known
from qpbridge.pipeline.sections import Section, by_image
from qpbridge.pipeline.stages.regions import top_annotations
from qpbridge.pipeline.stages.sources import read_entry
from qpbridge.pipeline.state import Inventory, State
from qpbridge.qupath.project import ProjectImage, read_project
from qpbridge.qupath.results import data_digest


@dataclass(frozen=True)
class Current:
    """An image as its project now has it."""

    entry: ProjectImage
    inventory: Inventory
    grid: list[gpd.GeoDataFrame]  # the cores that this run found, unless the user now has their own


def current_images(state: State) -> dict[str, Current]:
    """By name, without those that were removed. One that was saved meanwhile is read again."""
    projects = {image.entry.project for image in state.images if image.entry}
    now = {(project, entry.entry_id): entry for project in projects for entry in read_project(project)}
    entries = {
        image.name: entry
        for image in state.images
        if image.entry and (entry := now.get((image.entry.project, image.entry.entry_id)))
    }
    tasks = {
        name: partial(read_entry, state.runner.cache, Known((entry, "auto"), digest))
        for name, entry in entries.items()
        if (digest := data_digest(entry)) != state.inventories[name].digest
    }
    inventories = state.inventories | state.runner.run_or_stop("Reading edits", tasks, here=True)
    current = {}
    for name, entry in entries.items():
        taken = name in tasks and "tmaCore" in set(inventories[name].outlines.load()["object_type"])
        current[name] = Current(entry, inventories[name], [] if taken else _grid(state, name))
    return current


def stale_regions(state: State, current: dict[str, Current]) -> dict[str, str]:
    """With the reason. A region is stale on all its serial sections if it is on one."""
    stale: dict[str, str] = {}
    for image, sections in by_image(s for s in state.sections if s.image.entry).items():
        if image.name not in current:
            stale |= {section.region: f"{image.name} was removed" for section in sections}
        elif (now := current[image.name]).inventory != state.inventories[image.name]:
            stale |= {s.region: f"{why} on {image.name}" for s, why in _stale_sections(state, sections, now)}
    return stale


def _stale_sections(state: State, sections: list[Section], now: Current) -> Iterator[tuple[Section, str]]:
    name, settings = sections[0].image.name, state.study.regions
    then = state.inventories[name]
    before = join_tables([then.outlines.load(), *_grid(state, name)])
    after = join_tables([now.inventory.outlines.load(), *now.grid])
    edited, cells = _differing(before, after), _differing(then.cells.load(), now.inventory.cells.load())
    # Other annotations, such as a reviewer's notes, have no bearing on what is measured.
    read = [*settings.include, *settings.ignore, TISSUE, USABLE, NEST]
    bearing = edited["object_id"].isin(top_annotations(edited, state)["object_id"].array)
    bearing = (bearing & (state.region_kind == "images")) | has_class(edited["classification"], read)
    areas = shapely.STRtree(edited.loc[bearing & (edited["object_type"] == "annotation"), "outline"].array)
    points = shapely.STRtree(shapely.centroid(cells["outline"].to_numpy()))
    edited_ids, remaining = set(edited["object_id"]), set(after["object_id"])
    for section in sections:
        if section.object_id in edited_ids:
            yield section, "it was edited" if section.object_id in remaining else "it was deleted"
        elif len(areas.query(section.outline, "intersects")):
            yield section, "an annotation in it was edited"
        elif len(points.query(section.outline, "intersects")):
            yield section, "its cells were edited"


def _grid(state: State, name: str) -> list[gpd.GeoDataFrame]:
    return [state.grids[name]] if name in state.grids else []


def _differing(before: gpd.GeoDataFrame, after: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Objects that were added or deleted, and both versions of each that was edited."""
    marks = [pd.MultiIndex.from_arrays([one["object_id"], fingerprints(one)]) for one in (before, after)]
    return join_tables([before[~marks[0].isin(marks[1])], after[~marks[1].isin(marks[0])]])
