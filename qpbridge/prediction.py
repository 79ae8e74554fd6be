"""The `predict` command: a saved model on a new study, or on a table of features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from qpanalysis.errors import AnalysisError
from qpbridge.digests import file_digest
from qpbridge.errors import InputError, listing
from qpbridge.modelling.dataset import Dataset
from qpbridge.modelling.external import score_saved
from qpbridge.modelling.rows import Rows
from qpbridge.modelling.saved import SavedModel, load_model, model_file
from qpbridge.modelling.verdict import auc_text
from qpbridge.outputs import IDENTITY, Outputs, write_json
from qpbridge.pipeline.accounting import identities, region_table
from qpbridge.pipeline.files import write_measurements
from qpbridge.pipeline.implied import is_study_file, study_of
from qpbridge.pipeline.recipe import follow_recipe, region_marks
from qpbridge.pipeline.record import run_record
from qpbridge.pipeline.run import measure
from qpbridge.pipeline.summary import has_failures, summary
from qpbridge.pipeline.write_back import apply_changes, write_changes
from qpbridge.study.clinical import Clinical, near_repeats
from qpbridge.study.follow_up import event_within
from qpbridge.study.headings import heading, patient_column, patient_heading
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.settings import ClinicalSettings
from qpbridge.study.values import is_among, known, spelling
from qpbridge.tables import TABLE_SUFFIXES, parse_numbers, read_table, write_csv

_NOT_TRAINING: dict[str, Any] = {
    "outcome": None,
    "survival": None,
    "characteristics": [],
    "model": ModelSettings(),
}


@dataclass(frozen=True)
class Predicted:
    table: pd.DataFrame
    outside: pd.DataFrame  # values beyond the training range
    metrics: dict[str, Any] | None  # where outcomes are known
    notes: list[str]
    has_failures: bool = False

    def write(self, folder: Path) -> None:
        write_csv(self.table, folder / "predictions.csv")
        write_csv(self.outside, folder / "outside_training.csv")
        if self.metrics:
            write_json({"format": 1, **self.metrics}, folder / "metrics.json")


def predict(
    model: Path,
    source: Path,
    out: Path,
    *,
    clinical: Sequence[Path] = (),
    patient: str | None = None,
    maps: Sequence[Path] = (),
    pixel_size_um: float | None = None,
    sheet: str | None = None,
    write_back: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Predicted:
    file, outputs = model_file(model), Outputs(out, "predict", [source, *clinical])
    saved = load_model(file)
    if source.suffix.lower() in TABLE_SUFFIXES:
        predicted = _from_table(saved, Rows.read(source, sheet, {}), patient, clinical)
        inputs = {path.name: file_digest(path) for path in (file, source, *clinical)}
        with outputs.replacing({"inputs": inputs, "notes": predicted.notes}) as folder:
            predicted.write(folder)
        return predicted
    if not (saved.recipe or is_study_file(source)):
        raise InputError(f"{file} was fitted on a table. Give a table of the same features, or a study file.")

    options = {"clinical": clinical, "maps": maps, "pixel_size_um": pixel_size_um, "sheet": sheet}
    if not is_study_file(source):
        options["method"] = str(saved.recipe.get("settings", {}).get("method", "mi2021"))
    with study_of([source], workers, scheduler, **options) as (study, runner, path):
        study, settled = follow_recipe(study, saved.recipe, file) if saved.recipe else (study, None)
        state = measure(study.model_copy(update=_NOT_TRAINING), runner, settled)
        regions = region_table(state).loc[state.features.index]
        # A patient with no clinical row still has a prediction, but one whom the study filters out has none.
        regions = regions[regions["case"].map(state.patients.excluded).isna()]
        tables = state.patients.clinical
        tables = tables.adding(event_within(tables, study, state.patients.excluded))
        data = _dataset(saved, identities(regions), state.features, tables, regions["case"])
        seen = pd.Series(region_marks(state), dtype="str").isin(saved.recipe.get("regions", ()))
        predicted = _predicted(saved, data, seen.index[seen])
        if (trained_here := predicted.table["in_training"].any()) and write_back:
            raise InputError("These regions trained the model, and keep their out-of-fold results in QuPath.")
        state = replace(state, predictions=(saved.outcome, predicted.table))
        with outputs.replacing(run_record(state, path) | {"model": file_digest(file)}) as folder:
            write_measurements(state, folder)
            if not trained_here:
                write_changes(state, folder)
            predicted.write(folder)
        notes = [*summary(state), *predicted.notes]
        notes += [] if trained_here else apply_changes(state, out, now=write_back)
        return replace(predicted, notes=notes, has_failures=has_failures(state))


def _from_table(saved: SavedModel, rows: Rows, patient: str | None, tables: Sequence[Path]) -> Predicted:
    identity = rows.table.filter(IDENTITY[:1]).assign(row=rows.table.index)
    trained = {role: heading(rows.table, re.escape(name)) for role, name in saved.id_columns.items()}
    if patient := patient or trained.get("patient") or patient_heading(rows.table.columns):
        identity["patient"] = rows.ids(patient)
    elif tables:
        raise InputError("To join --clinical, name the table's column of patients with --patient.")
    ours = rows.are_our_features and "specimen" in rows.table
    if specimen := "specimen" if ours else trained.get("specimen"):
        identity["specimen"] = rows.ids(specimen)
    clinical = Clinical([ClinicalSettings(file=t, patient=patient_column(read_table(t))) for t in tables])
    predicted = _predicted(saved, _dataset(saved, identity, rows, clinical, identity.get("patient")))
    counted = (
        [f"Rows with the same {patient} count as one patient.", *near_repeats(identity["patient"])]
        if patient
        else []
    )
    return replace(predicted, notes=[*counted, *predicted.notes])


def _dataset(
    saved: SavedModel,
    rows: pd.DataFrame,
    own: pd.DataFrame | Rows,
    clinical: Clinical,
    cases: pd.Series | None,
) -> Dataset:
    """Each column comes from the new features where they have it, else from the clinical tables."""

    def find(name: str, *, numeric: bool, blanking: Sequence[str] = ()) -> pd.Series | None:
        if isinstance(own, Rows) and name in own.table:
            return own.column(name, numeric=numeric, blanking=blanking)
        if not isinstance(own, Rows) and name in own:
            return own[name]
        if cases is not None and clinical.has(name):
            return cases.map(clinical.column(name, numeric=numeric, blanking=blanking))
        return None

    features = {name: found for name in saved.features if (found := find(name, numeric=True)) is not None}
    predictors = {}
    for name in saved.predictors:
        if (found := find(name, numeric=name not in saved.levels)) is not None:
            predictors[name] = _as_trained(found, saved.levels[name]) if name in saved.levels else found
        elif any(used.partition("=")[0] == f"clinical.{name}" for used in saved.used):
            raise InputError(
                f"The model needs the clinical column '{name}'. Give a table of it with --clinical."
            )
    outcome = saved.outcome
    if (values := find(outcome.name, numeric=False, blanking=outcome.leave_out)) is not None:
        # A value that training did not have, such as `pending`, is an unknown outcome.
        values = values.astype("str")
        as_given = values.where(values.isin([outcome.negative, outcome.positive]))
        levels = [level for texts in outcome.levels.values() for level in texts]
        raw = parse_numbers(values) if outcome.cuts else values.where(is_among(values, levels))
        rows = rows.assign(outcome=outcome.classes(raw).fillna(as_given))
    return Dataset(pd.DataFrame(features, rows.index), rows, pd.DataFrame(predictors, rows.index))


def _as_trained(texts: pd.Series, levels: Sequence[str]) -> pd.Series:
    """`male` is the level `Male`. Any other value stays, to be refused."""
    texts, trained = known(texts.astype("str")), pd.Series(levels, dtype="str")
    return spelling(texts).map(dict(zip(spelling(trained), trained, strict=True))).fillna(texts).astype("str")


def _predicted(saved: SavedModel, data: Dataset, trained_on: Sequence[str] = ()) -> Predicted:
    inputs, table = saved.inputs(data), saved.predict(data)
    table["in_training"] = saved.was_trained_on(data) | table.index.isin(trained_on)
    notes = [f"Predicted {saved.outcome.name} for {table['probability'].count()} of {len(table)} rows."]
    if len(outside := saved.model.outside_training(inputs)):
        counts = listing(
            (f"{name} ({count})" for name, count in outside["feature"].value_counts().items()), 4
        )
        notes.append(
            f"In {outside['row'].nunique()} of {len(table)} rows, a feature is missing or outside the "
            f"training range, where the model is untested: {counts}. See outside_training.csv."
        )
    if seen := table["in_training"].sum():
        notes.append(f"Rows known from training, which say nothing of how good the model is: {seen}.")
    if absent := saved.absent_predictors(data):
        notes.append(
            f"The clinical and combined models need {listing(absent)}. Give a table with --clinical."
        )
    metrics = None
    if {"outcome", "patient"} <= set(table):
        unseen = ~table["patient"].isin(table.loc[table["in_training"], "patient"])
        scored = unseen & table[["outcome", "patient"]].notna().all(axis=1)
        try:
            if scored.any():
                metrics, _ = score_saved(saved, data.take(scored))
                notes.append(
                    f"{auc_text(metrics)}, in {metrics['patients']} new patients with a known outcome. "
                    "Other slides of a training patient cannot be recognised: make sure that there are none."
                )
        except (AnalysisError, InputError) as error:
            notes.append(f"The predictions are not scored: {str(error).rstrip('.')}.")
    return Predicted(table, outside, metrics, notes)
