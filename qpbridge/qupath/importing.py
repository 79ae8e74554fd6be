"""The `import` command: which of a file's columns to write, and as what."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from qpbridge.errors import InputError, listing
from qpbridge.objects.exports import numeric_columns
from qpbridge.objects.ownership import CLASS_CODE
from qpbridge.objects.table import COLUMNS, OUR_PREFIX
from qpbridge.qupath.columns import Rows, row_ids, rows_by_image, values_to_write, write_values
from qpbridge.qupath.project import read_project
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import data_digest
from qpbridge.qupath.writing import Written
from qpbridge.tables import check_parquet, numbers, parse_numbers, read_table

_HEADINGS = {
    **dict.fromkeys(["object_id", "object id"], "object_id"),
    **dict.fromkeys(["classification", "class"], "classification"),
    "image": "image",
}
_DESCRIPTIVE = r"(?i)centroid.[xy].*|object type|parent|roi|tma core|missing( core)?|(case|unique) id|name"


def import_table(
    project: str | Path,
    table_path: str | Path,
    columns: Sequence[str] | None = None,
    *,
    prefix: str = OUR_PREFIX,
    predicted: bool = False,
) -> Written:
    """Write a spreadsheet or Parquet file that has the column `object_id` or `Object ID`.

    By default: its classes, and every column of numbers but those that only repeat what the objects have.
    `prefix` and `predicted` are as in `write_columns`.
    """
    path, images = Path(table_path), read_project(Path(project))
    table = _read(path)
    digests = {image: data_digest(image) for image in images}
    rows = rows_by_image(table, images, str(path))
    if columns:
        names = [_HEADINGS.get(name.lower(), name) for name in columns]
        table = table.assign(**{n: _numbers(table[n]) for n in names if n in table and n != "classification"})
    else:
        table = _with_numbers(table)
        names = _new_columns(table, rows)
        if skipped := [name for name in table.columns if name not in [*names, "object_id", "image"]]:
            logging.getLogger(__name__).info(
                f"{path}: not new measurements, so left out: {listing(skipped)}."
            )
    return write_values(
        Path(project), values_to_write(table, names, prefix, str(path)), rows, digests, predicted
    )


def _read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() != ".parquet":
        table = read_table(path)
    else:
        check_parquet(path)
        try:
            table = pd.read_parquet(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{path} cannot be read ({error}). Check the path and the file.") from error
    table = table.rename(columns=lambda heading: _HEADINGS.get(str(heading).lower(), str(heading)))
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"{path} has two columns that give the {repeated[0]}. Remove one.")
    return table


def _numbers(cells: pd.Series) -> pd.Series:
    return numbers(cells) if cells.dtype == "str" else cells


def _with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A column that is mostly numbers must be wholly numbers, so that a typing error does not drop it."""
    texts = table[_candidates(table)].select_dtypes("str")
    found = numeric_columns(texts)
    for name in texts.columns.difference(found.columns):
        if parse_numbers(texts[name]).count() > texts[name].count() / 2:
            numbers(texts[name])
    return table.assign(**found)


def _candidates(table: pd.DataFrame) -> pd.Index:
    names = table.columns.astype("str")
    return names[~names.isin([*COLUMNS, CLASS_CODE]) & ~names.str.fullmatch(_DESCRIPTIVE)]


def _new_columns(table: pd.DataFrame, rows: Rows) -> list[str]:
    """An exported table also holds the objects' own measurements, perhaps rounded. They are not doubled."""
    numeric = [name for name in _candidates(table) if table[name].dtype.kind in "biuf"]
    new = {name for name in numeric if name.startswith(OUR_PREFIX)}
    for here, objects in zip(rows.values(), read_image_objects(list(rows)), strict=True):
        stored = objects.drop_duplicates("object_id").set_index("object_id")
        stored = stored.reindex(row_ids(table[here], ""), columns=numeric)
        given = table.loc[here, numeric].to_numpy(float, na_value=np.nan)
        alike = np.isclose(given, stored.to_numpy(float), rtol=5e-4, atol=5e-5, equal_nan=True)
        new |= {name for name, same in zip(numeric, alike.all(axis=0), strict=True) if not same}
    return [name for name in table.columns if name in new or name == "classification"]
