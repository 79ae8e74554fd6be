"""One row a patient, from a table that may have several."""

from collections.abc import Collection

import pandas as pd

from qpanalysis.errors import AnalysisError


def one_row_each(table: pd.DataFrame, patients: pd.Series, averaged: Collection[str] = ()) -> pd.DataFrame:
    """The mean of each `averaged` column. In the others, a patient's rows must agree or be blank."""
    patients = patients.reindex(table.index)
    if patients.isna().any():
        raise AnalysisError(f"{patients.isna().sum()} rows have no patient; fill them in, or leave them out")
    rows = table.groupby(patients.to_numpy())
    for name, counts in rows.nunique().drop(columns=list(averaged)).items():
        if (counts > 1).any():
            raise AnalysisError(
                f"patient {counts.idxmax()} has rows that differ in '{name}' ({(counts > 1).sum()} patients "
                "do); give each patient one value, or keep one row for each"
            )
    first = rows.first()
    for name in averaged:
        first[name] = rows[name].mean().where(rows[name].nunique() > 1, first[name].astype(float))
    return first
