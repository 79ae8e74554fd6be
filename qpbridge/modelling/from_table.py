"""The `model` command: validate and fit on any table of features."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from qpbridge.errors import InputError, suggestion
from qpbridge.modelling.files import write_validation
from qpbridge.modelling.validation import Validation, validate
from qpbridge.outputs import IDENTITY, Outputs
from qpbridge.pipeline.cache import Cache, file_digest
from qpbridge.pipeline.runner import Runner
from qpbridge.report.page import write_report
from qpbridge.study.clinical import is_among
from qpbridge.study.outcome import derive_outcome
from qpbridge.study.settings import ModelSettings, OutcomeSettings
from qpbridge.tables import clean, column, numbers, parse_numbers, read_table


def model_table(
    path: Path,
    *,
    target: str,
    patient: str,
    out: Path,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    where: Mapping[str, str] | None = None,
    positive: str | None = None,
    sheet: str | None = None,
    settings: ModelSettings | None = None,
    workers: int | None = None,
) -> tuple[Validation, list[str]]:
    """Also returns notes on what was left out. Without `features`, every other numeric column is one."""
    outputs, settings, where = Outputs(out), settings or ModelSettings(), where or {}
    table, notes = _chosen_rows(read_table(path, sheet), where, target, patient)
    patients = column(table, patient).map(clean)
    outcome, classes = derive_outcome(
        column(table, target), OutcomeSettings(column=target, positive=positive)
    )
    values, skipped = _predictors(table, features, [target, patient, *ignore, *where])
    if skipped:
        notes.append(f"Columns of text are not features: {', '.join(skipped)}.")
    identity = table[[name for name in IDENTITY[:1] if name in table]].assign(row=table.index)
    rows = identity.assign(patient=patients, outcome=classes)
    with tempfile.TemporaryDirectory() as scratch:
        validation = validate(values, rows, outcome, settings, Runner(Cache(Path(scratch)), workers))
    record = {"settings": settings.model_dump(), "inputs": {path.name: file_digest(path)}, "notes": notes}
    with outputs.replacing(record) as folder:
        write_validation(validation, folder, {})
        write_report(folder / "report.html", path.name, notes=notes, validation=validation)
    return validation, notes


def _chosen_rows(
    table: pd.DataFrame, where: Mapping[str, str], *needed: str
) -> tuple[pd.DataFrame, list[str]]:
    notes = []
    for name, value in where.items():
        if not (kept := is_among(cells := column(table, name), [value])).any():
            raise InputError(f"No row has {name} = {value}. {suggestion(value, cells.dropna().unique())}")
        notes.append(f"{(~kept).sum()} rows are left out because {name} is not {value}.")
        table = table[kept]
    for name in needed:
        if (blank := column(table, name).isna()).any():
            notes.append(f"{blank.sum()} rows are left out because {name} is blank.")
            table = table[~blank]
    return table, notes


def _predictors(
    table: pd.DataFrame, named: Sequence[str], others: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The features as numbers, and the names of the text columns that were passed over."""
    barred = [column(table, name).name for name in others]
    names = list(dict.fromkeys(column(table, name).name for name in named))
    if both := [name for name in names if name in barred[:2]]:
        raise InputError(f"'{both[0]}' is the target or the patient, so it cannot be a feature. Take it out.")
    if set(IDENTITY) <= set(table.columns):  # our own features.csv
        barred += [*IDENTITY, "outcome"]
    candidates = [name for name in names or table.columns if name not in barred]
    # A column of mostly numbers is a feature with a typing error in it, which `numbers` will point out.
    text = [] if names else [n for n in candidates if 2 * parse_numbers(table[n]).count() < table[n].count()]
    if not (candidates := [name for name in candidates if name not in text]):
        raise InputError(f"{table.attrs['path']} has no numeric column to use as a feature. Add some.")
    return pd.DataFrame({name: numbers(table[name]) for name in candidates}), text
