"""TMA maps: which patient's tissue is at each place in a block."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.settings import MapSettings
from qpbridge.tables import MISSING, clean, column, read_grid, read_table

_EMPTY = MISSING | {"-", "–", "empty", "blank", "missing"}
_LARGEST_SIDE = 702  # row ZZ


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
    return maps


def _read_list(source: MapSettings) -> dict[str, TmaMap]:
    table = read_table(source.file, source.sheet)
    labels, patients = (column(table, str(name)) for name in (source.core_column, source.patient_column))
    blocks = column(table, source.block_column) if source.block_column else source.block
    entries = pd.DataFrame({"block": blocks, "label": labels, "patient": patients}).dropna(subset="patient")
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


def _read_drawn(source: MapSettings) -> dict[str, TmaMap]:
    grid = read_grid(source.file, source.sheet)
    rows, columns = np.nonzero((grid != "").to_numpy())
    if len(rows) == 0 or max(np.ptp(rows), np.ptp(columns)) > _LARGEST_SIDE:
        raise InputError(
            f"{source.file} is not a TMA map: it is empty, or has over {_LARGEST_SIDE} rows or columns."
        )
    cells = grid.to_numpy()[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    # Only headings can tell a title above the grid from a nearly empty first row.
    top = next((n for n in range(len(cells) - 1) if _are_headings(cells[n, 1:], cells[n + 1 :, 0])), None)
    body = cells if top is None else cells[top + 1 :, 1:]
    row, place = np.indices(body.shape).reshape(2, -1)
    if top is None:
        labels = [*map(core_label, row, place)]
    else:
        labels = [
            normal_label(f"{cells[top + 1 + r, 0]}-{cells[top, 1 + c]}")
            for r, c in zip(row, place, strict=True)
        ]
    patients = _patients(pd.Series(body.ravel(), dtype="str"))
    places = pd.DataFrame({"row": row, "column": place, "label": labels, "patient": patients})
    return {str(source.block): TmaMap(source.file, places, True, top is not None)}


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
