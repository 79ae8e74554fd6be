"""Plain cell tables, such as those of multiplexed imaging: a row a cell, with its region and position."""

import re
from pathlib import Path
from typing import Annotated, Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pydantic import BaseModel, ConfigDict, Field

from qpbridge.errors import InputError, listing
from qpbridge.objects.exports import numeric_columns
from qpbridge.objects.table import object_table, stable_ids
from qpbridge.tables import column, numbers, read_table

_POSITIVE = {"1", "1.0", "1,0", "true", "pos", "positive", "yes", "y"}
_NEGATIVE = {"0", "0.0", "0,0", "false", "neg", "negative", "no", "n"}
_MARGIN = 0.005  # of the field, for sizes that were rounded
_LEAST_FILLED, _CELLS_TO_JUDGE = 0.6, 1000

Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class CellTableLayout(BaseModel):
    """What the columns of a cell table mean."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    region: str = Field(description="The column that names each cell's field or core.")
    x: str = Field(description="The column of x positions.")
    y: str = Field(description="The column of y positions.")
    classification: str | None = Field(None, description="The column of cell classes.")
    markers: list[str] = Field([], description="Columns of marker calls, such as CK+ and CK-, or 1 and 0.")
    negative_class: str = Field("Negative", description="The class of cells that lack every marker.")
    patient: str | None = Field(None, description="The column that names each cell's patient.")
    regions_per_patient: bool = Field(
        False, description="True if region names repeat between patients. They become <patient>_<region>."
    )
    units: Literal["um", "px"] = Field(description='The units of x, y and field_size: "um" or "px".')
    field_size: tuple[Length, Length] = Field(description="The width and height of one field, as [800, 600].")
    origin: Literal["field", "slide"] = Field(
        "field",
        description="What x and y count from. With 'slide', each region's cells are centred in their field.",
    )
    sheet: str | None = Field(None, description="The sheet, in a workbook that has several.")


def read_cell_table(path: Path, layout: CellTableLayout) -> gpd.GeoDataFrame:
    """A point for each cell, in the table's own units. `image` is the region, `case_id` the patient."""
    table = read_table(path, layout.sheet)
    if table.empty:
        raise InputError(f"{path} has headings but no cells. Export it again.")
    regions, x, y = (_complete(column(table, name), path) for name in (layout.region, layout.x, layout.y))
    patients = _complete(column(table, layout.patient), path) if layout.patient else None
    classes = column(table, layout.classification) if layout.classification else None
    markers = [column(table, name) for name in layout.markers]
    used = {cells.name for cells in (regions, x, y, patients, classes, *markers) if cells is not None}
    if patients is not None:
        regions = _of_one_patient(regions, patients, layout, path)
    places = _in_field(pd.DataFrame({"x": numbers(x), "y": numbers(y)}), regions, layout, path)
    measurements = numeric_columns(table.drop(columns=list(used)))
    if markers:
        calls = pd.concat([_calls(cells, path) for cells in markers], axis=1)
        if calls.columns.has_duplicates:
            raise InputError(f"{path}: the marker columns give {listing(calls.columns)}. Name each once.")
        phenotypes = _phenotypes(calls, layout.negative_class)
        classes = phenotypes if classes is None else (classes + ": " + phenotypes).fillna(classes)
        measurements[[cells.name for cells in markers]] = calls.to_numpy()
    columns = {
        "image": regions,
        "object_id": stable_ids(pd.Series(None, table.index, "str"), f"{path.name} {len(table)}"),
        "object_type": "cell",
        "classification": classes,
        "outline": shapely.points(places.to_numpy()),
        "case_id": patients,
    }
    return object_table(columns, measurements)


def _complete(cells: pd.Series, path: Path) -> pd.Series:
    if len(blank := cells.index[cells.isna()]):
        raise InputError(
            f"{path}: column '{cells.name}' is blank in row {listing(blank)}. Fill in or remove those rows."
        )
    return cells


def _of_one_patient(
    regions: pd.Series, patients: pd.Series, layout: CellTableLayout, path: Path
) -> pd.Series:
    regions = patients + "_" + regions if layout.regions_per_patient else regions
    counts = patients.groupby(regions).nunique()
    if len(shared := counts.index[counts > 1]):
        mixed = patients[regions == shared[0]].unique()
        raise InputError(
            f"{path}: region '{shared[0]}' has cells of patients {listing(mixed)}. "
            "Set `region` to a column that names each field once, or set `regions_per_patient = true`."
        )
    return regions


def _in_field(places: pd.DataFrame, regions: pd.Series, layout: CellTableLayout, path: Path) -> pd.DataFrame:
    """A wrong field size would give wrong densities, and wrong units wrong distances."""
    size, given = np.array(layout.field_size), places
    if layout.origin == "slide":
        by_region = places.groupby(regions)
        places = places - (by_region.transform("min") + by_region.transform("max") - size) / 2
    found = (
        f"x runs from {given['x'].min():g} to {given['x'].max():g} and y from {given['y'].min():g} to "
        f"{given['y'].max():g}, but `field_size` is {size[0]:g} × {size[1]:g} {layout.units}"
    )
    outside = ~((places / size - 0.5).abs() <= 0.5 + _MARGIN).all(axis=1)
    if outside.any():
        spans = (given.groupby(regions).max() - given.groupby(regions).min()).max()
        remedy = (
            'If positions count from the corner of the slide, set `origin = "slide"`.'
            if (spans <= size).all()
            else "Check that `field_size` is the width, then the height, in the same units as x and y."
        )
        raise InputError(
            f"{path}: {outside.sum():,} cells lie outside their field, the first in row {outside.idxmax()}: "
            f"{found}. {remedy}"
        )
    if len(places) >= _CELLS_TO_JUDGE and (places.max() < _LEAST_FILLED * size).all():
        raise InputError(
            f"{path}: all cells lie in one corner of their fields: {found}. "
            "Check that `field_size` is in the same units as x and y."
        )
    return places.clip(0, pd.Series(size, places.columns), axis=1)


def _calls(cells: pd.Series, path: Path) -> pd.Series:
    """1, 0 or NaN, under the marker's name: the one in values such as `CK+`, else the column's."""
    calls, names = {}, set()
    for value in cells.dropna().unique():
        if signed := re.fullmatch(r"(.*?)\s*([+\-−–])", value):
            calls[value] = float(signed[2] == "+")
            names.add(signed[1])
        elif value.lower() in _POSITIVE | _NEGATIVE:
            calls[value] = float(value.lower() in _POSITIVE)
        else:
            raise InputError(
                f"{path}, column '{cells.name}': '{value}' in row {(cells == value).idxmax()} is neither "
                "positive nor negative. Use CK+ and CK-, 1 and 0, or pos and neg. "
                "Give a column of classes as `classification`."
            )
    if len(names := names - {""}) > 1:
        raise InputError(
            f"{path}, column '{cells.name}' names several markers: {listing(sorted(names))}. "
            "Give it as `classification` instead."
        )
    name = names.pop() if names else str(cells.name)
    return cells.map(calls).astype(float).rename(name.replace(":", ""))


def _phenotypes(calls: pd.DataFrame, negative: str) -> pd.Series:
    """The positive markers, then any unknown ones, as in `CD8: CK unknown`. None if all are unknown."""

    def name(row: pd.Series) -> str | None:
        parts = [*row.index[row == 1], *(f"{marker} unknown" for marker in row.index[row.isna()])]
        return None if row.isna().all() else ": ".join(parts) or negative

    groups = calls.groupby(list(calls.columns), dropna=False, sort=False).ngroup()
    names = calls[~groups.duplicated()].apply(name, axis=1).set_axis(groups.unique())
    return groups.map(names).astype("str")
