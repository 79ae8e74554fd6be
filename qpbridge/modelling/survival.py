"""Survival, for the `survival` command and for a study alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from qpanalysis import statistics
from qpanalysis.statistics import Survival
from qpbridge.digests import file_digest
from qpbridge.modelling.rows import Rows
from qpbridge.outputs import Outputs, write_json
from qpbridge.report.page import write_report
from qpbridge.study.clinical import Clinical, near_repeats
from qpbridge.study.follow_up import follow_up, unit_of
from qpbridge.study.headings import patient_heading
from qpbridge.study.settings import SurvivalSettings
from qpbridge.tables import write_csv


def analyse(
    columns: Rows | Clinical,
    settings: SurvivalSettings,
    rows: pd.Series,
    patients: pd.Series | None,
    group: pd.Series | None = None,
    cut: float | None = None,
) -> Survival:
    """`rows` gives, for each row to analyse, its place in `columns`. The others share its index."""

    def placed(values: pd.Series) -> pd.Series:
        return values.reindex(rows.array).set_axis(rows.index)

    return statistics.analyse_survival(
        *map(placed, follow_up(columns, settings)),
        group=group,
        cut=cut,
        adjust=pd.DataFrame({name: placed(columns.typed(name)) for name in settings.adjust}, rows.index),
        patients=patients,
        unit=unit_of(settings),
        **settings.model_dump(include={"horizon_years", "allow_missing_times"}),
    )


def survival_table(
    path: Path,
    settings: SurvivalSettings,
    out: Path,
    *,
    group: str | None = None,
    cut: float | None = None,
    patient: str | None = None,
    where: Mapping[str, Sequence[str]] | None = None,
    sheet: str | None = None,
) -> tuple[Survival, list[str]]:
    """Also returns notes. Without `patient`, a column with such a name is used if there is one."""
    outputs, rows = Outputs(out, "survival", [path]), Rows.read(path, sheet, where or {})
    notes = [*rows.notes]
    if patient is None:
        patient = patient_heading(rows.table.columns)
        counted = f"Rows with the same {patient} count" if patient else "Each row counts"
        notes.append(f"{counted} as one patient. If that is wrong, give --patient.")
    patients = rows.ids(patient) if patient else None
    notes += [] if patients is None else near_repeats(patients)
    groups = rows.typed(group) if group else None
    found = analyse(rows, settings, rows.table.index.to_series(), patients, groups, cut)
    options = settings.model_dump() | {"group": group, "cut": cut, "patient": patient, "where": where}
    with outputs.replacing(
        {"settings": options, "inputs": {path.name: file_digest(path)}, "notes": notes}
    ) as folder:
        write_survival(found, folder)
        write_report(folder / "report.html", path.name, notes=notes, survival=found)
    return found, notes


def write_survival(survival: Survival, folder: Path) -> None:
    write_json({"format": 1, **survival.summary}, folder / "survival.json")
    curves = pd.concat(survival.curves, names=["group", None]).reset_index("group")
    write_csv(curves, folder / "kaplan_meier.csv")
