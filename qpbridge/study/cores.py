"""Which core on a slide is which place in the block, and whose tissue it holds."""

import geopandas as gpd
import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags
from qpbridge.errors import InputError, listing
from qpbridge.study.maps import TmaMap, core_label, normal_label, place_of
from qpbridge.study.mounting import MOUNTINGS, likelier_mounting, offset_on_map
from qpbridge.tables import clean


def identify_cores(
    cores: gpd.GeoDataFrame, tma_map: TmaMap | None, mounted: str | None, *, named: bool
) -> pd.DataFrame:
    """Each core's `label`, `row`, `column` and `patient`. Unless `named`, its own name means nothing."""
    on_grid = cores["grid_row"].notna().all()
    drawn = tma_map is not None and tma_map.drawn
    by_position = not named or mounted is not None or (drawn and on_grid)
    if not on_grid and (by_position or (tma_map and not tma_map.labelled)):
        raise InputError(
            "its cores have labels but no grid. Give the map as a list, and leave `mounted` blank"
        )
    own_labels = _own_labels(cores) if named and mounted is None else None
    if own_labels is None or by_position:
        found = _by_position(cores, tma_map, mounted)
    else:
        found = pd.DataFrame(map(place_of, own_labels), cores.index, ["row", "column"], "Int32").assign(
            label=own_labels
        )
        if tma_map and found.notna().all(axis=None) and tma_map.places["row"].notna().all():
            _check_mounting(_flags(found, ~cores["missing"]), tma_map, only_if_same_size=True)

    if tma_map:
        found["patient"] = found["label"].map(tma_map.places.set_index("label")["patient"])
    if own_labels is not None:
        differing = found.index[own_labels[found.index] != found["label"]]
        if tma_map and tma_map.labelled and len(differing):
            raise InputError(
                f"core {own_labels[differing[0]]} lies where {tma_map.file} has "
                f"{found['label'][differing[0]]}. "
                "Relabel the grid in QuPath, or set `mounted` in the image table to go by position alone"
            )
        found["label"] = own_labels
    return found.assign(patient=_patients(cores.loc[found.index], found, tma_map))


def _own_labels(cores: gpd.GeoDataFrame) -> pd.Series:
    labels = cores["name"].fillna("").map(normal_label).str.strip()
    if len(bad := labels[(labels == "") | labels.duplicated()]):
        raise InputError(
            f"{len(bad)} cores have a blank or repeated label "
            f"({listing(repr(label) for label in bad.unique())}). In QuPath, use TMA > Relabel TMA grid"
        )
    return labels


def _by_position(cores: gpd.GeoDataFrame, tma_map: TmaMap | None, mounted: str | None) -> pd.DataFrame:
    grid = np.full((cores["grid_row"].max() + 1, cores["grid_column"].max() + 1), -1)
    grid[cores["grid_row"], cores["grid_column"]] = np.arange(len(cores))
    grid = MOUNTINGS[mounted or "upright"](grid)
    places, labels = np.argwhere(grid >= 0), {}
    if tma_map:
        if tma_map.places["row"].isna().any():
            raise InputError(
                f"the labels in {tma_map.file} do not give a row and a column, as A-1 does. "
                "Label the cores in QuPath"
            )
        present = (grid >= 0) & ~cores["missing"].to_numpy(bool)[grid]
        if mounted is None:
            _check_mounting(present, tma_map)
        if (offset := offset_on_map(present, filled := _filled(tma_map))) is None:
            raise InputError(
                f"its grid has {grid.shape[0]} rows and {grid.shape[1]} columns, but {tma_map.file} has "
                f"{filled.shape[0]} and {filled.shape[1]}. "
                "Correct the map, or the grid in QuPath (a map in the form of a list needs `core_column` "
                "and `patient_column`)"
            )
        places += offset
        labels = tma_map.places.set_index(["row", "column"])["label"].to_dict()
    found = pd.DataFrame(places, cores.index[grid[grid >= 0]], ["row", "column"])
    found = found[(found >= 0).all(axis=1)].sort_index()  # beyond the map, every core is missing
    return found.assign(
        label=[labels.get((row, column), core_label(row, column)) for row, column in found.to_numpy()]
    )


def _check_mounting(present: Flags, tma_map: TmaMap, *, only_if_same_size: bool = False) -> None:
    filled = _filled(tma_map)
    if only_if_same_size and present.shape != filled.shape:
        return
    if likelier := likelier_mounting(present, filled):
        raise InputError(
            f"its empty places fit {tma_map.file} only if the section is {likelier}. "
            f"Look at the slide, then set its `mounted` in the image table to '{likelier}' or to 'upright'"
        )


def _filled(tma_map: TmaMap) -> Flags:
    return _flags(tma_map.places, tma_map.places["patient"].notna())


def _flags(places: pd.DataFrame, values: pd.Series) -> Flags:
    flags = np.zeros((places["row"].max() + 1, places["column"].max() + 1), bool)
    flags[places["row"], places["column"]] = values
    return flags


def _patients(cores: gpd.GeoDataFrame, found: pd.DataFrame, tma_map: TmaMap | None) -> pd.Series:
    cases = cores["case_id"].map(clean, na_action="ignore").astype("str").replace("", None)
    if tma_map is None:
        return cases
    for core in found.index[cases.notna() & found["patient"].notna() & (cases != found["patient"])]:
        raise InputError(
            f"core {found['label'][core]} has the Case ID {cases[core]} in QuPath, but is "
            f"{found['patient'][core]} in {tma_map.file}. Correct one of them"
        )
    return found["patient"].fillna(cases)
