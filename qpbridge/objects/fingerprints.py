"""A 64-bit hash of each object, the same before it is written to QuPath and after it is read back.

The hashes are stored in object IDs, so a change here makes every earlier object the user's.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpanalysis.arrays import Flags, Floats, Shapes
from qpanalysis.shapes import ellipses
from qpbridge.objects.table import OUR_PREFIX, PLANE_COLUMNS, measurement_names

Hashes = NDArray[np.uint64]
_GRID_PX = 0.25  # exact both in float32 and on the 0.01 px grid that QuPath gives complex shapes
_CHUNK = 50_000  # shapes whose vertices are held at once


def fingerprints(objects: gpd.GeoDataFrame) -> Hashes:
    """Of all that a user can edit, except the parent, the colour and the lock."""
    outlines = objects["outline"].to_numpy().copy()
    cores = (objects["object_type"] == "tmaCore").to_numpy()
    outlines[cores] = shapely.box(*_snapped_bounds(outlines[cores]).T)
    texts = [
        objects["object_type"],
        objects["name"],
        objects["classification"],
        objects["case_id"].where(cores),
    ]
    # The planes are columns only in images where some object is off the first.
    measured = [
        n for n in measurement_names(objects) if not n.startswith(OUR_PREFIX) and n not in PLANE_COLUMNS
    ]
    parts = [
        *(each_text(column, text_hash) for column in texts),
        each_text(objects["metadata"], _metadata_hash),
        *(
            objects[name].to_numpy(np.uint64, na_value=0) * cores
            for name in ("missing", "grid_row", "grid_column")
        ),
        _shape_hashes(outlines),
        _shape_hashes(objects["nucleus"].to_numpy()),
        value_hashes(objects, measured),
    ]
    hashes = np.zeros(len(objects), np.uint64)
    for part in parts:
        hashes = mix(mix(hashes) + part)
    return hashes


def value_hashes(objects: gpd.GeoDataFrame, names: Iterable[str]) -> Hashes:
    """Of these measurements, in any order. One that is NaN counts as absent."""
    hashes = np.zeros(len(objects), np.uint64)
    for name in names:
        values = objects[name].to_numpy(np.float32, na_value=np.nan) + np.float32(0)  # no negative zero
        hashes += mix(values.view(np.uint32) ^ np.uint64(text_hash(name))) * ~np.isnan(values)
    return hashes


def class_codes(classes: pd.Series) -> Hashes:
    """24 bits, which a float32 measurement holds exactly. import_results.groovy computes the same."""
    return each_text(classes, lambda name: zlib.crc32(name.encode()) & 0xFFFFFF)


def each_text(texts: pd.Series, number: Callable[[str], int]) -> Hashes:
    """`number` of each text, called once for each that differs. Missing text counts as empty."""
    codes, distinct = pd.factorize(texts.fillna(""))
    return np.asarray(np.array([number(text) for text in distinct], np.uint64)[codes])


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def mix(words: Hashes) -> Hashes:
    """The SplitMix64 step: every bit of the input changes half the bits of the output."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)


def stored_cores(outlines: Shapes) -> Shapes:
    """Cores as QuPath will hold them: ellipses."""
    return ellipses(_snapped_bounds(outlines))


def stored_shapes(shapes: Shapes) -> Shapes:
    """Valid shapes that QuPath will hold unchanged."""
    stored = shapely.transform(shapes, lambda points: points.astype(np.float32).astype(float))
    awkward = shapely.is_geometry(stored) & ~(is_ring(stored) & shapely.is_valid(stored))
    repaired = shapely.make_valid(stored[awkward], method="structure", keep_collapsed=False)
    repaired = shapely.set_precision(shapely.set_precision(repaired, _GRID_PX), 0)
    repaired = np.where(
        shapely.get_num_geometries(repaired) == 1, shapely.get_geometry(repaired, 0), repaired
    )
    stored[awkward] = np.where(shapely.is_empty(repaired), stored[awkward], repaired)
    return np.asarray(stored)


def is_ring(shapes: Shapes) -> Flags:
    """Polygons in one piece without holes, which QuPath stores as float32 vertices."""
    polygons = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    return np.asarray(polygons & (shapely.get_num_interior_rings(shapes) == 0) & ~shapely.is_empty(shapes))


def _snapped_bounds(shapes: Shapes) -> Floats:
    return np.asarray(np.round(shapely.bounds(shapes) / _GRID_PX) * _GRID_PX)


def _shape_hashes(shapes: Shapes) -> Hashes:
    hashes = np.zeros(len(shapes), np.uint64)
    for start in range(0, len(shapes), _CHUNK):
        chunk = shapes[start : start + _CHUNK].copy()
        awkward = ~is_ring(chunk)
        chunk[awkward] = shapely.normalize(chunk[awkward])
        points, rows = shapely.get_coordinates(chunk, return_index=True)
        words = (points.astype("<f4") + np.float32(0)).view("<u8").ravel()
        np.add.at(hashes, start + rows, mix(words))
    return hashes


def _metadata_hash(text: str) -> int:
    entries = {key: str(value) for key, value in json.loads(text or "{}").items() if key != "Case ID"}
    return text_hash(json.dumps(entries, sort_keys=True))
