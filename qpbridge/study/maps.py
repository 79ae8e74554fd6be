"""TMA maps: which patient's tissue is at each place in a block."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.clinical import near_misses
from qpbridge.study.settings import MapSettings
from qpbridge.tables import MISSING, clean, column, read_grid, read_table

_EMPTY = MISSING | {"-", "–", "—", "empty", "blank", "missing"}
_LARGEST_SIDE = 702  # row ZZ
_LONGEST_HEADING = len("Row 100")


@dataclass(frozen=True)
class TmaMap:
    file: Path
    places: pd.DataFrame  # `row` and `column` from 0 (missing if the label gives none), `label`, `patient`
    drawn: bool  # as a grid, so that position is what counts
    labelled: bool  # the file gives the labels


def core_label(row: int, column: int) -> str:
    """As in QuPath: rows are letters from the top, and columns numbers from the left."""
    return f"{chr(64 + row // 26) if row >= 26 else ''}{chr(65 + row % 26)}-{column + 1}"


def normal_label(label: str) -> str:
    """`A1`, `a01`, `A 1` and `1-A` are all `A-1`."""
    parts = re.findall(r"\d+|[^\W\d_]+", label.upper())
    if len(parts) == 2:
        parts.sort(key=str.isdigit)
    return "-".join(part.lstrip("0") or "0" for part in parts) or label


def place_of(label: str) -> tuple[int, int] | tuple[None, None]:
    """The inverse of `core_label`, for a normal label."""
    if found := re.fullmatch(r"([A-Z]{1,2})-([1-9]\d{0,2})", label):
        return _ordinal(found[1]) - 1, int(found[2]) - 1
    return None, None


def read_maps(sources: Sequence[MapSettings], blocks: Sequence[str]) -> dict[str, TmaMap]:
    """The map of each block that has one."""
    maps: dict[str, TmaMap] = {}
    for source in sources:
        if source.block is not None and source.block not in blocks:
            raise InputError(
                f"The map {source.file} is for block '{source.block}', which no image has. "
                f"{suggestion(source.block, blocks)}"
            )
        for block, found in (_read_list(source) if source.core_column else _read_drawn(source)).items():
            if block in maps:
                raise InputError(
                    f"Block {block} has two maps, {maps[block].file} and {found.file}. Keep one."
                )
            maps[block] = found
    unused, unmapped = (
        [b for b in these if b not in those] for these, those in ((maps, blocks), (blocks, maps))
    )
    for block, image_block in near_misses(unused, unmapped).items():
        raise InputError(
            f"{maps[block].file} has the block '{block}', but the images have '{image_block}'. "
            "Spell them alike."
        )
    return maps


def _read_list(source: MapSettings) -> dict[str, TmaMap]:
    table = read_table(source.file, source.sheet)
    labels, patients = _labels(table, str(source.core_column)), column(table, str(source.patient_column))
    blocks = column(table, source.block_column) if source.block_column else source.block
    entries = pd.DataFrame({"block": blocks, "label": labels, "patient": patients}).dropna(subset="patient")
    if entries.empty:
        raise InputError(f"{source.file} names no patient in '{patients.name}'. Fill the map in.")
    if len(blank := entries.index[entries.isna().any(axis=1)]):
        raise InputError(
            f"{source.file}: rows {listing(blank)} name a patient but no core or block. Fill them in."
        )
    entries["label"] = entries["label"].map(normal_label)
    if len(twice := entries[entries.duplicated(["block", "label"])]):
        raise InputError(
            f"{source.file}: core {twice['label'].iloc[0]} is listed again in row {twice.index[0]}. "
            "Keep one row for each core or, if the list covers several blocks, give `block_column`."
        )
    entries[["row", "column"]] = pd.DataFrame(map(place_of, entries["label"]), entries.index, dtype="Int32")
    entries["patient"] = _patients(entries["patient"])
    return {str(block): TmaMap(source.file, rows, False, True) for block, rows in entries.groupby("block")}


def _labels(table: pd.DataFrame, name: str) -> pd.Series:
    """From one column, or from two that are named as in `Row + Column`."""
    if name.count("+") != 1 or name in table:
        return column(table, name)
    rows, columns = (column(table, part) for part in name.split("+"))

    def label(row: str, place: str) -> str:
        both = normal_label(f"{row}-{place}")
        if re.fullmatch(r"[1-9]\d{0,2}-[1-9]\d{0,2}", both) and int(row) <= _LARGEST_SIDE:
            return core_label(int(row) - 1, int(place) - 1)
        return both

    given = rows.notna() & columns.notna()
    return rows[given].combine(columns[given], label).reindex(table.index)


def _read_drawn(source: MapSettings) -> dict[str, TmaMap]:
    grid = read_grid(source.file, source.sheet)
    rows, columns = np.nonzero((grid != "").to_numpy())
    if len(rows) == 0 or max(np.ptp(rows), np.ptp(columns)) > _LARGEST_SIDE:
        raise InputError(
            f"{source.file} is not a TMA map: it is empty, or has over {_LARGEST_SIDE} rows or columns."
        )
    cells = grid.to_numpy()[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    headed = _headed(cells)
    body = cells if headed is None else headed[1:, 1:]
    row, place = np.indices(body.shape).reshape(2, -1)
    if headed is None:
        labels = [*map(core_label, row, place)]
    else:
        down, across = (_bare(texts) for texts in (headed[1:, 0], headed[0, 1:]))
        labels = [normal_label(f"{down[r]}-{across[c]}") for r, c in zip(row, place, strict=True)]
    patients = _patients(pd.Series(body.ravel(), dtype="str"))
    places = pd.DataFrame({"row": row, "column": place, "label": labels, "patient": patients})
    return {str(source.block): TmaMap(source.file, places, True, headed is not None)}


def _headed(cells: NDArray[np.object_]) -> NDArray[np.object_] | None:
    """The grid with its headings, if it has them, less titles, footnotes and the gaps between sectors.

    Only headings can tell a title from a nearly empty row, or a gap from a row of empty places.
    """
    cells = cells[(cells != "").any(axis=1)]
    while len(cells) and len(cells[-1, 0]) > _LONGEST_HEADING and set(cells[-1, 1:]) <= {"", cells[-1, 0]}:
        cells = cells[:-1]
    for top in range(len(cells) - 1):
        grid: NDArray[np.object_] = cells[top:, (cells[top:] != "").any(axis=0)]
        if _are_headings(_bare(grid[0, 1:]), _bare(grid[1:, 0])):
            return grid
    return None


def _bare(headings: Iterable[str]) -> list[str]:
    return [re.sub(r"(?i)^(row|col(umn)?)\W*", "", text) for text in headings]


def _are_headings(across: Sequence[str], down: Sequence[str]) -> bool:
    """Both count up or down from 1 or A; letters may skip I and O."""

    def counts(texts: Sequence[str]) -> bool:
        if not all(re.fullmatch(r"\d{1,3}|[A-Za-z]{1,2}", text) for text in texts) or len(texts) == 0:
            return False
        ordinals = [int(text) if text.isdigit() else _ordinal(text.upper()) for text in texts]
        ordinals = ordinals if ordinals[0] == 1 else ordinals[::-1]
        return ordinals[0] == 1 and all(step in (1, 2) for step in np.diff(ordinals))

    return counts(across) and counts(down)


def _ordinal(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _patients(texts: pd.Series) -> pd.Series:
    return texts.map(clean).astype("str").mask(texts.str.lower().isin(_EMPTY))
