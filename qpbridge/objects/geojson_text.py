"""Objects as the text of GeoJSON features that QuPath imports, built a column at a time."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from qpanalysis.arrays import Flags, Shapes
from qpanalysis.shapes import ELLIPSE_VERTICES, ellipses
from qpbridge.objects.rois import repaired
from qpbridge.objects.table import PLANE_COLUMNS, measurement_names

_COLOURS = {"Positive": [200, 50, 50], "Negative": [90, 90, 180]}
_SMALLEST_AREA_PX2 = 0.01  # QuPath can lose a smaller polygon, and put its object at the origin
_DECIMALS = 2  # QuPath rounds to this on import, and rejects the whole file if a shape is then invalid


def feature_lines(objects: gpd.GeoDataFrame) -> list[str]:
    """A feature for each row."""
    objects = objects.reset_index(drop=True)
    is_core = objects["object_type"] == "tmaCore"
    outlines = objects["outline"].to_numpy()
    plane = _plane(objects)
    ellipse = pd.Series(',"isEllipse":true', objects.index).where(_are_ellipses(outlines), "")
    metadata = objects["metadata"].copy()
    has_case = is_core & objects["case_id"].notna()
    metadata[has_case] = [
        json.dumps((json.loads(text) if isinstance(text, str) else {}) | {"Case ID": case})
        for text, case in zip(metadata[has_case], objects["case_id"][has_case], strict=True)
    ]
    kinds = objects["object_type"].fillna("annotation")
    properties = {
        "objectType": '"' + kinds + '"',
        "name": _encoded(objects["name"], json.dumps),
        "classification": _encoded(objects["classification"], _classification),
        "isMissing": objects["missing"].fillna(False).map({True: "true", False: "false"}).where(is_core),
        "gridRow": objects["grid_row"].astype("str"),  # ours: QuPath's GeoJSON has no grid
        "gridColumn": objects["grid_column"].astype("str"),
        "metadata": metadata,
        "measurements": _measurements(objects),
    }
    feature = {
        "type": pd.Series('"Feature"', objects.index),
        "id": _quoted(objects["object_id"]),
        "geometry": _geometries(outlines) + ellipse + plane + "}",
        "nucleusGeometry": _geometries(objects["nucleus"].to_numpy()) + plane + "}",
        "properties": _json_objects(properties),
    }
    return list(_json_objects(feature).tolist())


def as_written(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """With the shapes that reading their GeoJSON will give."""
    return objects.assign(
        **{
            name: gpd.GeoSeries(_importable(objects[name].to_numpy()), objects.index)
            for name in ("outline", "nucleus")
        }
    )


def _importable(shapes: Shapes) -> Shapes:
    """Rounded and valid. A shape too small to survive that becomes its centre, so that no object is lost."""
    rounded = _rounded(shapes)
    is_mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    broken = shapely.is_geometry(shapes) & (is_mixed | ~shapely.is_valid(rounded))
    whole = np.array([_of_one_kind(shape) for shape in repaired(shapes[broken])], object)
    rounded[broken] = _rounded(shapely.set_precision(whole, 10**-_DECIMALS))
    is_area = shapely.get_dimensions(shapes) == 2
    specks = shapely.is_empty(rounded) | (is_area & (shapely.area(rounded) < _SMALLEST_AREA_PX2))
    rounded[specks] = _rounded(shapely.centroid(shapes[specks]))
    # QuPath redraws a collection of one part, but keeps the vertices of a plain polygon.
    is_collection = shapely.get_type_id(rounded) >= shapely.GeometryType.MULTIPOINT
    alone = is_collection & (shapely.get_num_geometries(rounded) == 1)
    rounded[alone] = shapely.get_geometry(rounded[alone], 0)
    rounded[shapely.is_empty(rounded)] = shapely.Polygon()
    return np.asarray(rounded)


def _rounded(shapes: Shapes) -> Shapes:
    return np.asarray(shapely.transform(shapes, lambda vertices: vertices.round(_DECIMALS)))


def _of_one_kind(shape: shapely.Geometry) -> shapely.Geometry:
    """QuPath has no shape that mixes areas, lines and points."""
    if shape.geom_type != "GeometryCollection":
        return shape
    parts = shapely.get_parts(shape)
    return shapely.union_all(parts[shapely.get_dimensions(parts) == shapely.get_dimensions(shape)])


def _geometries(shapes: Shapes) -> pd.Series:
    """Without the closing brace."""
    texts = pd.Series(shapely.to_geojson(_importable(shapes)), dtype="str")
    return texts.str.slice(0, -1).str.replace('"coordinates":[[]]', '"coordinates":[]')


def _are_ellipses(shapes: Shapes) -> Flags:
    found = np.asarray(shapely.get_num_coordinates(shapes) == ELLIPSE_VERTICES + 1)
    drawn = ellipses(shapely.bounds(shapes[found]))
    found[found] = shapely.equals_exact(shapes[found], drawn, 10**-_DECIMALS, normalize=False)
    return found


def _plane(objects: gpd.GeoDataFrame) -> pd.Series:
    z, t = (values.fillna(0).astype(int) for _, values in objects.reindex(columns=PLANE_COLUMNS).items())
    texts = ',"plane":{"c":-1,"z":' + z.astype("str") + ',"t":' + t.astype("str") + "}"
    return texts.where((z != 0) | (t != 0), "")


def _classification(name: str) -> str | None:
    parts = [words for part in name.split(":") if (words := " ".join(part.strip().splitlines()))]
    if not parts:
        return None
    # QuPath rejects a class without a colour, though it keeps its own for a class that it knows.
    colour = _COLOURS.get(parts[-1]) or [
        40 + byte * 3 // 4 for byte in hashlib.sha256(name.encode()).digest()[:3]
    ]
    return json.dumps({"names": parts, "color": colour} if parts[1:] else {"name": parts[0], "color": colour})


def _measurements(objects: gpd.GeoDataFrame) -> pd.Series:
    """NaN is left out, which QuPath reads as NaN. Infinity is quoted, as QuPath does."""
    members = {}
    for name in measurement_names(objects):
        if name not in PLANE_COLUMNS and pd.api.types.is_numeric_dtype(objects[name]):
            values = objects[name].to_numpy(float, na_value=np.nan)
            texts = pc.cast(pa.array(values, from_pandas=True), "large_string")
            members[name] = pd.Series(texts, dtype="str")
            if np.isinf(values).any():
                members[name] = members[name].replace({"inf": '"Infinity"', "-inf": '"-Infinity"'})
    texts = _json_objects(members) if members else pd.Series("{}", objects.index)
    return texts.where(texts != "{}")


def _quoted(texts: pd.Series) -> pd.Series:
    is_plain = texts.str.fullmatch(r"[0-9a-f-]+")
    return ('"' + texts + '"').where(is_plain, _encoded(texts.mask(is_plain), json.dumps))


def _encoded(texts: pd.Series, encode: Callable[[str], str | None]) -> pd.Series:
    return texts.map({text: encode(text) for text in texts.dropna().unique()}).astype("str")


def _json_objects(members: dict[str, Any]) -> pd.Series:
    """A JSON object for each row, from columns of JSON values. A missing value is left out."""
    pairs = [
        (f",{json.dumps(str(key))}:" + values.astype("str")).fillna("") for key, values in members.items()
    ]
    joined = pc.binary_join_element_wise(*map(pa.array, pairs), pa.scalar("", "large_string"))
    return "{" + pd.Series(joined, dtype="str").str.removeprefix(",") + "}"
