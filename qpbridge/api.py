"""The commands, with data frames in and out. Each calls the command's own function, checks and all."""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from qpanalysis.models.estimator import OutcomeClassifier
from qpanalysis.statistics import Survival
from qpbridge import prediction
from qpbridge.errors import InputError
from qpbridge.modelling import saved
from qpbridge.modelling.from_table import model_table
from qpbridge.modelling.survival import survival_table
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.objects.table import join_tables, positions
from qpbridge.pipeline.implied import study_of
from qpbridge.pipeline.run import measure
from qpbridge.pipeline.sections import Cells, Section
from qpbridge.pipeline.state import State
from qpbridge.pipeline.summary import has_failures, summary
from qpbridge.steps import features as feature_step
from qpbridge.study.loading import validated
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.settings import OutcomeSettings, SurvivalSettings
from qpbridge.tables import write_csv

_FIRST_ROW = 2  # as a spreadsheet counts, below the headings


def measure_features(
    *sources: str | Path,
    sets: str | Sequence[str] = (),
    pixel_size_um: float | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """A row for each region of these projects, slides and GeoJSON files, or of one study file.

    The table is that of `qpbridge features`. Warns if some region failed.
    """
    with _scratch() as folder:
        file = folder / "features.parquet"
        state = feature_step.features(
            _paths(sources), file, sets=_names(sets), pixel_size_um=pixel_size_um, workers=workers
        )
        _account_for(state)
        return pd.read_parquet(file)


def find_cells(
    *sources: str | Path, pixel_size_um: float | None = None, workers: int | None = None
) -> gpd.GeoDataFrame:
    """The classed cells that `measure_features` counts: the user's where there are any, else detected ones.

    An object table, with the patient in `case_id` and the features' `region` added. No project changes.
    """
    with study_of(_paths(sources), workers, pixel_size_um=pixel_size_um) as (study, runner, _):
        state = measure(study, runner)
        _account_for(state)
        return join_tables(_counted(s, s.cells, state) for s in state.usable if s.cells)


def validate_model(
    table: pd.DataFrame,
    *,
    target: str,
    patient: str,
    features: Iterable[str],
    positive: object = None,
    specimen: str | None = None,
    ignore: Iterable[str] = (),
    out: str | Path | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Validation:
    """Cross-validate by patient and fit, as `qpbridge model` does. `predictions` has the table's index.

    `settings` are those of a study's `[model]`. `out` keeps the results, the report and the saved model.
    """
    if not (names := _names(features)):
        raise InputError("`features` is empty. Name the columns that the model may use.")
    outcome = {"column": target, "positive": None if positive is None else str(positive)}
    settings = {"compare": bool(settings.get("predictors")), **settings}
    with _as_file(table) as file:
        validation, notes = model_table(
            file,
            target=validated(OutcomeSettings, outcome, "validate_model"),
            patient=patient,
            out=Path(out or file.parent / "results"),
            specimen=specimen,
            features=names,
            ignore=_names(ignore),
            settings=validated(ModelSettings, settings, "validate_model"),
            workers=workers,
        )
    _log(notes)
    return replace(validation, predictions=_indexed_as(table, validation.predictions))


def predict(model: str | Path, table: pd.DataFrame, *, patient: str | None = None) -> pd.DataFrame:
    """A saved model's calls for each row, as `qpbridge predict` gives them, with the table's index."""
    with _as_file(table) as file:
        predicted = prediction.predict(Path(model), file, file.parent / "results", patient=patient)
    _log(predicted.notes)
    return _indexed_as(table, predicted.table)


def load_model(path: str | Path) -> OutcomeClassifier:
    """The model that `validate_model`, `qpbridge model` or `qpbridge run` saved, as a fitted estimator."""
    found = saved.load_model(saved.model_file(Path(path)))
    return OutcomeClassifier.from_model(
        found.model, found.features, found.outcome.negative, found.outcome.positive
    )


def analyse_survival(
    table: pd.DataFrame,
    *,
    time: str,
    event: str,
    group: str | None = None,
    cut: float | None = None,
    patient: str | None = None,
    out: str | Path | None = None,
    **settings: Any,
) -> Survival:
    """Kaplan-Meier curves, the log-rank test and a Cox model, as `qpbridge survival` gives them.

    `settings` are those of a study's `[survival]`. `out` keeps the results and the report.
    """
    given = validated(SurvivalSettings, {"time": time, "event": event, **settings}, "analyse_survival")
    with _as_file(table) as file:
        folder = Path(out or file.parent / "results")
        found, notes = survival_table(file, given, folder, group=group, cut=cut, patient=patient)
    _log(notes)
    return found


def describe(result: Validation | Survival) -> str:
    """The result in the words that the commands print."""
    return "\n".join(verdict(result) if isinstance(result, Validation) else survival_verdict(result))


def _counted(section: Section, found: Cells, state: State) -> gpd.GeoDataFrame:
    cells, entry = found.table.load(), section.image.entry
    texts = {
        "project": entry and str(entry.project),
        "image": entry.name if entry else section.image.name,
        "core": section.label if state.region_kind == "cores" else None,
        "parent_id": None,  # the region itself is not in the table
        "case_id": section.patient,
        "region": section.region,
    }
    cells = cells.assign(**{name: pd.Series(text, cells.index, "str") for name, text in texts.items()})
    return cells[shapely.intersects_xy(section.window, positions(cells))]


def _account_for(state: State) -> None:
    if has_failures(state):
        warnings.warn("\n".join(["Some regions failed.", *summary(state)]), RuntimeWarning, stacklevel=3)
    else:
        _log(summary(state))


def _log(notes: Sequence[str]) -> None:
    """As warnings, which Python shows unless told otherwise: they say what was left out."""
    if notes:
        logging.getLogger("qpbridge").warning("\n".join(notes))


def _paths(sources: Sequence[str | Path]) -> list[Path]:
    if not sources:
        raise InputError("There is no source. Give projects, slides, GeoJSON files or a study file.")
    return [*map(Path, sources)]


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else [*given]


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="qpbridge-") as folder:
        yield Path(folder)


@contextmanager
def _as_file(table: pd.DataFrame) -> Iterator[Path]:
    """So that a data frame's values mean what they would in a command's table. A named index is a column."""
    levels = [name for name in table.index.names if name is not None and name not in table]
    with _scratch() as folder:
        write_csv(table.reset_index(levels).rename(columns=str), folder / "table.csv")
        yield folder / "table.csv"


def _indexed_as(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns="row").set_axis(table.index[rows["row"].to_numpy() - _FIRST_ROW])
