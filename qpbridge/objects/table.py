"""The one table that every source of objects becomes: a row an object, outlines in QuPath's pixels."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Integers
from qpanalysis.shapes import centres
from qpbridge.objects.ids import id_texts

COLUMNS = {
    "project": "str",
    "image": "str",
    "object_id": "str",
    "object_type": "str",  # tmaCore, annotation, cell, detection or tile
    "name": "str",
    "classification": "str",  # in full, such as `Tumor: Positive`
    "parent_id": "str",  # empty at the top level
    "core": "str",  # the label of the core that holds the object, however deep; a core's own label
    "outline": "geometry",
    "nucleus": "geometry",
    "missing": "boolean",  # this and the next three describe cores
    "grid_row": "Int32",  # from 0
    "grid_column": "Int32",
    "case_id": "str",
    "metadata": "str",  # a JSON object
}
PLANE_COLUMNS = ["Z index", "Time index"]  # measurements, present only if some object is off the first plane
# What each type is called in any version's GeoJSON and tables, in lower case.
TYPE_NAMES = {
    **dict.fromkeys(["tmacore", "tma core", "tma_core", "tmacoreobject"], "tmaCore"),
    **{
        name: kind
        for kind in ("annotation", "cell", "detection", "tile", "root")
        for name in (kind, f"path{kind}object")
    },
}
OUR_PREFIX = "qpbridge: "  # of the measurements that we write


def object_table(columns: Mapping[str, Any], measurements: pd.DataFrame | None = None) -> gpd.GeoDataFrame:
    """From any of `COLUMNS`, each a sequence or one value for all rows. `outline` sets the row count."""
    rows = pd.RangeIndex(len(columns["outline"]))
    fixed = {}
    for name, kind in COLUMNS.items():
        values = columns.get(name)
        values = values.array if isinstance(values, pd.Series) else values
        if kind == "geometry":
            fixed[name] = gpd.GeoSeries(np.full(len(rows), None) if values is None else values, rows)
        else:
            fixed[name] = pd.Series(values, rows, kind)
    table = gpd.GeoDataFrame(fixed, geometry="outline")
    if measurements is None:
        return table
    renamed = {name: f"{name} (measurement)" for name in COLUMNS}
    return pd.concat([table, measurements.set_axis(rows).rename(columns=renamed)], axis=1)


def join_tables(tables: Iterable[gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    """One table below another. A measurement that some lack is NaN there."""
    return pd.concat([object_table({"outline": []}), *tables], ignore_index=True)


def measurement_names(objects: gpd.GeoDataFrame) -> list[str]:
    return [name for name in objects.columns if name not in COLUMNS]


def positions(objects: gpd.GeoDataFrame) -> np.ndarray[Any, Any]:
    """Rows of x, y: the centroid of the nucleus where there is one, as in QuPath, else of the outline."""
    nuclei = objects["nucleus"].to_numpy()
    return centres(np.where(shapely.is_geometry(nuclei), nuclei, objects["outline"].to_numpy()))


def parent_rows(objects: gpd.GeoDataFrame) -> Integers:
    """Each object's parent, as a row; -1 where the table lacks it."""
    codes, distinct = pd.factorize(pd.concat([objects["object_id"], objects["parent_id"]]))
    rows = np.full(len(distinct) + 1, -1)
    rows[codes[: len(objects)]] = np.arange(len(objects))
    rows[-1] = -1
    return np.asarray(rows[codes[len(objects) :]])


def metadata_text(items: Mapping[str, str | None]) -> str | None:
    """The `metadata` column's value for an object's keys and values."""
    present = {key: value for key, value in items.items() if key is not None and value is not None}
    return json.dumps(present, ensure_ascii=False, sort_keys=True) if present else None


def stable_ids(ids: pd.Series, source: str) -> pd.Series:
    """Fill gaps with UUIDs that depend only on `source` and the row, so that every reading agrees."""
    rows = np.flatnonzero(ids.isna())
    if not len(rows):
        return ids
    words = np.frombuffer(hashlib.shake_128(source.encode()).digest(16 * len(ids)), ">u8").reshape(-1, 2)
    return ids.fillna(id_texts(words[rows]).set_axis(ids.index[rows]))
