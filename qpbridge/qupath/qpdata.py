"""The objects that QuPath saved for an image, read without QuPath."""

import uuid
from collections import defaultdict
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import shapely

from qpanalysis.arrays import Flags, Floats, Integers
from qpbridge.errors import InputError
from qpbridge.objects.hierarchy import ancestors, hierarchy_table
from qpbridge.objects.rois import runs
from qpbridge.objects.table import metadata_text, object_table, stable_ids
from qpbridge.qupath import java_stream
from qpbridge.qupath.java_objects import JavaObjects, require
from qpbridge.qupath.project import ProjectImage
from qpbridge.qupath.qpdata_rois import read_rois
from qpbridge.tables import MOST_VALUES

_TYPES = {
    "TMACoreObject": "tmaCore",
    "PathAnnotationObject": "annotation",
    "PathCellObject": "cell",
    "PathDetectionObject": "detection",
    "PathTileObject": "tile",
}
_ANY_OBJECT = rf"\.({'|'.join(_TYPES)})"
_MOST_CLASS_PARTS = 100
_BATCH = 20_000  # objects


def read_qpdata(image: ProjectImage) -> gpd.GeoDataFrame:
    """The image's object table: empty if it was never saved, an error if its file is damaged."""
    path = image.data_file
    backup = path.with_name(path.name + ".bkp")
    if not path.exists():
        if backup.exists():
            raise InputError(f"A save of '{image.name}' was cut short. Rename {backup} to {path.name}.")
        return object_table({"outline": []})
    image.check_data_file()
    try:
        with np.errstate(invalid="ignore"):  # from widening a NaN
            columns, parents, measurements, planes = _read(np.fromfile(path, np.uint8))
            for name in ("outline", "nucleus"):
                columns[name] = columns[name].shapes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the file.") from error
    except (ValueError, NotImplementedError, shapely.errors.GEOSException) as error:
        source = backup if backup.exists() else "a backup"
        raise InputError(
            f"{path}, the data of '{image.name}', cannot be read: {str(error).strip()}. "
            f"If QuPath cannot open it either, restore it from {source}."
        ) from error
    columns["object_id"] = stable_ids(columns["object_id"], f"{image.entry_id} {image.name}")
    columns |= {"project": str(image.project), "image": image.name}
    return hierarchy_table(columns, parents, measurements, planes)


def _read(data: np.ndarray[Any, Any]) -> tuple[dict[str, Any], Integers, pd.DataFrame, Integers]:
    stream = java_stream.parse(data)
    java = JavaObjects(stream)
    last = stream.top[-1:]
    require(java.are_strings(last).any() and java.strings(last).to_pylist() == ["EOF"], "it is cut short")
    hierarchy = stream.top[java.are(stream.top, r"\.PathObjectHierarchy")]
    require(len(hierarchy) == 1, "it holds no hierarchy of objects")
    cores, width = _grid(java, java.field(hierarchy, "tmaGrid"))
    nodes, parents = _tree(java, java.field(hierarchy, "rootObject"), cores)

    owners, slots = java.contents(nodes)

    def held(pattern: str) -> Integers:
        """Versions of the format differ in the order of an object's parts, so they are known by class."""
        found, parts = java.are(slots, pattern), np.zeros(len(nodes), np.int64)
        parts[owners[found]] = slots[found]
        return parts

    types = np.zeros(len(nodes), int)
    for number, name in enumerate(_TYPES):
        types[java.are(nodes, rf"\.{name}")] = number
    is_cell, is_core = java.are(nodes, r"\.PathCellObject"), java.are(nodes, r"\.TMACoreObject")
    outlines = java.slot(nodes, np.where(is_cell, -3, -2))
    require(outlines > 0, "an object has no shape")
    missing = pd.Series(java.primitives(java.slot(nodes[is_core], -1), 8, "u1") != 0, np.flatnonzero(is_core))
    places = pd.Series(np.arange(len(cores)), np.searchsorted(nodes, cores)).reindex(range(len(nodes)))
    ids, metadata = _metadata(java, held(r"\.MetadataMap"), held(r"\.UUID"))
    columns = {
        "object_id": ids,
        "object_type": pd.array(list(_TYPES.values()), "str").take(types),
        "name": pd.array(java.strings(java.slot(nodes, 0)), "str"),
        "classification": _classes(java, held(r"\.PathClass")),
        "outline": read_rois(java, outlines),
        "nucleus": read_rois(java, np.where(is_cell, java.slot(nodes, -1), 0)),
        "missing": missing.reindex(range(len(nodes))),
        "grid_row": places // width,
        "grid_column": places % width,
        "metadata": metadata,
    }
    planes = np.column_stack([java.number(outlines, axis, ">i4") for axis in "zt"])
    return columns, parents, _measurements(java, held(r"\.measurements\..*List")), planes


def _grid(java: JavaObjects, grid: Integers) -> tuple[Integers, int]:
    if not grid.any():
        return grid[:0], 1
    cores, width = java.items(java.field(grid, "cores"))[1], int(java.number(grid, "gridWidth", ">i4")[0])
    is_sound = java.are(cores, r"\.TMACoreObject").all() and len(np.unique(cores)) == len(cores)
    require(is_sound and (width > 0 or not len(cores)), "its TMA grid is incomplete")
    return cores, max(width, 1)


def _tree(java: JavaObjects, root: Integers, cores: Integers) -> tuple[Integers, Integers]:
    """The nodes of the hierarchy's objects, and the row of each one's parent. Others may be in the file."""
    require(java.are(root, r"\.PathRootObject"), "it holds no hierarchy of objects")
    nodes = np.union1d(java.instances(_ANY_OBJECT), root)
    owners, slots = java.contents(nodes)
    is_child = java.are(slots, _ANY_OBJECT)
    _check_child_counts(java, nodes, owners, slots, is_child)
    parents = np.full(len(nodes), -1)
    parents[np.searchsorted(nodes, slots[is_child])] = owners[is_child]
    parents[np.searchsorted(nodes, cores)] = np.searchsorted(nodes, root)
    tops = ancestors(parents, parents < 0)
    require(tops >= 0, "an object is inside itself")
    kept = (nodes[tops] == root) & (nodes != root)
    return nodes[kept], np.where(kept, np.cumsum(kept) - 1, -1)[parents[kept]]


def _check_child_counts(
    java: JavaObjects, nodes: Integers, owners: Integers, slots: Integers, is_child: Flags
) -> None:
    """Each object states how many children it has, after its measurements. None may go unread."""
    # The last number but one, or for the root the last. Only the latest format has any before it.
    numbers = np.flatnonzero(slots < 0)
    last = np.searchsorted(owners[numbers], np.arange(len(nodes)), "right") - 1
    last -= ~java.are(nodes, r"\.PathRootObject")
    require(last >= 0, "an object is incomplete")
    stated = java.primitives(slots[numbers[last]], 0, ">i4")
    require(
        stated == np.bincount(owners[is_child], minlength=len(nodes)), "some objects are of no known kind"
    )


def _classes(java: JavaObjects, classes: Integers) -> Any:
    distinct, codes = np.unique(classes, return_inverse=True)
    names = pd.Series(None, range(len(distinct)), "str")
    for _ in range(_MOST_CLASS_PARTS):
        rows = np.flatnonzero(distinct)
        parts = pd.Series(java.strings(java.field(distinct[rows], "name")), rows, "str")
        names[rows] = (parts + ": " + names[rows]).fillna(parts).fillna(names[rows])
        java.afford(names.str.len().sum())
        distinct[rows] = java.field(distinct[rows], "parentClass")
        if not distinct.any():
            java.afford(names.str.len().fillna(0).to_numpy()[codes].sum() // 8)
            return names.array.take(codes)
    raise java_stream.StreamError("a class is derived from itself")


def _metadata(java: JavaObjects, maps: Integers, uuids: Integers) -> tuple[pd.Series, pd.Series]:
    """IDs and the other metadata. Most objects have only an ID, and never reach the loop."""
    rows = np.flatnonzero(maps)
    (owners, keys), (value_owners, values) = (java.items(java.slot(maps[rows], place)) for place in (1, 2))
    require(np.array_equal(owners, value_owners), "an object's metadata is incomplete")
    owners, keys, values = rows[owners], java.strings(keys), java.strings(values)
    is_id = pc.fill_null(pc.equal(keys, "Object ID"), False).to_numpy(False)
    places = np.full(len(maps), -1)
    places[owners[is_id]] = np.flatnonzero(is_id)
    ids = pd.Series(pd.array(values, "str").take(places, allow_fill=True))
    if uuids.any():
        halves = [
            java.number(uuids[uuids > 0], f"{half}SigBits", ">u8").tolist() for half in ("most", "least")
        ]
        ids[uuids > 0] = [str(uuid.UUID(int=high << 64 | low)) for high, low in zip(*halves, strict=True)]
    others: dict[int, dict[str, str]] = defaultdict(dict)
    pairs = zip(keys.filter(~is_id).to_pylist(), values.filter(~is_id).to_pylist(), strict=True)
    for owner, (key, value) in zip(owners[~is_id].tolist(), pairs, strict=True):
        others[owner][key] = value
    texts = pd.Series([metadata_text(items) for items in others.values()], list(others), "str")
    return ids, texts.reindex(range(len(maps)))


def _measurements(java: JavaObjects, lists: Integers) -> pd.DataFrame:
    table = _MeasurementColumns(java, len(lists))
    for first in range(0, len(lists), _BATCH):
        batch = lists[first : first + _BATCH]
        for pattern, array_class in ((r"\$FloatList", "[F"), (r"\$DoubleList", "[D")):
            rows = np.flatnonzero(java.are(batch, pattern))
            # Objects share their lists of names.
            name_lists, shared = np.unique(java.field(batch[rows], "names"), return_inverse=True)
            owners, names = java.items(name_lists)
            counts = np.bincount(owners, minlength=len(name_lists))
            values = java.array_values(java.field(batch[rows], "values"), counts[shared], array_class)
            owners, places = runs((np.cumsum(counts) - counts)[shared], counts[shared])
            table.put(first + rows[owners], table.numbers(names)[places], values)
        rows = np.flatnonzero(java.are(batch, r"\.DefaultMeasurementList"))
        owners, items = java.items(java.field(batch[rows], "list"))
        values, is_float = np.empty(len(items)), java.are(items, r"\.FloatMeasurement")
        values[is_float] = java.number(items[is_float], "value", ">f4")
        values[~is_float] = java.number(items[~is_float], "value", ">f8")
        table.put(first + rows[owners], table.numbers(java.field(items, "name")), values)
    return table.frame()


class _MeasurementColumns:
    """A table that widens as names turn up."""

    def __init__(self, java: JavaObjects, rows: int) -> None:
        self._java = java
        self._numbers: dict[str, int] = {}
        self._values = np.empty((0, rows))

    def numbers(self, names: Integers) -> Integers:
        require(names > 0, "a measurement has no name")
        codes, distinct = pd.factorize(names)
        texts = self._java.strings(distinct).dictionary_encode()
        numbers = [
            self._numbers.setdefault(text, len(self._numbers)) for text in texts.dictionary.to_pylist()
        ]
        return np.asarray(np.array(numbers, int)[texts.indices.to_numpy()][codes])

    def put(self, rows: Integers, columns: Integers, values: Floats) -> None:
        width, length = self._values.shape
        if len(self._numbers) > width:
            fits = len(self._numbers) * length <= MOST_VALUES
            require(fits, f"its objects and measurements make a table of over {MOST_VALUES:,} values")
            self._values.resize((len(self._numbers), length), refcheck=False)
            self._values[width:] = np.nan
        self._values[columns, rows] = values

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._values.T, columns=list(self._numbers), copy=False)
