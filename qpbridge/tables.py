"""Tables as people save them, and CSV files that are safe to open in a spreadsheet."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine

from qpbridge.errors import InputError, listing, suggestion

LARGEST_BYTES = 4 * 2**30
MISSING = {"", "na", "n/a", "nan", "#n/a", "null", "[not available]", "[not applicable]"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", *_WORKBOOKS}
_SEPARATORS = "\t;,"
_FORMULA = r"[=+\-@\t\r]"


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows' Western encoding, gzipped if named so."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(LARGEST_BYTES + 1 if path.suffix == ".gz" else -1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the path and the file.") from error
    if len(content) > LARGEST_BYTES:
        raise InputError(f"{path} holds over {LARGEST_BYTES // 2**30} GB of text. Split it.")
    encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=9).best()
    if text is None:
        raise InputError(f"{path} is not text. Save it as CSV in UTF-8, or as .xlsx.")
    return str(text)


def read_grid(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Every cell as trimmed text, '' where blank. The index is the row's number in a spreadsheet."""
    grid = _workbook_grid(path, sheet) if path.suffix.lower() in _WORKBOOKS else _text_grid(path)
    grid = _each_cell(grid, lambda cells: cells.fillna("").str.strip())
    return grid.set_axis(grid.index + 1)


def read_table(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Columns of text under their headings, so that `007` stays `007`. Blanks and `NA` are missing.

    Title and `#` comment lines above the headings, blank rows and columns, and a last row of totals
    are left out.
    """
    grid = read_grid(path, sheet)
    filled = grid != ""
    grid = grid.loc[filled.any(axis=1), filled.any(axis=0)]
    if grid.empty:
        raise InputError(f"{path} is empty. It needs a row of headings, then the data.")
    top = grid.head(50)
    counts = (top != "").sum(axis=1).where(~top.iloc[:, 0].str.match(r"#."), 0)
    heading = (counts >= max(min(2, counts.max()), counts.max() / 2)).idxmax()
    names = [clean(name) or f"column {number + 1}" for number, name in grid.loc[heading].items()]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(repeated)}. Rename them.")
    if len(grid) > 1 and re.fullmatch("(grand )?totals?:?", grid.iloc[-1, 0], re.IGNORECASE):
        grid = grid.iloc[:-1]
    table = _each_cell(grid.loc[heading + 1 :].set_axis(names, axis=1), _values)
    table.attrs["path"] = path
    return table


def clean(text: str) -> str:
    """One spelling for text that looks the same: one kind of space, of µ and of accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u03bc", "µ").split())


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """The column of this name, in any case."""
    alike = [name] if name in table else table.columns[table.columns.str.casefold() == clean(name).casefold()]
    if len(alike) == 1:
        return table[alike[0]]
    raise InputError(
        f"{table.attrs.get('path', 'The table')} has no column '{name}'. {suggestion(name, table)}"
    )


def parse_numbers(texts: pd.Series) -> pd.Series:
    """Floats, with a decimal point or a decimal comma; NaN for what is not a number."""
    plain = texts.str.replace("−", "-").str.replace(",", ".")
    number = plain.str.fullmatch(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", case=False)
    return plain.where(number).astype("float64[pyarrow]").astype(float)


def numbers(texts: pd.Series) -> pd.Series:
    """A column of `read_table` as floats. Anything else, or a comma that may mark thousands, is an error."""
    values = parse_numbers(texts)
    where = f"{texts.attrs.get('path', 'The table')}, column '{texts.name}'"
    if len(wrong := texts[texts.notna() & values.isna()]):
        raise InputError(
            f"{where}: '{wrong.iloc[0]}' in row {wrong.index[0]} is not a number. "
            "Correct it, or leave it blank."
        )
    commas = texts[texts.str.contains(",")]
    may_be_thousands = commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
    if may_be_thousands.any() and (may_be_thousands.all() or texts.str.contains(".", regex=False).any()):
        raise InputError(
            f"{where}: the comma in '{commas[may_be_thousands].iloc[0]}' may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return values


def plain_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that `numbers` could find no fault with, as floats, all at once."""
    cells = _stacked(table)
    values = parse_numbers(cells.mask(cells.str.contains(",", regex=False)))
    is_plain = (values.notna() == cells.notna()).to_numpy().reshape(table.shape[::-1]).all(axis=1)
    return pd.DataFrame(
        values.to_numpy().reshape(table.shape[::-1])[is_plain].T, table.index, table.columns[is_plain]
    )


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """UTF-8 that Excel recognises. Text that it would run as a formula gets a leading apostrophe."""
    safe = (
        table.apply(lambda cells: _inert(cells) if cells.dtype.kind == "O" else cells)
        if len(table)
        else table
    )
    headings = _inert(pd.Series(table.columns)).tolist()
    plain = all(name.isascii() for name in headings) and all(
        cells.astype("str").dropna().str.isascii().all()
        for _, cells in safe.items()
        if cells.dtype.kind == "O"
    )
    safe.to_csv(
        path, header=headings, index=False, encoding="utf-8" if plain else "utf-8-sig", lineterminator="\n"
    )


def _each_cell(table: pd.DataFrame, change: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """In one call, since a table may have thousands of columns."""
    cells, rows = change(_stacked(table)).array, len(table)
    return pd.DataFrame({name: cells[n * rows : (n + 1) * rows] for n, name in enumerate(table)}, table.index)


def _stacked(table: pd.DataFrame) -> pd.Series:
    columns = [pa.array(cells, pa.large_string()) for _, cells in table.items()]
    return pd.Series(pa.chunked_array(columns, pa.large_string()).combine_chunks(), dtype="str")


def _inert(cells: pd.Series) -> pd.Series:
    texts = cells.astype("str")
    return texts.mask(texts.str.match(_FORMULA) & parse_numbers(texts).isna(), "'" + texts)


def _values(cells: pd.Series) -> pd.Series:
    """Undo `_inert`, and mark what is missing."""
    return cells.mask(cells.str.lower().isin(MISSING)).str.replace(f"^'({_FORMULA})", r"\1", regex=True)


def _workbook_grid(path: Path, sheet: str | None) -> pd.DataFrame:
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            }
    except (OSError, python_calamine.CalamineError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the path, or save it again.") from error
    used = [name for name, rows in sheets.items() if rows]
    if sheet is None and len(used) > 1:
        raise InputError(f"{path} has several sheets: {listing(used)}. Name one with the setting `sheet`.")
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{path} has no sheet '{sheet}'. {suggestion(sheet, sheets)}")
    rows = sheets[sheet or used[0]] if used else []
    # A workbook stores the identifier 12 as 12.0.
    return pd.DataFrame([[f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in rows])


def _text_grid(path: Path) -> pd.DataFrame:
    text = read_text(path)
    declared = re.match(r'"?sep=(.)"?\r?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    try:
        sample = {s: _widths(text[: 2**20], s) for s in (declared[1] if declared else _SEPARATORS)}
        # The separator is the one that gives most rows the same number of cells.
        separator = max(sample, key=lambda s: np.bincount(sample[s], minlength=3)[2:].max())
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(max(sample[separator], default=1) or 1),
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"{path} is not a table ({str(error).strip()}). Check its quotes and separators."
        ) from error
    return cells


def _widths(text: str, separator: str) -> list[int]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t")
    return [len(row) for row in rows]
