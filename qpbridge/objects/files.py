"""Files of objects, of whatever kind their name says."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from qpbridge.atomic import replacing
from qpbridge.errors import InputError
from qpbridge.objects.exports import CENTROID_COLUMNS, read_export
from qpbridge.objects.geojson import read_geojson, write_geojson
from qpbridge.objects.rois import is_shallow
from qpbridge.objects.table import COLUMNS, measurement_names, object_table, positions
from qpbridge.objects.xml_annotations import read_xml_annotations
from qpbridge.outputs import file_name
from qpbridge.tables import check_parquet, write_csv

FORMAT_VERSION = 1  # of the columns in our .parquet and .h5ad files
_TABLES = {".tsv", ".csv", ".txt", ".xlsx", ".xls", ".ods"}
READABLE = {".geojson", ".json", ".xml", ".parquet", *_TABLES}
WRITABLE = [".parquet", ".csv", ".geojson", ".h5ad"]
_SINGLE_SHAPES = [bytes([1, kind, 0, 0, 0]) for kind in (1, 2, 3)]  # how their WKB starts


def read_object_file(path: Path, pixel_size_um: float | None = None) -> gpd.GeoDataFrame:
    """GeoJSON, ASAP or ImageScope XML, a table that QuPath exported, or our own `.parquet` or `.csv`.

    `pixel_size_um` places the objects of a table whose centroids are in µm.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".geojson", ".json"):
        return read_geojson(path)
    if suffix == ".xml":
        return read_xml_annotations(path)
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix in _TABLES:
        return read_export(path, pixel_size_um)
    if suffix == ".qpdata":
        raise InputError(f"{path} is part of a QuPath project. Give the project's folder instead.")
    raise InputError(f"{path} is not a known file of objects. Give one of {', '.join(sorted(READABLE))}.")


def write_objects(objects: gpd.GeoDataFrame, path: str | Path) -> list[Path]:
    """Write each file whole or not at all, and return those written.

    GeoJSON has no notion of images, so several images go to a file each, `<stem>.<image>.geojson`.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in WRITABLE:
        raise InputError(f"{path} cannot hold objects. End its name in one of {', '.join(WRITABLE)}.")
    if suffix == ".geojson":
        return _write_geojson_files(objects, path)
    with replacing(path) as draft:
        if suffix == ".parquet":
            versioned = objects.reset_index(drop=True)
            versioned.attrs = {"qpbridge_format": FORMAT_VERSION}
            versioned.to_parquet(draft, index=False)
        elif suffix == ".csv":
            write_csv(_flat(objects), draft)
        else:
            _write_h5ad(objects, draft)
    return [path]


def _read_parquet(path: Path) -> gpd.GeoDataFrame:
    check_parquet(path)
    try:
        _check_shapes(path)
        stored = gpd.read_parquet(path)
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        pa.ArrowException,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path} cannot be read as GeoParquet ({error}). Export it again.") from error
    if stored.attrs.get("qpbridge_format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path} is from a later version of qpbridge. Upgrade qpbridge.")
    if not {"object_id", "object_type", "outline"} <= set(stored.columns):
        raise InputError(f"{path} is not an object table that qpbridge exported. Use GeoJSON instead.")
    columns = {name: stored[name] for name in COLUMNS if name in stored}
    return object_table(columns, pd.DataFrame(stored[measurement_names(stored)]))


def _check_shapes(path: Path) -> None:
    if b"geo" not in (metadata := pq.read_schema(path).metadata or {}):
        raise ValueError("it has no outlines")
    for shapes in pq.read_table(path, columns=list(json.loads(metadata[b"geo"])["columns"])).columns:
        is_single = pc.is_in(pc.binary_slice(shapes, 0, 5), pa.array(_SINGLE_SHAPES))
        if not all(map(is_shallow, shapes.filter(pc.invert(is_single)).drop_null().to_pylist())):
            raise ValueError("a shape is damaged")


def _write_geojson_files(objects: gpd.GeoDataFrame, path: Path) -> list[Path]:
    images = objects.groupby(["project", "image"], dropna=False, sort=False)
    if len(images) <= 1:
        write_geojson(objects, path)
        return [path]
    files: dict[str, Path] = {}
    for (_, image), rows in images:
        name = file_name(str(image))
        while name.casefold() in files:
            name += f"-{len(files) + 1}"
        files[name.casefold()] = path.with_name(f"{path.stem}.{name}{path.suffix}")
        write_geojson(rows, files[name.casefold()])
    return list(files.values())


def _described(objects: gpd.GeoDataFrame) -> pd.DataFrame:
    """The columns that are neither shapes nor measurements, with each core's case ID on all that it holds."""
    kinds = {name: kind for name, kind in COLUMNS.items() if kind != "geometry"}
    table = pd.DataFrame(objects[[*kinds]]).astype(kinds)
    key = ["project", "image", "core"]
    cores = table[table["object_type"] == "tmaCore"].dropna(subset="core").drop_duplicates(key, keep=False)
    cases = table[key].merge(cores[[*key, "case_id"]], "left")["case_id"].set_axis(table.index)
    return table.assign(case_id=table["case_id"].fillna(cases))


def _flat(objects: gpd.GeoDataFrame) -> pd.DataFrame:
    objects = objects.reset_index(drop=True)
    centroids = pd.DataFrame(positions(objects).round(3), columns=CENTROID_COLUMNS)
    names = [name for name in measurement_names(objects) if name not in CENTROID_COLUMNS]
    return pd.concat([_described(objects), centroids, pd.DataFrame(objects[names])], axis=1)


def _write_h5ad(objects: gpd.GeoDataFrame, path: Path) -> None:
    """Measurements in `X`, centroids in `obsm["spatial"]`, and the rest in `obs`."""
    try:
        import anndata  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError as error:
        raise InputError("Writing .h5ad needs anndata. Run: pip install anndata") from error
    objects = objects.reset_index(drop=True)
    added = pd.DataFrame(objects[measurement_names(objects)])
    values = added.select_dtypes(["number", "bool"])
    described = _described(objects).join(added.drop(columns=values.columns).astype("str"))
    # squidpy stops at a cell that has no class, and would join two projects' images of one name.
    described["classification"] = described["classification"].fillna("Unclassified")
    shared = described.groupby("image")["project"].transform("nunique") > 1
    described["library_id"] = described["image"].mask(
        shared, described["project"] + ": " + described["image"]
    )
    texts = described.select_dtypes("str").columns
    # Plain Python strings are what every version of anndata can store.
    for name in texts:
        codes, distinct = pd.factorize(described[name], sort=True)
        described[name] = pd.Categorical.from_codes(codes, distinct.astype(object))
    ids = objects["object_id"]
    labels = ids if ids.is_unique and ids.notna().all() else objects.index.astype("str")
    anndata.AnnData(
        X=values.to_numpy(float, na_value=np.nan),
        obs=described.set_axis(pd.Index(labels.to_numpy(object), object)),
        var=pd.DataFrame(index=pd.Index(list(values.columns), object)),
        obsm={"spatial": positions(objects)},
        uns={"qpbridge_format": FORMAT_VERSION},
    ).write_h5ad(path)
