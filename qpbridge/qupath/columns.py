"""Columns of a data frame onto a project's objects, by ID."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.table import OUR_PREFIX
from qpbridge.qupath.project import ProjectImage
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import Changes, write_results
from qpbridge.qupath.writing import Written, apply_results

Rows = Mapping[ProjectImage, Flags]


def values_to_write(
    table: pd.DataFrame, columns: Sequence[str], prefix: str, source: str = "The table"
) -> pd.DataFrame:
    """By object ID, under the names that QuPath will show."""
    if not len(columns):
        raise InputError(f"{source} has nothing to write. Add a column of numbers, or `classification`.")
    values = {}
    for name in columns:
        if name not in table:
            raise InputError(f"{source} has no column '{name}'. {suggestion(name, map(str, table.columns))}")
        if name != "classification" and table[name].dtype.kind not in "biuf":
            raise InputError(
                f"{source}: '{name}' is not a column of numbers. For classes, use `classification`."
            )
        label = (
            str(name) if name == "classification" or str(name).startswith(OUR_PREFIX) else f"{prefix}{name}"
        )
        if label in values:
            raise InputError(f"{source} has two columns that would become '{label}'. Choose one.")
        values[label] = table[name].array
    return pd.DataFrame(values, row_ids(table, source))


def rows_by_image(table: pd.DataFrame, images: Sequence[ProjectImage], source: str) -> Rows:
    """Each row's image: by the column `image` where that settles it, else by looking for the ID."""
    ids = row_ids(table, source)
    names = table["image"].astype("str") if "image" in table else pd.Series(None, table.index, "str")
    known = pd.Series([image.name for image in images], dtype="str")
    if absent := sorted(set(names.dropna().unique()) - set(known)):
        raise InputError(
            f"{source} names the image '{absent[0]}', which the project lacks. {suggestion(absent[0], known)}"
        )
    unsettled = np.asarray(names.isna() | names.isin(known[known.duplicated()]))
    rows, homes = {}, np.zeros(len(table), int)
    for image in images:
        here = np.asarray((names == image.name) | names.isna())
        if (here & unsettled).any():
            [objects] = read_image_objects([image])
            here = here & (~unsettled | ids.isin(objects["object_id"]))
        if here.any():
            rows[image] = here
            homes += here
    if (homes == 0).any():
        raise InputError(
            f"{source} has IDs that no object has: {listing(ids[homes == 0], 3)}. Export the objects again."
        )
    if (homes > 1).any():
        raise InputError(
            f"{source} has IDs that are in several images: {listing(ids[homes > 1], 3)}. "
            "Give the images different names, and add the column `image`."
        )
    return rows


def write_values(
    project: Path,
    values: pd.DataFrame,
    rows: Rows,
    digests: Mapping[ProjectImage, str | None],
    predicted: bool,
) -> Written:
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as folder:
        changes = (
            Changes(image, digests[image], values=values[rows[image]], predicted=predicted) for image in rows
        )
        write_results(Path(folder), changes)
        return apply_results(project, Path(folder))


def row_ids(table: pd.DataFrame, source: str) -> pd.Index:
    if "object_id" not in table and table.index.name != "object_id":
        raise InputError(f"{source} has no column `object_id` or `Object ID`. Start from `qpbridge export`.")
    ids = pd.Index(table.get("object_id", table.index), dtype="str")
    if ids.hasnans:
        raise InputError(
            f"{source} has no object ID in row {listing(table.index[ids.isna()])}. Remove those rows."
        )
    return ids.str.lower()
