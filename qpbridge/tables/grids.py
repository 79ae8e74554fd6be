"""The cells of a workbook or of delimited text, before anything is known of headings."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import python_calamine

from qpanalysis.arrays import Integers
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.tables.cells import SPACES, as_frame
from qpbridge.tables.files import decoded, is_workbook, read_bytes

MOST_COLUMNS = 100_000
MOST_CELLS = 50_000_000  # text may have more, up to one for each of its characters
_SEPARATORS = "\t;,"
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 1000, 2**22
_BLOCK_BYTES = 2**24  # no row can be longer


class Grid(NamedTuple):
    columns: list[Any]  # Arrow arrays of trimmed text, '' where blank
    rows: Integers  # each row's number in a spreadsheet
    widths: Integers  # how many cells each row was saved with
    separator: str | None  # None in a workbook


def read_grid(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Every cell as trimmed text, '' where blank. The index is the row's number in a spreadsheet.

    Cells that are merged each have the value.
    """
    grid = load_grid(path, sheet, merged_across=True)
    return as_frame(dict(enumerate(grid.columns)), grid.rows)


def load_grid(path: Path, sheet: str | None, *, merged_across: bool) -> Grid:
    content = read_bytes(path)
    if is_workbook(content):
        grid = _workbook_grid(content, path, sheet, merged_across)
    else:
        grid = _text_grid(decoded(content, path), path)
    return grid._replace(columns=[pc.utf8_trim(cells, SPACES) for cells in grid.columns])


def _check_size(path: Path, rows: int, columns: int, most_cells: int = MOST_CELLS) -> None:
    if columns > MOST_COLUMNS or rows * columns > most_cells:
        raise InputError(
            f"{path} spans {rows:,} rows and {columns:,} columns; the limits are {MOST_COLUMNS:,} columns "
            f"and {most_cells:,} cells. Delete any stray cells far from the table."
        )


def _workbook_grid(content: bytes, path: Path, name: str | None, merged_across: bool) -> Grid:
    try:
        with python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            sheet = book.get_sheet_by_name(_sheet_name(book, path, name), load_merged_cells=True)
    except python_calamine.CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password and no stray "
            "cells far from the table."
        ) from error
    _check_size(path, sheet.height, sheet.width)
    top, left = sheet.start or (0, 0)
    # A workbook stores the identifier 12 as 12.0.
    texts = [[f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in sheet.to_python()]
    cells = np.array(texts, object, ndmin=2)
    with suppress(python_calamine.MergedCellsNotSupported):
        for first, last in sheet.merged_cell_ranges:
            (row, column), (end, right) = np.subtract([first, last], (top, left))
            if 0 <= row < len(cells) and 0 <= column < cells.shape[1]:
                cells[row : end + 1, column : (right if merged_across else column) + 1] = cells[row, column]
    columns = [pa.array(part, pa.large_string()) for part in cells.T]
    return Grid(columns, top + 1 + np.arange(len(cells)), np.full(len(cells), len(columns)), None)


def _sheet_name(book: python_calamine.CalamineWorkbook, path: Path, name: str | None) -> str:
    """The one that was asked for, or else the only one that can hold a table."""
    if name is not None:
        if name not in book.sheet_names:
            raise InputError(f"{path} has no sheet '{name}'. {suggestion(name, book.sheet_names)}")
        return name
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
    ]
    if not shown:
        raise InputError(f"{path} has no visible sheet of cells. Name one with `sheet` or --sheet.")
    if len(shown) > 1:
        sheets = (book.get_sheet_by_name(one, load_merged_cells=False) for one in shown)
        sides = {sheet.name: min(sheet.height, sheet.width, 2) for sheet in sheets}
        shown = [one for one in shown if sides[one] == max(1, *sides.values())] or shown[:1]
    if len(shown) > 1:
        raise InputError(f"{path} has several sheets: {listing(shown)}. Name one with `sheet` or --sheet.")
    return shown[0]


def _text_grid(text: str, path: Path) -> Grid:
    text = text.replace("\0", "")
    if re.match(r"\s*<(\?xml|!doctype|html|table)", text, re.IGNORECASE):
        raise InputError(f"{path} is a web page or XML, and not a table. Open it, and save it as .xlsx.")
    if text.startswith("```"):  # pasted with its code fence
        text = re.sub(r"(?m)^```\w*", "", text)
    declared = re.match(r'"?sep=([\t -~])"?(?=[\r\n])', text)
    text = text[declared.end() :] if declared else text
    try:
        separator, width = _dialect(text, declared[1] if declared else _SEPARATORS)
        if f'{separator} "' in text:  # or else the quote would be part of the cell
            text = re.sub(
                rf'{re.escape(separator)} +"(?!"[^\r\n{re.escape(separator)}])', separator + '"', text
            )
        cells, widths = _split(text, separator, width, path)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is not a table ({error}). Check its quotes and separators.") from error
    grid = Grid(cells.columns, 1 + np.arange(len(widths)), widths, separator)
    if '"' in text:
        _check_quotes(grid, text, width, path)
    return grid


def _dialect(text: str, separators: str) -> tuple[str, int]:
    """The separator that gives most rows the same number of cells, and that number."""
    sample = io.StringIO(text[:_SAMPLED_CHARACTERS], newline="")
    lines = list(islice((line for line in sample if not line.startswith("#")), _SAMPLED_ROWS))
    found = []
    for separator in separators:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):  # with the wrong separator, a long row is one enormous cell
            widths.update(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
        del widths[0], widths[1]
        found.append((separator, *(widths.most_common(1) or [(1, 0)])[0]))
    return max(found, key=lambda choice: choice[2])[:2]


def _split(text: str, separator: str, width: int, path: Path) -> tuple[Any, Integers]:
    """Arrow takes rows of one width, so the others are padded and read on their own."""
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    def parsed(rows: str, count: int) -> Any:
        names = [str(number) for number in range(count)]
        return pa.csv.read_csv(
            pa.py_buffer(rows.encode() or b"\n"),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )

    most_cells = max(MOST_CELLS, len(text))
    _check_size(path, max(text.count("\n"), text.count("\r")), width, most_cells)
    cells = parsed(text, width)
    widths = np.full(len(cells) + len(odd), width)
    if not odd:
        return cells, widths
    places = np.array([row.number - 1 for row in odd])
    widths[places] = [row.actual_columns for row in odd]
    _check_size(path, len(widths), widest := widths.max(), most_cells)
    padded = parsed("".join(f"{r.text}{separator * (widest - r.actual_columns)}\n" for r in odd), widest)
    if len(odd) > len(places):  # the padding went into a cell
        raise _open_quote(path, places[-1] + 1)
    for name in padded.column_names[width:]:
        cells = cells.append_column(name, pa.repeat(pa.scalar("", pa.large_string()), len(cells)))
    cells = pa.concat_tables([padded, cells])
    if places[-1] >= len(places):  # they are not all titles and comments
        cells = cells.take(np.argsort(np.r_[places, np.delete(np.arange(len(widths)), places)]))
    return cells, widths


def _check_quotes(grid: Grid, text: str, width: int, path: Path) -> None:
    """A stray quote or a ditto mark swallows every row as far as the next one."""
    separator = grid.separator or ""
    edges = separator + "\r\n"
    for cells in grid.columns:
        position = 0
        for row in np.flatnonzero(pc.match_substring_regex(cells, r"[\r\n]")):
            cell = cells[row].as_py()
            lines = re.split(r"\r\n?|\n", cell)
            if cell.count(separator) < max(1, len(lines) - 2) * (width - 1):
                continue
            position = text.find(quoted := '"' + cell.replace('"', '""') + '"', position)
            ditto = {cell[0], cell[-1]} <= set(edges) and (lines[0] + lines[-1]).count(separator) == width - 1
            if (
                ditto
                or position < 0
                or text[position + len(quoted) : position + len(quoted) + 1] not in edges
            ):
                raise _open_quote(path, grid.rows[row])


def _open_quote(path: Path, row: int) -> InputError:
    return InputError(
        f'{path}: a cell in row {row} opens a quote (") and does not close it. Remove the quote.'
    )
