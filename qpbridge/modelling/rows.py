"""A table that a command was given, read as the clinical tables of a study are."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from qpbridge.errors import InputError, suggestion
from qpbridge.outputs import IDENTITY
from qpbridge.sentences import Fact
from qpbridge.study.values import is_among, known, typed
from qpbridge.tables import clean, column, numbers, plain_numbers, read_table


@dataclass(frozen=True)
class Rows:
    table: pd.DataFrame
    notes: list[str] = field(default_factory=list)  # on the rows that were left out

    @classmethod
    def read(cls, path: Path, sheet: str | None, where: Mapping[str, Sequence[str]]) -> Self:
        rows = cls(read_table(path, sheet))
        for name, values in where.items():
            cells = rows.column(name)
            for value in (value for value in values if not is_among(cells, [value]).any()):
                raise InputError(f"No row has {name} = {value}. {suggestion(value, cells.dropna().unique())}")
            rows = rows.keeping(is_among(cells, values), f"{name} is not {' or '.join(values)}")
        return rows

    def keeping(self, kept: pd.Series, why_not: str) -> Self:
        note = [] if kept.all() else [Fact(f"Rows left out because {why_not}: {(~kept).sum()}.")]
        return type(self)(self.table[kept], [*self.notes, *note])

    @functools.cached_property
    def are_our_features(self) -> bool:
        return set(IDENTITY) <= set(self.table)

    @functools.cached_property
    def plain(self) -> pd.DataFrame:
        return plain_numbers(self.table).rename_axis("row")

    def column(self, name: str, *, numeric: bool = False, blanking: Iterable[str] = ()) -> pd.Series:
        if numeric and not blanking and name in self.plain:
            return self.plain[name]
        values = column(self.table, name).rename_axis("row")
        values = values.mask(is_among(values, blanking)) if blanking else values
        return numbers(known(values)) if numeric else values

    def converted(self, name: str, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
        return convert(self.column(name))

    def typed(self, name: str) -> pd.Series:
        return typed(self.column(name))

    def ids(self, name: str) -> pd.Series:
        return self.column(name).map(clean, na_action="ignore").astype("str")
