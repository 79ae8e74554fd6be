"""Columns of text, and the numbers in them."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from qpanalysis.arrays import Integers
from qpbridge.errors import InputError, suggestion

_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}  # a workbook's read as blank
MISSING = {"", "na", "n/a", "nan", "<na>", "null", "[not available]", "[not applicable]", *_ERRORS}
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
SPACES = " \t\r\n\v\f\u00a0\u2002\u2003\u2007\u2009\u202f\u3000" + _INVISIBLE
_RESPELT = str.maketrans("\u03bc", "µ", _INVISIBLE)

_NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}"
_GAP = "[ \u00a0\u2009\u202f'\u2019]"
# Thousands that cannot be taken for anything else, and the marks to drop from each kind.
_GROUPED = {
    rf"{_THOUSANDS}(,[0-9]{{3}})+\.[0-9]+": ",",
    rf"{_THOUSANDS}(\.[0-9]{{3}})+,[0-9]+": r"\.",
    rf"{_THOUSANDS}({_GAP}[0-9]{{3}})+([.,][0-9]+)?": _GAP,
}


def clean(text: str) -> str:
    """One spelling for text that looks the same: one kind of space, of µ and of accent."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_RESPELT).split())


def as_frame(columns: Mapping[Any, Any], rows: Integers) -> pd.DataFrame:
    """Arrow arrays of text, without a copy."""
    return pd.DataFrame({name: pd.array(cells, "str") for name, cells in columns.items()}, rows, copy=False)


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """The column of this name, in any case."""
    alike = [name] if name in table else table.columns[table.columns.str.casefold() == clean(name).casefold()]
    if len(alike) == 1:
        return table[alike[0]]
    raise InputError(
        f"{table.attrs.get('path', 'The table')} has no column '{name}'. {suggestion(name, table)}"
    )


def place(texts: pd.Series, wrong: pd.Series) -> str:
    """For a message: the file, the column, and the first value that is `wrong`, with its row."""
    first = texts[wrong].head(1)
    return (
        f"{texts.attrs.get('path', 'The table')}, column '{texts.name}': "
        f"'{first.iloc[0]}' in row {first.index[0]}"
    )


def parse_numbers(texts: pd.Series) -> pd.Series:
    """Floats, with a decimal point or a decimal comma; NaN for what is not a number."""
    signed = texts.str.replace("−", "-")
    plain = signed.str.replace(",", ".")
    number = plain.str.fullmatch(_NUMBER, case=False)
    if (texts.notna() & ~number).any():
        for pattern, marks in _GROUPED.items():
            if (grouped := signed.str.fullmatch(pattern)).any():
                plain = plain.mask(grouped, signed.str.replace(marks, "", regex=True).str.replace(",", "."))
                number |= grouped
    return plain.where(number).astype("float64[pyarrow]").astype(float)


def numbers(texts: pd.Series) -> pd.Series:
    """A column of `read_table` as floats. Anything else, or a mark that may be for thousands, is an error."""
    values = parse_numbers(texts)
    if (wrong := texts.notna() & values.isna()).any():
        raise InputError(f"{place(texts, wrong)} is not a number. Correct it, or leave it blank.")
    if (doubtful := _doubtful(texts)).any():
        raise InputError(
            f"{place(texts, doubtful)} has a mark that may be for decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return values


def plain_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that `numbers` could find no fault with, as floats, all at once."""
    cells = _stacked(table)
    doubtful = cells.str.contains(",", regex=False)
    if table.attrs.get("decimal", ".") != ".":
        doubtful |= _may_be_thousands(cells, ".")
    values = parse_numbers(cells.mask(doubtful))
    is_plain = (values.notna() == cells.notna()).to_numpy().reshape(table.shape[::-1]).all(axis=1)
    return pd.DataFrame(
        values.to_numpy().reshape(table.shape[::-1])[is_plain].T, table.index, table.columns[is_plain]
    )


def decimal_mark(table: pd.DataFrame) -> str:
    """The one mark that plainly stands for decimals in this table, or else ''."""
    cells = _stacked(table)
    marks = [mark for mark in ".," if _plain_decimals(cells, mark).any()]
    return marks[0] if len(marks) == 1 else ""


def _doubtful(texts: pd.Series) -> pd.Series:
    """Numbers such as 1,234 and 1.234, where neither the column nor its table shows the meaning."""
    decimal = texts.attrs.get("decimal")  # the table's mark; '' if it may be either
    commas, points = _may_be_thousands(texts, ","), _may_be_thousands(texts, ".")
    if commas.any():
        settled = decimal == "," or _plain_decimals(texts, ",").any()
        return commas & (not settled or texts.str.contains(".", regex=False).any())
    if not points.any() or _plain_decimals(texts, ".").any():
        return commas
    among_whole_numbers = decimal == "" and texts.str.fullmatch(r"[+-]?[0-9]+").any()
    return points & (decimal == "," or among_whole_numbers or texts.str.contains(",", regex=False).any())


def _may_be_thousands(texts: pd.Series, mark: str) -> pd.Series:
    return texts.str.fullmatch(rf"{_THOUSANDS}[{mark}][0-9]{{3}}")


def _plain_decimals(texts: pd.Series, mark: str) -> pd.Series:
    return texts.str.fullmatch(rf"[+-]?[0-9]+[{mark}][0-9]+") & ~_may_be_thousands(texts, mark)


def _stacked(table: pd.DataFrame) -> pd.Series:
    """For one call on all the cells, since a table may have thousands of columns."""
    columns = [pa.array(cells, pa.large_string()) for _, cells in table.items()]
    chunks = [chunk for cells in columns for chunk in getattr(cells, "chunks", [cells])]
    return pd.Series(pa.chunked_array(chunks, pa.large_string()).combine_chunks(), dtype="str")
