"""GeoJSON from any version of QuPath or from other tools, and GeoJSON for QuPath."""

import json
from array import array
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpbridge.atomic import replacing
from qpbridge.errors import InputError, listing
from qpbridge.objects.detectors import plain_properties, with_cells, with_nuclei
from qpbridge.objects.geojson_text import feature_lines
from qpbridge.objects.hierarchy import completed, place_by_position, with_grid
from qpbridge.objects.rois import RoiKind, Rois
from qpbridge.objects.table import TYPE_NAMES, metadata_text, object_table, stable_ids
from qpbridge.tables import MOST_VALUES, read_text

_BATCH = 10_000  # objects
_FIELDS = [
    "object_id",
    "object_type",
    "name",
    "classification",
    "missing",
    "grid_row",
    "grid_column",
    "metadata",
]


def read_geojson(path: Path) -> gpd.GeoDataFrame:
    """The objects of one image, named after the file. Those without a parent are placed by position."""
    features = _Features()
    text = read_text(path)
    source = f"{path.name} {len(text)}"
    try:
        # Each feature is reduced to a row as soon as it is parsed, which bounds the memory.
        features.add_rest(json.loads(text, object_hook=features.reduce))
        del text
        objects = features.table(source, path.name)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). It may be cut short: export it again."
        ) from error
    except (
        *(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError),
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(
            f"{path} is not GeoJSON that can be read, after {len(features.rows):,} objects "
            f"({type(error).__name__}: {str(error).strip()}). Export it again."
        ) from error
    return place_by_position(with_grid(objects))


def write_geojson(objects: gpd.GeoDataFrame, path: Path) -> None:
    """One image's objects, as strict JSON with valid shapes, for QuPath's `File > Import objects`."""
    if len(images := objects[["project", "image"]].drop_duplicates()) > 1:
        raise InputError(f"{path} can hold one image's objects, not those of {listing(images['image'])}.")
    if objects["outline"].isna().any():
        raise InputError(
            f"{path} needs positions in pixels, and some objects have none. Give the pixel size."
        )
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for first in range(0, len(objects), _BATCH):
            file.write(",\n" if first else "\n")
            file.write(",\n".join(feature_lines(objects.iloc[first : first + _BATCH])))
        file.write("\n]}\n")


class _Row(int):
    """Stands in the parsed JSON for a feature that has been read."""


class _Origin(IntEnum):
    QUPATH = 0
    OTHER = 1
    EITHER = 2  # CellViT writes each class's cells as QuPath does one annotation of many parts


class _Features:
    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self._parents, self._planes = array("q"), array("q")
        self._outlines, self._nuclei = _Shapes(), _Shapes()
        self._origins, self._is_list = array("b"), False
        # Rows and values, for each set of measurement names.
        self._measured: dict[tuple[str, ...], tuple[array[int], array[float]]] = {}

    def reduce(self, item: dict[str, Any]) -> Any:
        is_feature = item.get("type") == "Feature" and ("geometry" in item or "properties" in item)
        if not is_feature and not isinstance(item.get("geometry"), dict):
            return item
        properties, geometry = item.get("properties") or {}, item.get("geometry")
        children = properties.get("childObjects", properties.get("children"))
        stated = [properties.get(key) for key in ("objectType", "object_type", "type")] + [item.get("id")]
        kind = next(
            (TYPE_NAMES[n.lower()] for n in stated if isinstance(n, str) and n.lower() in TYPE_NAMES), None
        )
        if kind == "root":
            return _Row(-1)
        if not geometry:
            raise ValueError("a feature has no geometry")
        self._origins.append(origin := _origin(item, kind))
        if origin == _Origin.OTHER:
            given = {key: value for key, value in properties.items() if value is not None}
            properties = plain_properties(given) | given
            if properties.get("Type") == "Polygon" and geometry["type"] == "LineString":  # HoVer-NeXt
                geometry = {"type": "Polygon", "coordinates": [geometry["coordinates"]]}
        row = _Row(len(self.rows))
        for child in children if isinstance(children, list) else ():
            if isinstance(child, _Row) and child >= 0:
                self._parents[child] = row
        self._outlines.add(geometry)
        self._nuclei.add(item.get("nucleusGeometry"))
        self._measure(row, _unpacked(properties.get("measurements")) or {})
        plane = geometry.get("plane", {})
        self._planes.extend((plane.get("z", 0), plane.get("t", 0)))
        self._parents.append(-1)
        self.rows.append(_fields(item.get("id"), kind or "annotation", properties))
        return row

    def add_rest(self, content: Any) -> None:
        """Check what is left around the features. A bare geometry is an annotation."""
        self._is_list = isinstance(content, list)
        if isinstance(content, dict) and isinstance(content.get("nuc"), dict):
            content = [self.reduce(_from_hover_net(nucleus)) for nucleus in content["nuc"].values()]
        items = content.get("features", [content]) if isinstance(content, dict) else content
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, _Row):
                continue
            if not isinstance(item, dict) or not {"coordinates", "geometries"} & item.keys():
                raise ValueError("it holds something other than features")
            self.reduce({"geometry": item})

    def table(self, source: str, file_name: str) -> gpd.GeoDataFrame:
        columns: dict[str, Any] = dict(zip(_FIELDS, map(list, zip(*self.rows, strict=True)), strict=False))
        ids = pd.Series(columns.get("object_id"), dtype="str")
        ids = stable_ids(ids.mask(ids.duplicated()), source)
        columns |= {
            "image": Path(file_name.removesuffix(".gz")).stem,
            "object_id": ids,
            "parent_id": ids.array.take(np.array(self._parents), allow_fill=True),
            "outline": self._outlines.shapes(),
            "nucleus": self._nuclei.shapes(),
        }
        objects, origins = object_table(columns, self._measurements()), np.array(self._origins)
        planes = np.reshape(self._planes, (-1, 2))
        if self._is_list and (origins == _Origin.EITHER).all():
            origins[:] = _Origin.OTHER
        if not (foreign := origins == _Origin.OTHER).any():
            return completed(objects, planes)
        doubtful = foreign & (objects["object_type"] == "annotation").to_numpy()
        objects, places = with_cells(objects, doubtful, file_name)
        return with_nuclei(completed(objects, planes[places]))

    def _measure(self, row: int, measurements: Any) -> None:
        if isinstance(measurements, list):
            measurements = {item["name"]: item["value"] for item in measurements}
        if (names := tuple(measurements)) not in self._measured:
            self._measured[names] = array("q"), array("d")
        rows, values = self._measured[names]
        rows.append(row)
        try:
            values.fromlist(list(measurements.values()))
        except TypeError:  # QuPath quotes NaN and infinity
            values.extend(np.nan if value is None else float(value) for value in measurements.values())

    def _measurements(self) -> pd.DataFrame:
        numbers = {name: n for n, name in enumerate(dict.fromkeys(chain.from_iterable(self._measured)))}
        if len(numbers) * len(self.rows) > MOST_VALUES:
            raise ValueError(f"its measurements make a table of over {MOST_VALUES:,} values")
        table = np.full((len(self.rows), len(numbers)), np.nan, order="F")
        for names, (rows, values) in self._measured.items():
            table[np.ix_(rows, [numbers[name] for name in names])] = np.reshape(values, (len(rows), -1))
        return pd.DataFrame(table, columns=[str(name) for name in numbers], copy=False)


def _origin(feature: dict[str, Any], kind: str | None) -> _Origin:
    """Every version of QuPath writes an object's type, and either its ID or whether it is locked."""
    properties = feature.get("properties") or {}
    if kind is None or not ("id" in feature or "id" in properties or "isLocked" in properties):
        return _Origin.OTHER
    is_bundle = feature["geometry"]["type"] in ("MultiPolygon", "MultiPoint") and kind == "annotation"
    is_bare = properties.keys() == {"objectType", "classification"}
    return _Origin.EITHER if is_bundle and is_bare else _Origin.QUPATH


def _from_hover_net(nucleus: dict[str, Any]) -> dict[str, Any]:
    kind = nucleus.get("type")
    return {
        "geometry": {"type": "Polygon", "coordinates": [nucleus["contour"]]},
        "properties": {"objectType": "detection", "classification": None if kind is None else f"Type {kind}"},
    }


def _fields(identifier: Any, kind: str, properties: dict[str, Any]) -> tuple[Any, ...]:
    """A value for each of `_FIELDS`."""
    # Before 0.3, the ID was the object's type.
    identifier = None if identifier is None or str(identifier).lower() in TYPE_NAMES else str(identifier)
    name, metadata = properties.get("name"), properties.get("metadata")
    core = (bool(properties.get("isMissing")), properties.get("gridRow"), properties.get("gridColumn"))
    return (
        identifier,
        kind,
        None if name is None else str(name),
        _class_name(properties.get("classification")),
        *(core if kind == "tmaCore" else (None, None, None)),
        metadata_text({key: str(text) for key, text in metadata.items() if text is not None})
        if isinstance(metadata, dict)
        else None,
    )


def _unpacked(value: Any) -> Any:
    """GeoPandas can pass a nested property on as text."""
    return json.loads(value) if isinstance(value, str) and value.startswith(('{"', '{ "')) else value


def _class_name(classification: Any) -> str | None:
    classification = _unpacked(classification)
    if isinstance(classification, dict):
        classification = classification.get("names", classification.get("name"))
    if classification is None:
        return None
    parts = classification if isinstance(classification, list) else str(classification).split(":")
    return ": ".join(str(part).strip() for part in parts) or None


class _Shapes:
    """Gathers geometries. The usual one, a polygon of one ring, never becomes a Python object."""

    def __init__(self) -> None:
        self._kinds, self._counts, self._vertices = array("b"), array("q"), array("d")
        self._wkb: list[bytes] = []

    def add(self, geometry: dict[str, Any] | None) -> None:
        kind, vertices = self._split(geometry) if geometry else (RoiKind.NONE, [])
        self._kinds.append(kind)
        self._counts.append(len(vertices) // 2)
        self._vertices.fromlist(vertices)

    def _split(self, geometry: dict[str, Any]) -> tuple[RoiKind, list[float]]:
        rings = geometry.get("coordinates", ())
        if geometry["type"] == "Point" and len(rings) == 2:
            return RoiKind.POINTS, list(rings)
        if geometry["type"] == "Polygon" and len(rings) == 1 and not geometry.get("isEllipse"):
            vertices = list(chain.from_iterable(rings[0]))
            if len(vertices) == 2 * len(rings[0]):
                return RoiKind.POLYGON, vertices
        shape = shapely.force_2d(shapely.geometry.shape(geometry))
        if geometry.get("isEllipse") and not shape.is_empty:
            return RoiKind.ELLIPSE, list(shape.bounds)
        self._wkb.append(shape.wkb)
        return RoiKind.WKB, []

    def shapes(self) -> Any:
        vertices = np.frombuffer(self._vertices).reshape(-1, 2)
        return Rois(np.array(self._kinds), np.array(self._counts), vertices, self._wkb).shapes()
