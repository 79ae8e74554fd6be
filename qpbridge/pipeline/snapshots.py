"""A small summary of an image's objects as a run used them, and the edits that tell two such apart."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpbridge.objects.classes import has_class
from qpbridge.objects.fingerprints import Hashes, class_codes, fingerprints, mix
from qpbridge.objects.table import join_tables, object_table, positions
from qpbridge.pipeline.annotations import USABLE
from qpbridge.pipeline.cache import Table
from qpbridge.pipeline.sections import Section, by_image
from qpbridge.pipeline.state import State

EXCLUDED, INCLUDED, REDRAWN, RELABELLED, RECLASSIFIED, CELLS_CHANGED = (
    "excluded",
    "included",
    "outline redrawn",
    "relabelled",
    "cells reclassified",
    "cells added or deleted",
)
Change = tuple[str, str, str]  # its region, kind and detail
_Places = Mapping[str, tuple[str | None, shapely.Geometry]]  # each region's ID and outline


@dataclass(frozen=True)
class Drawn:
    """A core or an annotation."""

    region: str
    what: str  # in words, with its class or case ID
    shape: int  # a hash
    missing: bool = False
    effect: str = REDRAWN  # the kind of edit that adding it is
    moot: bool = False  # we made it, or it is a mere note


@dataclass(frozen=True)
class Census:
    """One region's cells."""

    shapes: int = 0  # a hash of them all
    labels: int = 0  # the same, with each one's class
    classes: dict[str, int] = field(default_factory=dict)
    ours: bool = True


@dataclass(frozen=True)
class Snapshot:
    block: str
    outlines: dict[str, Drawn]  # by ID; cores by their place, which outlasts dearraying again
    cells: dict[str, Census]  # by region
    used: bool = True

    @property
    def users_cells(self) -> int:
        """A hash, whichever regions they fall in."""
        return sum(one.labels for one in self.cells.values() if not one.ours) % 2**64


def take_snapshots(state: State) -> dict[str, Snapshot]:
    """By image. They hold what we made too, since that is what the user will edit."""
    images = by_image(state.sections)
    tasks = {
        image.name: partial(
            _censuses,
            state.inventories[image.name].cells,
            {s.region: s.cells.table for s in sections if s.cells and s.cells.ours},
            _places(sections),
            image.block,
        )
        for image, sections in images.items()
        if not state.study.cell_table
        and (state.inventories[image.name].cells.rows or any(s.cells for s in sections))
    }
    cells = state.runner.run_or_stop("Looking for edits", tasks)
    return {
        image.name: Snapshot(image.block, dict(_outlines(state, sections)), cells.get(image.name, {}))
        for image, sections in images.items()
    }


def changes(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Where both sides are ours, a difference comes from the settings and is no edit."""
    if before.used != after.used:
        kind, where = (INCLUDED, "back in") if after.used else (EXCLUDED, "no longer in")
        yield after.block, kind, f"the image is {where} the study"
    yield from _outline_changes(before.outlines, after.outlines)
    for region in before.cells | after.cells if before.users_cells != after.users_cells else ():
        old, new = before.cells.get(region, Census()), after.cells.get(region, Census())
        if old.labels != new.labels and not (old.ours and new.ours):
            net = Counter(new.classes)
            net.subtract(old.classes)
            detail = ", ".join(f"{name} {count:+}" for name, count in sorted(net.items()) if count)
            kind = RECLASSIFIED if old.shapes == new.shapes else CELLS_CHANGED
            yield region, kind, detail or "as many of each class as before"


def _outline_changes(before: Mapping[str, Drawn], after: Mapping[str, Drawn]) -> Iterator[Change]:
    # An annotation that was exported again may have a new ID, and is the same all the same.
    old_looks, new_looks = ({(one.what, one.shape) for one in side.values()} for side in (before, after))
    for key, old in before.items():
        if key not in after and not old.moot and (old.what, old.shape) not in new_looks:
            opposite = {EXCLUDED: INCLUDED, INCLUDED: EXCLUDED}.get(old.effect, old.effect)
            yield old.region, opposite, f"{old.what} deleted"
    for key, new in after.items():
        if key not in before:
            if not new.moot and (new.what, new.shape) not in old_looks:
                yield new.region, new.effect, f"{new.what} added"
        elif not ((old := before[key]).moot and new.moot):
            if old.missing != new.missing:
                kind, mark = (EXCLUDED, "missing") if new.missing else (INCLUDED, "valid")
                yield new.region, kind, f"{new.what} marked {mark}"
            if old.shape != new.shape:
                yield new.region, REDRAWN, f"{new.what} moved or reshaped"
            if old.what != new.what:
                kind = RELABELLED if new.effect in (old.effect, REDRAWN) else new.effect
                yield new.region, kind, f"{old.what} is now {new.what}"


def _outlines(state: State, sections: Sequence[Section]) -> Iterator[tuple[str, Drawn]]:
    image = sections[0].image
    grid = [state.grids[image.name]] if image.name in state.grids else []
    if not (grid or state.inventories[image.name].outlines.rows):
        return
    users = state.inventories[image.name].outlines.load()
    table = join_tables([users, *grid])
    places, classes = _places(sections), table["classification"]
    is_region = table["object_id"].isin([section.object_id for section in sections])
    is_note = (table["object_type"] == "annotation") & classes.isna() & (state.region_kind == "cores")
    table = table.assign(
        region=_regions(
            table["object_id"], table["outline"].representative_point().array, places, image.block
        ),
        shape=_shapes(table),
        moot=(table.index >= len(users)) | is_note,
        effect=np.select(
            [has_class(classes, state.study.regions.ignore), has_class(classes, [USABLE]) | is_region],
            [EXCLUDED, INCLUDED],
            REDRAWN,
        ),
    ).fillna({"missing": False, "name": "", "case_id": "", "classification": ""})
    for row in table.itertuples():
        if row.object_type == "tmaCore":
            key = row.object_id if pd.isna(row.grid_row) else f"core {row.grid_row} {row.grid_column}"
            words = ["core", row.name, row.case_id and f"of {row.case_id}", row.classification]
        else:
            key, words = row.object_id, [row.classification, "annotation"]
        what = " ".join(filter(None, words))
        yield key, Drawn(row.region, what, int(row.shape), bool(row.missing), row.effect, row.moot)


def _censuses(users: Table, ours: Mapping[str, Table], places: _Places, block: str) -> dict[str, Census]:
    cells = users.load()
    regions = _regions(cells["parent_id"], shapely.points(positions(cells)), places, block)
    return {region: _census(table.load(), ours=True) for region, table in ours.items()} | {
        region: _census(inside, ours=False) for region, inside in cells.groupby(regions)
    }


def _census(cells: gpd.GeoDataFrame, *, ours: bool) -> Census:
    shapes, classes = _shapes(cells), cells["classification"]
    counts = classes.fillna("unclassified").value_counts().sort_index().to_dict()
    return Census(int(shapes.sum()), int(mix(shapes + class_codes(classes)).sum()), counts, ours)


def _places(sections: Sequence[Section]) -> _Places:
    return {section.region: (section.object_id, section.outline) for section in sections}


def _regions(ids: pd.Series, points: object, places: _Places, block: str) -> pd.Series:
    """The region that has each ID, else the one at each point: moving a core moves no cell out of it."""
    tree = shapely.STRtree([outline for _, outline in places.values()])
    row, place = tree.query(np.asarray(points, object), "intersects")
    by_position = pd.Series(np.array([*places], object)[place], ids.index[row]).groupby(level=0).min()
    by_id = {object_id: region for region, (object_id, _) in places.items() if object_id}
    return ids.map(by_id).astype("str").fillna(by_position.astype("str")).fillna(block)


def _shapes(objects: gpd.GeoDataFrame) -> Hashes:
    return fingerprints(object_table({name: objects[name] for name in ("object_type", "outline", "nucleus")}))
