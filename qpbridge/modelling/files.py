"""The files that a validated model leaves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from qpbridge.modelling.validation import HELD_OUT, Validation
from qpbridge.outputs import write_json
from qpbridge.tables import write_csv


def write_validation(validation: Validation, folder: Path, **origin: Any) -> None:
    """`origin` says where the features came from: a study's `recipe`, or a table's `id_columns`."""
    rows, scores = validation.predictions, validation.scores
    write_csv(rows, folder / "predictions.csv")
    identity = rows.iloc[scores["row"], : rows.columns.get_loc("probability")].reset_index(drop=True)
    write_csv(identity.join(scores[["repeat", "fold", "decision", "probability"]]), folder / "scores.csv")
    write_csv(validation.chosen, folder / "chosen_features.csv")
    if len(validation.external):
        write_csv(validation.external, folder / "external_predictions.csv")
    if len(validation.comparison):
        write_csv(_with_limits(validation.comparison), folder / "comparison.csv")
    if len(tested := [t.assign(cohort=n) for n, t in validation.comparisons.items() if n != HELD_OUT]):
        write_csv(_with_limits(pd.concat(tested)), folder / "external_comparison.csv")
    for name, table in validation.tables.items():
        if len(table):
            write_csv(table, folder / f"{name}.csv")
    write_json({"format": 1, **validation.metrics}, folder / "metrics.json")
    replace(validation.saved, **origin).save(folder / "model")


def _with_limits(table: pd.DataFrame) -> pd.DataFrame:
    """Each interval as two columns."""
    for name in table.filter(regex="_ci$"):
        place, limits = table.columns.get_loc(name), table[name]
        table = table.drop(columns=name)
        table.insert(place, f"{name}_high", limits.str[1])
        table.insert(place, f"{name}_low", limits.str[0])
    return table
