"""Where in a grid the headings and the data are."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qpanalysis.arrays import Flags, Integers
from qpbridge.errors import InputError, listing
from qpbridge.tables.cells import MISSING, as_frame, clean, decimal_mark
from qpbridge.tables.grids import Grid, load_grid
from qpbridge.tables.writing import unguarded

_TOP_ROWS, _SAMPLED_ROWS = 60, 500
_SUMMARY = r"((grand )?totals?|sum|mean|average|median):?"
_VALUE = r"[^\pL]*\d[^\pL]*|[-+\d.,]+[eE][-+]?\d+"  # a number or a date, well typed or not


def read_table(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Columns of text under their headings, so that `007` stays `007`. Blanks and `NA` are missing.

    Titles and `#` comments above the headings, repeats of the headings, blank rows and columns, and last
    rows of totals are left out. The index is the row's number in a spreadsheet.
    """
    grid = load_grid(path, sheet, merged_across=False)
    filled = np.array([np.asarray(pc.not_equal(cells, "")) for cells in grid.columns], bool, ndmin=2)
    if not filled.any():
        raise InputError(f"{path} is empty. It needs a row of headings, then the data.")
    rows, used = np.flatnonzero(filled.any(axis=0)), np.flatnonzero(filled.any(axis=1))
    remarks = np.asarray(pc.match_substring_regex(grid.columns[used[0]], "^#."))[rows]
    rows = rows[max(0, remarks.argmin() - 1) :]  # the last comment may be the headings
    top = np.array([grid.columns[n].take(rows[:_TOP_ROWS]).to_pylist() for n in used], object).T
    heading, titles = _headings(top)
    if grid.widths[rows[heading]] <= used[-1] and (parted := _parted(titles, len(used))):
        titles = parted
    else:
        _check_widths(grid, filled, rows[heading], rows[heading + 1 :], path)

    names = {
        n: clean(unguarded(pa.array([title]))[0].as_py()) or f"column {n + 1}"
        for n, title in zip(used, titles, strict=True)
        if title or filled[n, rows[heading] :].any()
    }
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(repeated)}. Rename them.")
    body = _data_rows([grid.columns[n] for n in names], rows[heading], rows[heading + 1 :])
    missing = pa.array(MISSING, pa.large_string())
    columns = {name: _values(_taken(grid.columns[n], body), missing) for n, name in names.items()}
    table = as_frame(columns, grid.rows[body])
    table.attrs["path"] = path
    if grid.separator == ";":
        table.attrs["decimal"] = decimal_mark(table.head(_SAMPLED_ROWS))
    elif grid.separator != "," and decimal_mark(table.head(_SAMPLED_ROWS)) == ",":
        table.attrs["decimal"] = ""  # without semicolons, 1,2 may as well be a list
    return table


def _headings(top: np.ndarray[Any, Any]) -> tuple[int, list[str]]:
    """The row of headings among the first rows, and its texts."""
    texts = pd.Series(top.ravel(), dtype="str")
    filled, values = top != "", texts.str.fullmatch(_VALUE).to_numpy(bool).reshape(top.shape)
    remarks = np.array([re.match("#.", text) is not None for text in top[:, 0]])
    counts = np.where(remarks, 0, filled.sum(axis=1))
    first = int((counts >= max(min(2, counts.max()), counts.max() / 2)).argmax())
    # Headings are words, over every column that is in real use. A column of row names may have none.
    in_use = filled[first:].mean(axis=0) >= 0.5
    in_use[0] = False
    complete: Flags = filled[:, in_use].all(axis=1)
    worded = complete & ~values.any(axis=1)
    if first and remarks[first - 1] and worded[first - 1] and values[first].any() and in_use.any():
        return first - 1, list(top[first - 1])
    below = first + int((complete & ~remarks)[first:].argmax())
    if below > first and worded[below] and values[below + 1 :].any():
        # Above them were details of the export, or names of groups of columns.
        above = top[first] if below == first + 1 else ""
        return below, list(np.where(filled[below], top[below], above))
    return first, list(top[first])


def _parted(titles: list[str], count: int) -> list[str] | None:
    """Measurement names that lost the tab between them, as in `Cell: MinCell: Max`, if that is all."""
    parted = [
        part
        for title in titles
        for part in re.split(rf"(?<=\S)(?={re.escape(title.partition(': ')[0])}: )", title)
        if part
    ]
    return parted if len(parted) == count else None


def _check_widths(grid: Grid, filled: Flags, heading: int, rows: Integers, path: Path) -> None:
    """A separator within a cell moves the rest of its row under the wrong headings."""
    widths, allowed = grid.widths[rows], grid.widths[heading]
    if len(rows) and not filled[allowed:, rows].any():
        allowed = max(allowed, widths.min())  # every row may end in a separator
    if len(wide := rows[widths > allowed]):
        raise InputError(
            f"{path}: row {grid.rows[wide[0]]} has {grid.widths[wide[0]]} cells, but the headings in row "
            f"{grid.rows[heading]} have {grid.widths[heading]}. Put quotes around any cell that contains "
            f"{grid.separator!r}, or add the missing heading."
        )


def _data_rows(columns: list[Any], heading: int, rows: Integers) -> Integers:
    repeats = rows if len(columns) > 1 else rows[:0]
    for cells in columns:
        if len(repeats):
            repeats = repeats[np.asarray(pc.equal(cells.take(repeats), cells[heading]))]
    rows = np.setdiff1d(rows, repeats, assume_unique=True)
    while len(rows) and re.fullmatch(_SUMMARY, columns[0][rows[-1]].as_py(), re.IGNORECASE):
        rows = rows[:-1]
    return rows


def _taken(cells: Any, rows: Integers) -> Any:
    unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return cells.slice(rows[0], len(rows)) if unbroken else cells.take(rows)


def _values(cells: Any, missing: Any) -> Any:
    return unguarded(pc.if_else(pc.is_in(pc.ascii_lower(cells), missing), None, cells))
