"""Results on their way to QuPath: the folder that groovy/import_results.groovy applies.

`results.json` lists the images. Each has a zip of little-endian arrays, which `contents.json` describes.
"""

import itertools
import json
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Shapes
from qpbridge.digests import file_digest
from qpbridge.errors import InputError, listing
from qpbridge.objects.fingerprints import is_ring
from qpbridge.objects.ids import UUID_PATTERN, id_words
from qpbridge.objects.ownership import class_names
from qpbridge.objects.table import measurement_names, object_table
from qpbridge.qupath.project import ProjectImage

FORMAT_VERSION = 1
MANIFEST = "results.json"
ROOT = "root"  # stands for the ID of an image's root object
_TYPES = ["tmaCore", "annotation", "cell", "detection", "tile"]
_Members = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Changes:
    """What to do to one image. An object that is both in `added` and in `removed` is left untouched."""

    image: ProjectImage
    read_digest: str | None  # `data_digest(image)`, taken before the objects were read
    added: gpd.GeoDataFrame = field(default_factory=lambda: object_table({"outline": []}))
    removed: Sequence[str] = ()
    # By object ID: measurements, of which NaN removes one, and `classification`.
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    # A predicted class is marked as ours, and never replaces the class that a user gave.
    predicted: bool = True
    # More to add. Only one table's shapes are held at a time, since a slide's would take gigabytes.
    added_in_parts: Iterable[gpd.GeoDataFrame] = ()


def data_digest(image: ProjectImage) -> str | None:
    """SHA-256 of the image's data file; None if it has none yet."""
    return file_digest(image.data_file)


def write_results(folder: Path, changes: Iterable[Changes]) -> None:
    """Store the changes to one project's images in place of any results that the folder holds."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft, read = Path(scratch), []
        for change in changes:
            write_image(draft, change)
            read.append((change.image, change.read_digest))
        write_manifest(draft, read)
        # Without its manifest, a folder that is half old and half new cannot be applied.
        for old in [folder / MANIFEST, *folder.glob("image-*.zip")]:
            old.unlink(missing_ok=True)
        for file in [*draft.glob("image-*.zip"), draft / MANIFEST]:
            file.replace(folder / file.name)


def write_manifest(folder: Path, read: Sequence[tuple[ProjectImage, str | None]]) -> None:
    """For the images that `write_image` has put there, each with its digest when it was read."""
    images = {
        _zip_name(image): {"entry": str(image.entry_id), "name": image.name, "digest": digest}
        for image, digest in read
    }
    if len(images) < len(read) or len({image.project for image, _ in read}) > 1:
        raise ValueError("A results folder holds one project, and each of its images once.")
    manifest = {"format": "qpbridge results", "version": FORMAT_VERSION, "images": images}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", "utf-8", newline="\n")


def write_image(folder: Path, change: Changes) -> None:
    with zipfile.ZipFile(folder / _zip_name(change.image), "w") as archive:
        for name, content in _members(change):
            info = zipfile.ZipInfo(name)  # dated 1980, so that the bytes repeat
            info.create_system = 0
            is_json = name.endswith(".json")
            archive.writestr(
                info, json.dumps(content) if is_json else np.ascontiguousarray(content).tobytes()
            )


def _zip_name(image: ProjectImage) -> str:
    return f"image-{image.entry_id}.zip"


def _members(change: Changes) -> _Members:
    where = f"{change.image.project}, image '{change.image.name}'"
    tables, shapes = [], defaultdict(list)
    for table in itertools.chain([change.added], change.added_in_parts):
        _check_added(table, where)
        for name, array in _geometry(table):
            shapes[name].append(array)
        tables.append(pd.DataFrame(table).drop(columns=["outline", "nucleus"]))
    added, values = pd.concat(tables, ignore_index=True), change.values
    measured = [name for name in values.columns if name != "classification"]
    yield (
        "contents.json",
        {
            "predicted": change.predicted,
            "gridWidth": _grid_width(added[added["object_type"] == "tmaCore"], where),
            "added": measurement_names(added),
            "values": measured,
        },
    )
    yield "removed/id", _ids(pd.Series(change.removed, dtype="str"), where)
    yield "added/id", _ids(added["object_id"], where, once=True)
    yield "added/parent", _ids(added["parent_id"].fillna(ROOT).replace("", ROOT), where)
    yield "added/missing", added["missing"].fillna(False).to_numpy(np.uint8)
    for name in ("object_type", "name", "metadata"):
        yield from _texts(f"added/{name}", added[name])
    yield from _texts("added/case_id", added["case_id"].where(added["object_type"] == "tmaCore"))
    yield from _texts("added/classification", class_names(added["classification"]))
    yield from ((name, np.concatenate(arrays)) for name, arrays in shapes.items())
    for number, name in enumerate(measurement_names(added)):
        yield f"added/{number}", added[name].to_numpy("<f4", na_value=np.nan)
    yield "values/id", _ids(values.index.to_series().astype("str"), where, once=True)
    if "classification" in values:
        yield from _texts("values/classification", class_names(values["classification"]))
    for number, name in enumerate(measured):
        yield f"values/{number}", values[name].to_numpy("<f8", na_value=np.nan)


def _check_added(added: gpd.GeoDataFrame, where: str) -> None:
    outlines = added["outline"].to_numpy()
    wrong = ~added["object_type"].isin(_TYPES) | ~np.isfinite(shapely.bounds(outlines)).all(axis=1)
    if wrong.any():
        raise InputError(
            f"{where}: objects {listing(added['object_id'][wrong])} cannot be written. "
            f"Each needs an outline and one of the types {listing(_TYPES)}."
        )


def _grid_width(cores: gpd.GeoDataFrame, where: str) -> int:
    if cores.empty:
        return 0
    rows, columns = (cores[name].fillna(-1).to_numpy(int) for name in ("grid_row", "grid_column"))
    width = int(columns.max()) + 1
    if width < 1 or len(cores) % width or (rows * width + columns != np.arange(len(cores))).any():
        raise InputError(
            f"{where}: the cores do not fill a grid, row by row. Mark empty positions as missing."
        )
    return width


def _ids(texts: pd.Series, where: str, *, once: bool = False) -> np.ndarray[Any, Any]:
    texts = texts.str.lower().replace(ROOT, "00000000-0000-0000-0000-000000000000")
    if len(wrong := texts[~texts.str.fullmatch(UUID_PATTERN)]):
        raise InputError(f"{where}: {listing(wrong)} are not object IDs. Use the IDs of QuPath's objects.")
    words = id_words(texts)
    if once and len(repeated := texts[pd.DataFrame(words).duplicated().to_numpy()]):
        raise InputError(f"{where}: {listing(repeated)} have more than one row. Keep one row an object.")
    return words.astype("<u8")


def _texts(name: str, texts: pd.Series) -> _Members:
    codes, distinct = pd.factorize(texts)
    yield name, codes.astype("<i4")
    yield f"{name}.json", list(distinct)


def _geometry(added: gpd.GeoDataFrame) -> _Members:
    outlines, cores = added["outline"].to_numpy().copy(), (added["object_type"] == "tmaCore").to_numpy()
    outlines[cores] = shapely.multipoints(shapely.bounds(outlines[cores]).reshape(-1, 2, 2))
    yield from _shapes("added/outline", outlines)
    yield from _shapes("added/nucleus", added["nucleus"].to_numpy())


def _shapes(name: str, shapes: Shapes) -> _Members:
    """A size for each shape: positive counts a ring's vertices, negative the bytes of its WKB, 0 is none."""
    rings = is_ring(shapes)
    others = ~rings & shapely.is_geometry(shapes) & ~shapely.is_empty(shapes)
    blobs = shapely.to_wkb(shapes[others], output_dimension=2, byte_order=1)
    sizes = np.zeros(len(shapes), "<i4")
    sizes[rings] = shapely.get_num_coordinates(shapes[rings]) - 1
    sizes[others] = [-len(blob) for blob in blobs]
    closing = np.cumsum(sizes[rings] + 1) - 1
    yield name, sizes
    yield f"{name}.vertices", np.delete(shapely.get_coordinates(shapes[rings]).astype("<f4"), closing, axis=0)
    yield f"{name}.wkb", np.frombuffer(b"".join(blobs), np.uint8)
