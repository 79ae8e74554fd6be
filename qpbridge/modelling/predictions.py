"""A table of predictions, for each row and for its patient or specimen."""

import pandas as pd

from qpbridge.study.outcome import Outcome


def prediction_table(rows: pd.DataFrame, probability: pd.Series, outcome: Outcome) -> pd.DataFrame:
    """A row with no probability has no class, and no say in that of its patient."""
    owners = [name for name in ("patient", "specimen") if name in rows]
    columns = {"": probability}
    if owners:
        columns[f"{owners[-1]}_"] = probability.groupby([rows[name] for name in owners]).transform("mean")
    for prefix, values in columns.items():
        classes = (values >= 0.5).map({True: outcome.positive, False: outcome.negative}).where(values.notna())
        rows = rows.assign(**{f"{prefix}probability": values, f"{prefix}predicted": classes.astype("str")})
    return rows
