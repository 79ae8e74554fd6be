"""Which object holds which: from stored parents where a source has them, else by position."""

import json
from collections.abc import Mapping
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from qpanalysis.arrays import Flags, Integers
from qpbridge.objects.rois import repaired
from qpbridge.objects.table import PLANE_COLUMNS, object_table, parent_rows, positions

_REGIONS = ["tmaCore", "annotation"]


def hierarchy_table(
    columns: Mapping[str, Any],
    parents: Integers,
    measurements: pd.DataFrame | None = None,
    planes: Integers | None = None,
) -> gpd.GeoDataFrame:
    """The object table of one image of a project, the same in whatever order its objects come.

    `parents` is the row of each object's parent, -1 at the top. `planes` is rows of z, t.
    Fills `parent_id`, `core` and `case_id`. Cores come first in grid order, then annotations, then the
    rest, from the top of the image down.
    """
    objects = completed(object_table(columns, measurements), planes)
    objects["parent_id"] = objects["object_id"].array.take(parents, allow_fill=True)
    objects["core"] = _core_labels(objects, parents)
    left, top, *_ = shapely.bounds(objects["outline"].to_numpy()).T
    keys = {
        "rank": (objects["object_type"] != "tmaCore").to_numpy(int) + ~objects["object_type"].isin(_REGIONS),
        **{name: objects[name] for name in ("grid_row", "grid_column")},
        "top": top,
        "left": left,
        "id": objects["object_id"],
    }
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    return objects.take(order.to_numpy()).reset_index(drop=True)


def completed(objects: gpd.GeoDataFrame, planes: Integers | None = None) -> gpd.GeoDataFrame:
    """With valid outlines for cores and annotations, the cores' case IDs, and any planes."""
    outlines, is_region = objects["outline"].to_numpy().copy(), objects["object_type"].isin(_REGIONS)
    outlines[is_region] = repaired(outlines[is_region])
    stored = objects["metadata"][objects["object_type"] == "tmaCore"].dropna().map(json.loads)
    # QuPath called it Unique ID before 0.4.
    case_ids = stored.map(lambda items: items.get("Case ID", items.get("Unique ID")) or None).astype("str")
    objects = objects.assign(outline=outlines, case_id=objects["case_id"].fillna(case_ids))
    if planes is not None and planes.any():
        objects[PLANE_COLUMNS] = planes.astype(float)
    return objects


def place_by_position(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """For one image's objects: give those without a parent the smallest region that holds them.

    A region holds a detection whose centre is in it, and an annotation that is wholly in it.
    """
    types, outlines = objects["object_type"], objects["outline"].to_numpy()
    regions = np.flatnonzero(types.isin(_REGIONS) & (shapely.area(outlines) > 0))
    if not len(regions):
        return objects
    parents = parent_rows(objects)
    orphans = np.flatnonzero((parents < 0) & (types != "tmaCore"))
    is_annotation = (types == "annotation").to_numpy()
    probes = np.where(is_annotation[orphans], outlines[orphans], _centre_points(objects, orphans))
    holders, held = shapely.STRtree(probes).query(outlines[regions], "covers")
    holders, held = regions[holders], orphans[held]
    # Ranking all regions by size leaves no two of them holding each other.
    size = np.lexsort((is_annotation * -1, shapely.area(outlines))).argsort()
    fits = (size[holders] > size[held]) | ~is_annotation[held]
    for plane in objects.columns.intersection(PLANE_COLUMNS):
        places = objects[plane].to_numpy()
        fits &= (places[holders] == places[held]) | ~is_annotation[holders]
    _choose(parents, held[fits], holders[fits], size[holders[fits]])
    parent_ids = pd.Series(objects["object_id"].array.take(parents, allow_fill=True), objects.index)
    cores = pd.Series(_core_labels(objects, parents), objects.index)
    return objects.assign(
        parent_id=objects["parent_id"].fillna(parent_ids), core=objects["core"].fillna(cores)
    )


def ancestors(parents: Integers, wanted: Flags) -> Integers:
    """The row of each object's nearest `wanted` ancestor, itself included; -1 if it has none."""
    nearest = np.append(np.where(wanted, np.arange(len(parents)), parents), -1)
    for _ in range(len(parents).bit_length()):
        if np.array_equal(further := nearest[nearest], nearest):
            break
        nearest = further
    return np.where(np.append(wanted, False)[nearest], nearest, -1)[:-1]


def _core_labels(objects: gpd.GeoDataFrame, parents: Integers) -> Any:
    """By ancestry; else by position, since edits through Paquo and some scripts detach cells from cores."""
    is_core, outlines = (objects["object_type"] == "tmaCore").to_numpy(), objects["outline"].to_numpy()
    cores = ancestors(parents, is_core)
    if is_core.any():
        loose, core_rows = np.flatnonzero(cores < 0), np.flatnonzero(is_core)
        points = _centre_points(objects, loose)
        holders, held = shapely.STRtree(points).query(outlines[core_rows], "covers")
        distances = shapely.distance(shapely.centroid(outlines[core_rows])[holders], points[held])
        holders, held = core_rows[holders], loose[held]
        # An annotation of the whole slide has its centre in some core, but is not of that core.
        fits = (objects["object_type"] != "annotation").to_numpy()[held]
        shared = shapely.area(shapely.intersection(outlines[held[~fits]], outlines[holders[~fits]]))
        fits[~fits] = shared >= shapely.area(outlines[held[~fits]]) / 2
        _choose(cores, held[fits], holders[fits], distances[fits])
    return objects["name"].array.take(cores, allow_fill=True)


def _centre_points(objects: gpd.GeoDataFrame, rows: Integers) -> Any:
    places = positions(objects[["outline", "nucleus"]].iloc[rows])
    return np.where(np.isnan(places[:, 0]), None, shapely.points(np.nan_to_num(places)))


def _choose(chosen: Integers, rows: Integers, candidates: Integers, costs: Any) -> None:
    """Give each row its candidate of least cost."""
    order = np.argsort(costs, kind="stable")
    distinct, first = np.unique(rows[order], return_index=True)
    chosen[distinct] = candidates[order][first]


def with_grid(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """For one image's objects: recover a grid that an export lost, if labels such as `B-3` fill one exactly.

    Which half of a label names the row, and which way each runs, is told from where the cores lie.
    """
    cores = objects[objects["object_type"] == "tmaCore"]
    halves = cores["name"].str.extract(r"^([^-]+)-([^-]+)$")
    is_full = len(cores) == halves.nunique().prod() and not halves.duplicated().any()
    if cores.empty or cores["grid_row"].notna().any() or halves.isna().any(axis=None) or not is_full:
        return objects
    places = pd.DataFrame(positions(cores), cores.index, ["x", "y"])
    first, second = (places.groupby(halves[half]).transform("mean") for half in halves)
    first_is_row = np.ptp(first["y"]) + np.ptp(second["x"]) >= np.ptp(first["x"]) + np.ptp(second["y"])
    rows, columns = (first, second) if first_is_row else (second, first)
    grid_row, grid_column = (
        (mean.rank(method="dense") - 1).astype("Int32") for mean in (rows["y"], columns["x"])
    )
    return objects.assign(grid_row=grid_row, grid_column=grid_column)
