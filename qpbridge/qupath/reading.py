"""The objects of a project's images, read by QuPath itself through Paquo, or else by our parser."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import geopandas as gpd
import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Integers, Shapes
from qpbridge.errors import InputError
from qpbridge.objects.hierarchy import hierarchy_table
from qpbridge.objects.ids import id_texts
from qpbridge.objects.rois import RoiKind, Rois
from qpbridge.objects.table import metadata_text, object_table, stable_ids
from qpbridge.qupath import session
from qpbridge.qupath.install import find_installation
from qpbridge.qupath.project import ProjectImage
from qpbridge.tables import MOST_VALUES

Reader = Literal["auto", "paquo", "parser"]
_TEXTS = ["object_type", "name", "classification", "metadata"]
# As ObjectColumns.groovy writes it.
_RECORD = np.dtype(
    [("id", "<u8", 2), ("parent", "<i4"), ("place", "<i4"), ("missing", "<i4"), ("plane", "<i4", 2)]
    + [(name, "<i4") for name in [*_TEXTS, "layout"]]
)
_BATCH = 20_000  # objects


def read_image_objects(images: Sequence[ProjectImage], reader: Reader = "auto") -> Iterator[gpd.GeoDataFrame]:
    """A table for each image in turn: empty if it was never saved, an `InputError` if its file is damaged."""
    if reader not in ("auto", "paquo", "parser"):
        raise InputError(f"There is no reader '{reader}'. Choose from: auto, paquo, parser.")
    if reader == "paquo" or (reader == "auto" and find_installation()):
        return map(_read_in_qupath, images)
    from qpbridge.qupath.qpdata import read_qpdata  # late, since it loads numba

    return map(read_qpdata, images)


def _read_in_qupath(image: ProjectImage) -> gpd.GeoDataFrame:
    if not any(image.data_file.parent.glob("*.qpdata*")):
        return object_table({"outline": []})
    image.check_data_file()
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as scratch:
        folder = Path(scratch)
        found = session.call("ObjectColumns", "export", image.data_file, folder)
        records = np.fromfile(folder / "objects", _RECORD)
        columns: dict[str, Any] = {name: _shapes(folder / name) for name in ("outline", "nucleus")}
        if len({name for names in found["layout"] for name in names}) * len(records) > MOST_VALUES:
            raise InputError(
                f"{image.data_file} makes a table of over {MOST_VALUES:,} values. Split its objects."
            )
        is_region = np.isin(found["object_type"], ["tmaCore", "annotation"])[records["object_type"]]
        measurements = _measurements(folder / "values", found["layout"], records["layout"], is_region)
    found["metadata"] = [metadata_text(items or {}) for items in found["metadata"]]
    columns |= {name: pd.array(found[name], "str").take(records[name]) for name in _TEXTS}
    ids = id_texts(records["id"]).where(np.full(len(records), found["has_ids"]))
    places = pd.Series(records["place"], dtype="Int32").mask(records["place"] < 0)
    columns |= {
        "project": str(image.project),
        "image": image.name,
        "object_id": stable_ids(ids, f"{image.entry_id} {image.name}"),
        "missing": pd.Series(records["missing"] > 0, dtype="boolean").where(
            columns["object_type"] == "tmaCore"
        ),
        "grid_row": places // found["grid_width"],
        "grid_column": places % found["grid_width"],
    }
    return hierarchy_table(columns, records["parent"].astype(int), measurements, records["plane"])


def _shapes(path: Path) -> Shapes:
    kinds, sizes = np.fromfile(path, "<i4").reshape(-1, 2).T.astype(int)
    shapes = np.full(len(kinds), None)
    with path.with_suffix(".points").open("rb") as points, path.with_suffix(".wkb").open("rb") as wkb:
        for first in range(0, len(kinds), _BATCH):
            batch = slice(first, first + _BATCH)
            is_wkb = kinds[batch] == RoiKind.WKB
            counts = np.where(is_wkb, 0, sizes[batch])
            vertices = np.fromfile(points, "<f8", 2 * counts.sum()).reshape(-1, 2)
            blobs = [wkb.read(size) for size in sizes[batch][is_wkb]]
            shapes[batch] = Rois(kinds[batch], counts, vertices, blobs).shapes()
    return shapes


def _measurements(path: Path, layouts: list[list[str]], codes: Integers, is_region: Flags) -> pd.DataFrame:
    """A layout is a list of names that many objects share; the file has their values, object by object."""
    # Detections first, as in the parser.
    order = pd.unique(np.concatenate([codes[~is_region], codes[is_region]]))
    numbers = {
        name: n for n, name in enumerate(dict.fromkeys(name for code in order for name in layouts[code]))
    }
    widths = np.array([len(names) for names in layouts], int)[codes]
    starts, values = np.cumsum(widths) - widths, np.fromfile(path, "<f8")
    table = np.full((len(numbers), len(codes)), np.nan)
    for code, rows in pd.Series(codes).groupby(codes).indices.items():
        for place, name in enumerate(layouts[code]):
            table[numbers[name], rows] = values[starts[rows] + place]
    return pd.DataFrame(table.T, columns=list(numbers), copy=False)
