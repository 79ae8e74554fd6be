"""QuPath's measurement tables, TMA results and point lists, which hold positions but no outlines."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpbridge.errors import InputError, listing
from qpbridge.objects.hierarchy import completed
from qpbridge.objects.table import COLUMNS, TYPE_NAMES, metadata_text, object_table, stable_ids
from qpbridge.tables import numbers, parse_numbers, read_table

CENTROID_COLUMNS = ["Centroid X px", "Centroid Y px"]
# Our own headings, and those of each version of QuPath, in lower case.
_HEADINGS = {name: name for name, kind in COLUMNS.items() if kind != "geometry"} | {
    "object id": "object_id",
    "object type": "object_type",
    "class": "classification",
    "tma core": "core",
    "missing core": "missing",
    "case id": "case_id",
    "unique id": "case_id",
    "parent": "parent",
    "roi": "roi",
}
_MICRONS = "(?i)(µ|Âµ|¬µ|\ufffd|u|\\?)m$|microns?$"  # as Windows, macOS and R garble it


def read_export(path: Path, pixel_size_um: float | None = None) -> gpd.GeoDataFrame:
    """Each object as a point. Centroids in µm with no pixel size stay measurements, and outlines are None."""
    table = read_table(path)
    table.columns = table.columns.str.replace("(Â|¬)µ|\ufffd(?=m)", "µ", regex=True)
    headings = {heading.lower(): heading for heading in table.columns}
    if {"x", "y"} <= headings.keys():
        if "color" in headings or headings.keys() <= {"x", "y", "c", "z", "t", "class", "name"}:
            return _points(table.rename(columns=str.lower), path)
        if not any(heading.startswith("centroid") for heading in headings):
            raise InputError(
                f"{path} is a plain cell table, which does not say its units or regions. "
                "Name its columns, units and field size in a study file."
            )
    known = {_HEADINGS[lower]: heading for lower, heading in reversed(headings.items()) if lower in _HEADINGS}
    columns: dict[str, Any] = {name: table[heading] for name, heading in known.items()}
    rest = table.drop(columns=list(known.values()))
    measurements = numeric_columns(rest)
    outlines = _centroids(table, measurements, pixel_size_um, path)
    blank = pd.Series(None, table.index, "str")
    types = _types(columns, table, path)
    names = columns.get("name", blank)
    if "object_type" not in columns:  # then an unnamed object shows its class or type
        names = names.mask(
            (names == columns.get("classification", blank)) | names.str.fullmatch(r"Path\w+Object")
        )
    parents = columns.get("parent", blank)
    parents = parents.mask(parents.isin(["Image", "Root object (Image)"]))
    cores = columns.get("core", parents.where(parents.str.fullmatch(r"[A-Z]{1,2}-\d+|\d+-[A-Z]{1,2}")))
    texts = rest.drop(columns=measurements.columns).assign(Parent=parents)
    columns |= {
        "image": columns.get("image", blank).fillna(path.stem),
        "object_id": stable_ids(columns.get("object_id", blank), f"{path.name} {len(table)}"),
        "object_type": types,
        "name": names,
        "core": names.where(types == "tmaCore", cores),
        "outline": outlines,
        "missing": columns.get("missing", blank).str.lower().map({"true": True, "false": False}),
        "metadata": columns.get("metadata", _metadata(texts)),
    }
    columns |= {name: numbers(columns[name]) for name in ("grid_row", "grid_column") if name in columns}
    return object_table(columns, measurements.drop(columns=CENTROID_COLUMNS, errors="ignore"))


def numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The columns of `read_table` that hold nothing but numbers, as floats."""
    top = table.head(1000)
    # One plain decimal comma, as in 0,5, settles what 1,234 means in the other columns.
    has_decimal_commas = any(
        cells.str.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))").any() for _, cells in top.items()
    )
    found = {}
    for name, cells in table.items():
        cells = cells.str.replace("∞", "inf") if cells.str.endswith("∞").any() else cells
        values = parse_numbers(cells)
        if (values.notna() == cells.notna()).all():
            is_plain = has_decimal_commas or not cells.str.contains(",", regex=False).any()
            found[name] = values if is_plain else numbers(cells)
    return pd.DataFrame(found, table.index)


def _centroids(texts: pd.DataFrame, values: pd.DataFrame, pixel_size_um: float | None, path: Path) -> Any:
    for unit, scale in (("(?i)px$", 1.0), (_MICRONS, pixel_size_um)):
        headings = texts.columns[texts.columns.str.count(unit) > 0]
        pair = [name for axis in "xy" for name in headings[headings.str.match(f"(?i)centroid.{axis}")][:1]]
        if len(pair) < 2:
            continue
        places = np.column_stack([values[name] if name in values else numbers(texts[name]) for name in pair])
        places = places / (scale or np.nan)
        return np.where(np.isfinite(places).all(axis=1), shapely.points(np.nan_to_num(places)), None)
    raise InputError(
        f"{path} has no coordinates: its columns are {listing(texts.columns)}. Export it again with "
        "'Centroid X' and 'Centroid Y', or, for a plain cell table, name its columns in the study file."
    )


def _types(columns: dict[str, Any], table: pd.DataFrame, path: Path) -> pd.Series:
    if "object_type" in columns:
        stated = columns["object_type"]
        types = stated.str.lower().map(TYPE_NAMES).astype("str")
        if len(wrong := stated[types.isna() | (types == "root")]):
            raise InputError(
                f"{path}: row {wrong.index[0]} is of the type '{wrong.iloc[0]}'. "
                "Export cells, detections, tiles, annotations or TMA cores."
            )
        return types
    # Before 0.5 a table held one type, which shows only in its columns.
    if "missing" in columns:
        kind = "tmaCore"
    elif table.columns.str.match("Cell: ").any():
        kind = "cell"
    else:
        kind = "annotation" if table.columns.str.match("Num |Perimeter ").any() else "detection"
    return pd.Series(kind, table.index, "str")


def _metadata(texts: pd.DataFrame) -> pd.Series:
    groups = texts.groupby(list(texts.columns), dropna=False, sort=False).ngroup()
    distinct = texts[~groups.duplicated()].astype(object).where(texts.notna(), None).to_dict("records")
    return groups.map(dict(zip(groups.unique(), map(metadata_text, distinct), strict=True))).astype("str")


def _points(table: pd.DataFrame, path: Path) -> gpd.GeoDataFrame:
    """As QuPath loads them: an annotation for each class, name, colour and plane."""
    places = np.column_stack([numbers(table[axis]) for axis in "xy"])
    if len(wrong := table.index[~np.isfinite(places).all(axis=1)]):
        raise InputError(f"{path} has no x or y in row {listing(wrong)}. Remove those rows.")
    keys = table.reindex(columns=["class", "name", "color", "z", "t"]).astype("str")
    groups = keys.groupby(list(keys.columns), dropna=False, sort=False).ngroup()
    order, firsts = np.argsort(groups.to_numpy(), kind="stable"), keys[~groups.duplicated()]
    columns = {
        "image": path.stem,
        "object_id": stable_ids(pd.Series(None, firsts.index, "str"), f"{path.name} {len(table)}"),
        "object_type": "annotation",
        "name": firsts["name"],
        "classification": firsts["class"],
        "outline": shapely.multipoints(places[order], indices=groups.to_numpy()[order]) if len(table) else [],
    }
    planes = np.column_stack([numbers(firsts[axis]).fillna(0) for axis in "zt"])
    return completed(object_table(columns), planes)
