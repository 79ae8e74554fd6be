"""The table of patients' characteristics that opens a clinical paper."""

import numpy as np
import pandas as pd

from qpanalysis.statistics.comparisons import association, kruskal, rank_sum
from qpanalysis.statistics.design import is_numeric, level_name, levels_of
from qpanalysis.statistics.estimates import Verdict
from qpanalysis.statistics.patients import one_row_each

_UNTESTED = Verdict("", np.nan, np.nan)


def table_one(
    characteristics: pd.DataFrame, groups: pd.Series, patients: pd.Series | None = None
) -> pd.DataFrame:
    """Columns: `variable`, `level`, `all`, `<groups' name>: <level>` for each group, `test` and `p`.

    A number is shown as median (quartiles), and tested by ranks. Levels, and numbers with only two values,
    are counted, with percentages of those known, and tested by χ² or Fisher's test. Patients with no group
    are left out.
    """
    label = "group" if groups.name is None else groups.name
    table = characteristics.drop(columns=label, errors="ignore")
    measured = [name for name, column in table.items() if is_numeric(column) and column.nunique() > 2]
    table[label] = groups
    if patients is not None:
        table = one_row_each(table, patients, measured)
    table = table.dropna(subset=[label])
    group = table.pop(label)
    members = {"all": group.notna()} | {
        f"{label}: {level_name(level)}": group == level for level in levels_of(group)
    }
    rows = [["patients", "", *(str(chosen.sum()) for chosen in members.values()), "", np.nan]]
    for name, column in table.items():
        samples = [column[chosen] for chosen in members.values()]
        lines, verdict = (_measurement if name in measured else _levels)(
            [sample.dropna() for sample in samples]
        )
        if column.isna().any():
            lines.append(["missing", *(str(sample.isna().sum()) for sample in samples)])
        for line in lines:
            rows.append([name, *line, verdict.test if np.isfinite(verdict.p) else "", verdict.p])
            verdict = _UNTESTED
    return pd.DataFrame(rows, columns=["variable", "level", *members, "test", "p"])


def _measurement(samples: list[pd.Series]) -> tuple[list[list[str]], Verdict]:
    def summary(sample: pd.Series) -> str:
        quartiles = sample.astype(float).quantile([0.5, 0.25, 0.75])
        return "{} ({} to {})".format(
            *(np.format_float_positional(q, 4, fractional=False, trim="-") for q in quartiles)
        )

    lines = [["median (quartiles)", *(summary(sample) if len(sample) else "" for sample in samples)]]
    compared = [sample for sample in samples[1:] if len(sample)]
    if len(compared) < 2 or samples[0].nunique() < 2:
        return lines, _UNTESTED
    return lines, rank_sum(*compared) if len(compared) == 2 else kruskal(*compared)


def _levels(samples: list[pd.Series]) -> tuple[list[list[str]], Verdict]:
    levels = levels_of(samples[0])
    counts = np.array([[(sample == level).sum() for sample in samples] for level in levels])
    lines = [
        [
            level_name(level),
            *(f"{n} ({n / len(s):.0%})" if len(s) else "" for n, s in zip(row, samples, strict=True)),
        ]
        for level, row in zip(levels, counts, strict=True)
    ]
    return lines, association(counts[:, 1:]) if levels else _UNTESTED
