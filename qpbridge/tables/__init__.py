"""Tables as people save them, and CSV files that are safe to open in a spreadsheet."""

from qpbridge.tables.cells import (
    MISSING,
    clean,
    column,
    numbers,
    parse_numbers,
    place,
    plain_numbers,
)
from qpbridge.tables.dates import dates_in_disguise, day_numbers, is_date
from qpbridge.tables.files import LARGEST_BYTES, MOST_VALUES, TABLE_SUFFIXES, check_parquet, read_text
from qpbridge.tables.grids import read_grid
from qpbridge.tables.layout import read_table
from qpbridge.tables.writing import write_csv

__all__ = [
    "LARGEST_BYTES",
    "MISSING",
    "MOST_VALUES",
    "TABLE_SUFFIXES",
    "check_parquet",
    "clean",
    "column",
    "dates_in_disguise",
    "day_numbers",
    "is_date",
    "numbers",
    "parse_numbers",
    "place",
    "plain_numbers",
    "read_grid",
    "read_table",
    "read_text",
    "write_csv",
]
