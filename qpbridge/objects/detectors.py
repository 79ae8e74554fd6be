"""Cells in the GeoJSON of other detectors, which often leave them untyped or call them annotations."""

import logging
import re
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Flags, Integers, Shapes
from qpbridge.objects.table import TYPE_NAMES, stable_ids

_FEWEST_CELLS = 20
# A file gives no pixel size. At 0.25 µm/px, these are 20 and 100 µm.
_USUAL_WIDTH_PX, _GREATEST_WIDTH_PX = 80, 400
_LEAST_VARIATION = 0.05  # in area; tiles and spots have none
_CLASS_KEYS = ("class", "class_name", "cell_type", "celltype", "phenotype", "type_name", "type")
_NO_MEASUREMENT = re.compile(
    r"(.*[ _.])?(f?id|index|label|[xy])|grid(row|column)|name|color(rgb)?", re.IGNORECASE
)


def plain_properties(properties: dict[str, Any]) -> dict[str, Any]:
    """The class and measurements, under QuPath's keys, of a feature that has a property for each column."""
    named = {key.casefold(): value for key, value in properties.items() if type(value) in (str, int)}
    if str(named.get("type")).casefold() in ("polygon", *TYPE_NAMES):
        del named["type"]
    numbers = {
        key: value
        for key, value in properties.items()
        if type(value) in (int, float)
        and key.casefold() not in (*_CLASS_KEYS, "classification")
        and not _NO_MEASUREMENT.fullmatch(key)
    }
    return {
        "classification": next((named[k] for k in _CLASS_KEYS if k in named), None),
        "measurements": numbers,
    }


def with_cells(objects: gpd.GeoDataFrame, doubtful: Flags, name: str) -> tuple[gpd.GeoDataFrame, Integers]:
    """Make detections of the `doubtful` annotations if they look like cells. Also each row's earlier place.

    A shape of many parts becomes a detection for each. `name` is the file's.
    """
    outlines, kinds = objects["outline"].to_numpy(), shapely.get_type_id(objects["outline"].to_numpy())
    # A person's counting points look just like CellViT's centroids, so only the file's name can tell.
    is_counted = (kinds == shapely.GeometryType.MULTIPOINT) & ("cell_detection" not in name)
    rows = np.flatnonzero(doubtful & ~is_counted & (shapely.get_dimensions(outlines) != 1))
    parts, owners = shapely.get_parts(outlines[rows], return_index=True)
    owners = rows[owners]
    is_cell = _are_cells(parts, owners)
    if not is_cell.any():
        return objects, np.arange(len(objects))
    logging.getLogger(__name__).warning(
        f"{name}: {is_cell.sum():,} cell-sized shapes are read as detections."
    )
    parts, owners = parts[is_cell], owners[is_cell]
    counts = np.bincount(owners, minlength=len(objects))
    places = np.repeat(np.arange(len(objects)), np.maximum(counts, 1))
    objects, found, shared = (
        objects.take(places).reset_index(drop=True),
        counts[places] > 0,
        counts[places] > 1,
    )
    outlines = outlines[places]
    outlines[found] = parts
    objects.loc[shared, objects.select_dtypes("float").columns] = np.nan  # they were of all the parts
    return objects.assign(
        outline=outlines,
        object_type=objects["object_type"].mask(found, "detection"),
        object_id=stable_ids(objects["object_id"].mask(shared), f"parts of {name} {len(places)}"),
    ), places


def with_nuclei(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """InstanSeg writes a cell and its nucleus as two detections, which would count as two cells."""
    classes = objects["classification"].where(objects["object_type"] == "detection")
    if set(classes.dropna().unique()) != {"Cells", "Nuclei"}:
        return objects
    outlines, nuclei = objects["outline"].to_numpy(), objects["nucleus"].to_numpy().copy()
    cell_rows, nucleus_rows = (np.flatnonzero(classes == name) for name in ("Cells", "Nuclei"))
    nucleus_rows = nucleus_rows[np.argsort(-shapely.area(outlines[nucleus_rows]), kind="stable")]
    inside = shapely.point_on_surface(outlines[nucleus_rows])
    held, holders = shapely.STRtree(outlines[cell_rows]).query(inside, "intersects")
    paired, largest = np.unique(holders, return_index=True)
    nuclei[cell_rows[paired]] = outlines[nucleus_rows[held[largest]]]
    objects = objects.assign(
        nucleus=gpd.GeoSeries(nuclei, objects.index),
        object_type=objects["object_type"].mask(classes == "Cells", "cell"),
        classification=objects["classification"].mask(classes.notna()),
    )
    return objects.drop(objects.index[nucleus_rows[held]]).reset_index(drop=True)


def _are_cells(parts: Shapes, owners: Integers) -> Flags:
    """None of them, unless many are small and differ in size. A shape's parts all are, or none is."""
    bounds, areas = shapely.bounds(parts), shapely.area(parts)
    widths = pd.Series((bounds[:, 2:] - bounds[:, :2]).max(axis=1))
    # One clump of merged nuclei must not cost a class all of its cells.
    large = widths > _GREATEST_WIDTH_PX
    sums = pd.DataFrame({"large": areas * large, "small": areas * ~large}).groupby(owners).transform("sum")
    small = np.asarray((sums["large"] <= sums["small"]) & widths.notna())
    if small.sum() < _FEWEST_CELLS or widths[small].median() > _USUAL_WIDTH_PX:
        return np.zeros(len(parts), bool)
    # The outlines of a tissue mask are many specks and a few large pieces, which hold none of the specks.
    holders = shapely.STRtree(shapely.centroid(parts[small])).query(parts[~small], "contains")[0]
    is_mask = np.delete(areas[~small], holders).sum() > areas[small].sum()
    is_grid = areas[small].std() < _LEAST_VARIATION * areas[small].mean()
    return np.asarray(small & (not is_mask and not is_grid))
