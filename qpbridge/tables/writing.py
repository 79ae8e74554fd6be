"""CSV in which a spreadsheet finds no formula."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from qpbridge.tables.cells import parse_numbers

# Where semicolons are the custom, a spreadsheet starts a cell after each one, and on each line.
_START = r"(^|[;\r\n])"
# Apostrophes that were there before get one more, so that exactly one can be taken off again.
_FORMULA = r"""('*(?:[=+\-@]|[ \t"]+[=+@]))"""


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """UTF-8 that Excel recognises. Text that it would run as a formula gets a leading apostrophe."""
    safe = (
        table.apply(lambda cells: _guarded(cells) if cells.dtype.kind in "OU" else cells)
        if len(table)
        else table
    )
    headings = _guarded(pd.Series(table.columns)).tolist()
    plain = all(name.isascii() for name in headings) and all(
        cells.astype("str").dropna().str.isascii().all()
        for _, cells in safe.items()
        if cells.dtype.kind in "OU"
    )
    safe.to_csv(
        path, header=headings, index=False, encoding="utf-8" if plain else "utf-8-sig", lineterminator="\n"
    )


def unguarded(cells: Any) -> Any:
    """An Arrow array of text, without the apostrophes that `write_csv` adds."""
    if not pc.any(pc.match_substring(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"{_START}'{_FORMULA}", r"\1\2")


def _guarded(cells: pd.Series) -> pd.Series:
    # A bare carriage return would be written without quotes, and end the row.
    texts = cells.astype("str").str.replace(r"\r\n?", "\n", regex=True)
    guarded = texts.str.replace(_START + _FORMULA, r"\1'\2", regex=True)
    return texts if guarded.equals(texts) else guarded.where(parse_numbers(texts).isna(), texts)
