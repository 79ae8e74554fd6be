"""A fitted model with all that it takes to use it again, as `model/model.json`."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from scipy import special

from qpanalysis import models
from qpanalysis.arrays import Floats
from qpanalysis.models.combination import SCORE
from qpbridge.errors import InputError, listing
from qpbridge.modelling.dataset import Dataset, family_of
from qpbridge.modelling.predictions import prediction_table
from qpbridge.outputs import write_json
from qpbridge.study.outcome import Outcome
from qpbridge.tables import read_text

FORMAT_VERSION = 1
FILE = "model.json"
_DISTINCTIVE_FEATURES = 3


@dataclass(frozen=True)
class SavedModel:
    outcome: Outcome
    features: list[str]  # the classifier's inputs, in order
    predictors: list[str]  # clinical columns
    levels: dict[str, list[str]]  # of the predictors that hold text
    classifier: dict[str, Any]
    training_rows: list[str] = field(default_factory=list)  # hashes, to know them again by
    rows_are_distinctive: bool = False  # if not, a hash also covers the patient's ID
    id_columns: dict[str, str] = field(default_factory=dict)  # a table's, for `patient` and `specimen`
    recipe: dict[str, Any] = field(default_factory=dict)  # how a study made the features
    combination: dict[str, Any] = field(default_factory=dict)  # the clinical and the combined model

    @functools.cached_property
    def model(self) -> models.Model:
        return models.Model.from_data(self.classifier)

    @property
    def used(self) -> list[str]:
        return [self.features[column] for column in self.model.columns]

    def inputs(self, data: Dataset) -> pd.DataFrame:
        """In the classifier's order. A row may lack a value, but the data not a feature or its whole set."""
        given = data.inputs(self.levels)
        families = {*map(family_of, given.dropna(axis=1, how="all")), models.CLINICAL}
        if absent := [name for name in self.used if name not in given or family_of(name) not in families]:
            raise InputError(
                f"The model needs {listing(absent)}, which the new data lack. "
                "Give it the same stains, cell classes and columns that it was trained on."
            )
        return given.reindex(columns=self.features).astype(float)

    def predict(self, data: Dataset) -> pd.DataFrame:
        probability = pd.Series(self.model.probability(self.inputs(data).to_numpy()), data.rows.index)
        table = prediction_table(data.rows, probability, self.outcome)
        for name, logits in self.combined_logits(data).items():
            table[f"{name}_probability"] = pd.Series(special.expit(logits), table.index).where(
                probability.notna()
            )
        return table

    def combined_logits(self, data: Dataset) -> dict[str, Floats]:
        """Empty without those models, or without the predictors that they need."""
        if not self.combination or self.absent_predictors(data):
            return {}
        combination = TypeAdapter(models.Combination).validate_python(self.combination)
        return combination.logits(data.predictors, self.model.decide(self.inputs(data).to_numpy()))

    def absent_predictors(self, data: Dataset) -> list[str]:
        """Of those that the clinical and combined models need."""
        return [name for name in self.combination.get("usual", ()) if name not in (SCORE, *data.predictors)]

    def remembering(self, training: Dataset) -> Self:
        """Measurements identify a row, but new patients may well share an age, a sex and a stage."""
        measured = (self.inputs(training)[self.used] % 1 > 0).any().sum()
        saved = replace(self, rows_are_distinctive=bool(measured >= _DISTINCTIVE_FEATURES))
        return replace(saved, training_rows=sorted(set(saved._hashes(training))))

    def was_trained_on(self, data: Dataset) -> pd.Series:
        return pd.Series(self._hashes(data), data.rows.index, "str").isin(self.training_rows)

    def _hashes(self, data: Dataset) -> list[str]:
        values = np.nan_to_num(self.inputs(data)[self.used].to_numpy(), nan=np.inf).astype("<f4", order="C")
        patients = data.rows.reindex(columns=["patient"])["patient"]
        # Without most of its values, any row could be another.
        by_values = self.rows_are_distinctive & (np.isfinite(values).sum(axis=1) >= _DISTINCTIVE_FEATURES)
        return [
            hashlib.sha256(row.tobytes() + (b"" if enough else str(patient).encode())).hexdigest()[:16]
            for row, enough, patient in zip(values, by_values, patients, strict=True)
        ]

    def save(self, folder: Path) -> None:
        write_json({"format": FORMAT_VERSION, **asdict(self)}, folder / FILE)


def model_file(path: Path) -> Path:
    """`path` is model.json, its folder, or the folder of results that holds that."""
    for file in (path, path / FILE, path / "model" / FILE):
        if file.is_file():
            return file
    raise InputError(f"{path} holds no {FILE}. Give the folder `model` that `run` or `model` wrote.")


def load_model(file: Path) -> SavedModel:
    try:
        content = json.loads(read_text(file))
        later = content["format"] > FORMAT_VERSION
        saved = None if later else TypeAdapter(SavedModel).validate_python(content)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(
            f"{file} is not a model that qpbridge saved. Restore it, or fit it again."
        ) from error
    if saved is None:
        raise InputError(f"{file} is in a later format. Upgrade qpbridge.")
    if not set(saved.model.columns) <= set(range(len(saved.features))):
        raise InputError(f"{file} does not name all of its features. Restore it, or fit it again.")
    return saved
