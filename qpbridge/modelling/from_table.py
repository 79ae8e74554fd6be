"""The `model` command: validate and fit on any table of features."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from qpanalysis import models
from qpbridge.digests import file_digest
from qpbridge.errors import InputError, listing
from qpbridge.modelling.dataset import Dataset
from qpbridge.modelling.files import write_validation
from qpbridge.modelling.rows import Rows
from qpbridge.modelling.validation import Validation, validate
from qpbridge.outputs import IDENTITY, Outputs
from qpbridge.pipeline.runner import scratch_runner
from qpbridge.report.page import write_report
from qpbridge.sentences import Fact
from qpbridge.study.clinical import near_repeats
from qpbridge.study.headings import heading
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.outcome import derive_outcome
from qpbridge.study.settings import OutcomeSettings
from qpbridge.study.values import holds_numbers, known, levels

_BATCH = r"(tma|block|tma[ _.]?block|batch|scanner|hospital|cent(er|re)|cohort)([ _.]?(id|name|no|number))?"
_LEARNED = ("maps.", "baseline.", "risk.")  # the features that tile networks give
_LABEL = r"column \d+|unnamed.*|index|row|([^.]*[ _])?id"


def model_table(
    path: Path,
    *,
    target: OutcomeSettings,
    patient: str,
    out: Path,
    specimen: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    where: Mapping[str, Sequence[str]] | None = None,
    sheet: str | None = None,
    settings: ModelSettings | None = None,
    workers: int | None = None,
) -> tuple[Validation, list[str]]:
    """Also returns notes on what was left out. Without `features`, every other numeric column is one."""
    outputs, settings = Outputs(out, "model", [path]), settings or ModelSettings(compare=False)
    rows = Rows.read(path, sheet, where or {})
    owners = {"patient": patient} | ({"specimen": specimen} if specimen else {})
    for name in owners.values():
        rows = rows.keeping(rows.column(name).notna(), f"{name} is blank")
    values = rows.column(target.column, numeric=target.is_numeric, blanking=target.leave_out)
    outcome = derive_outcome(values, target)
    classes = outcome.classes(values)
    rows = rows.keeping(classes.notna(), f"{target.column} is unknown or left out")

    roles = [target.column, *owners.values(), *settings.design_columns]
    batches = _usual_batches(rows, rows.ids(patient), [*roles, *features, *settings.predictors, *ignore])
    settings = settings.model_copy(update={"batches": [*settings.batches, *batches]})
    notes = [*rows.notes, *(f"{name} counts as a batch; --ignore it if it is none." for name in batches)]
    notes += near_repeats(rows.ids(patient))
    measured, predictors, passed_over = _inputs(
        rows, features, settings, [*roles, *batches], [*ignore, *(where or ())]
    )
    if passed_over:
        notes.append(
            Fact(f"Text, IDs and row numbers are features only if named: {listing(passed_over, 30)}.")
        )
    identity = rows.table.filter(IDENTITY[:1]).assign(row=rows.table.index)
    identity = identity.assign(**{role: rows.ids(name) for role, name in owners.items()}, outcome=classes)
    design = pd.DataFrame({name: levels(rows.column(name)) for name in settings.design_columns})
    data = Dataset(measured, identity, predictors, design)
    data.check(outcome, settings)
    from_images = [name for name in measured if "." in name and rows.are_our_features]
    if any(name.startswith(_LEARNED) for name in from_images):
        notes.append(
            "Networks learned these features from the outcomes of patients who are held out here, so the "
            "scores and p-values cannot be trusted. Report those of the study itself."
        )
    _check_copies(data, outcome.positive, [*settings.allow_predictors, *from_images])
    with scratch_runner(workers) as runner:
        validation = validate(data, outcome, settings, runner)
    record = {"settings": settings.model_dump(), "inputs": {path.name: file_digest(path)}, "notes": notes}
    with outputs.replacing(record) as folder:
        write_validation(validation, folder, id_columns=owners)
        write_report(folder / "report.html", path.name, notes=notes, validation=validation)
    return validation, notes


def _inputs(
    rows: Rows, named: Sequence[str], settings: ModelSettings, roles: Sequence[str], ignored: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The features, the clinical predictors, and the names of the columns that were passed over."""
    names, baseline, taken, barred = (
        [str(rows.column(name).name) for name in group]
        for group in (named, settings.predictors, roles, ignored)
    )
    if both := [name for name in [*names, *baseline] if name in taken]:
        raise InputError(
            f"'{both[0]}' is the target, the patient or a batch, so it cannot be a feature. Take it out."
        )
    if not names and rows.are_our_features:
        barred += [*IDENTITY, "specimen", "outcome"]
    features, predictors, passed_over = {}, {name: rows.typed(name) for name in baseline}, []
    for name in dict.fromkeys(names or rows.table):
        if name in taken or name in barred or name in baseline:
            continue
        is_numeric = name in rows.plain or holds_numbers(known(rows.table[name]))
        found = rows.column(name, numeric=True) if is_numeric else None
        if found is not None and (names or not _numbers_the_rows(name, found)):
            features[name] = found
        elif not names:
            passed_over.append(name)
        elif settings.compare:
            raise InputError(
                f"To compare models, name '{name}' and the other clinical columns with --baseline."
            )
        else:
            predictors[name] = rows.typed(name)
    if not (features or predictors):
        raise InputError(f"{rows.table.attrs['path']} has no numeric column to use as a feature. Add some.")
    return pd.DataFrame(features, rows.table.index), pd.DataFrame(predictors, rows.table.index), passed_over


def _numbers_the_rows(name: str, values: pd.Series) -> bool:
    """In a table that is sorted by outcome, such a column would predict it."""
    counts_up = values.is_monotonic_increasing and values.is_unique and (values % 1 == 0).all()
    return bool(counts_up or heading([name], _LABEL))


def _usual_batches(rows: Rows, patients: pd.Series, taken: Sequence[str]) -> list[str]:
    """Columns that are named as batches are, and that many patients share."""
    names = [name for name in rows.table if heading([name], _BATCH)]
    names = [name for name in names if name.casefold() not in map(str.casefold, taken)]
    return [name for name in names if 2 <= rows.table[name].nunique() <= patients.nunique() / 2]


def _check_copies(data: Dataset, positive: str, allowed: Sequence[str]) -> None:
    """A column with one value a patient may be clinical, and so the outcome under another name."""
    by_owner = data.features.groupby(
        [data.rows[name] for name in ("patient", "specimen") if name in data.rows]
    )
    suspects = data.features.loc[:, ~(by_owner.max() > by_owner.min()).any()]
    counts = data.head_counts()["patients_by_class"].values()
    # Among many measurements of few patients, some separate the classes by chance.
    if 200 * suspects.shape[1] > math.comb(sum(counts), min(counts)):
        suspects = suspects.loc[:, suspects.nunique() <= 2]
    is_positive = data.rows["outcome"] == positive
    models.check_predictors(suspects, is_positive, data.rows["patient"], allowed)
