"""A fitted model with all that it takes to use it again, as `model/model.json`."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from qpanalysis import models
from qpbridge.errors import InputError, listing
from qpbridge.modelling.dataset import Dataset, family_of
from qpbridge.modelling.predictions import prediction_table
from qpbridge.outputs import write_json
from qpbridge.study.outcome import Outcome
from qpbridge.tables import read_text

FORMAT_VERSION = 1
FILE = "model.json"


@dataclass(frozen=True)
class SavedModel:
    outcome: Outcome
    features: list[str]  # the classifier's inputs, in order
    predictors: list[str]  # clinical columns
    levels: dict[str, list[str]]  # of the predictors that hold text
    training_rows: list[str]  # `row_hashes`
    classifier: dict[str, Any]
    recipe: dict[str, Any] = field(default_factory=dict)  # how a study made the features

    @functools.cached_property
    def model(self) -> models.Model:
        return models.Model.from_data(self.classifier)

    @property
    def used(self) -> list[str]:
        return [self.features[column] for column in self.model.columns]

    def inputs(self, data: Dataset) -> pd.DataFrame:
        """In the classifier's order. A feature that it uses must have a value in some row."""
        inputs = data.inputs(self.levels).reindex(columns=self.features).astype(float)
        if absent := [name for name in self.used if inputs[name].isna().all()]:
            given = set(data.inputs(self.levels))
            families = set(map(family_of, inputs.dropna(axis=1, how="all")))
            # One row may well lack a feature, such as the cross-K of two rare classes.
            if absent := [name for name in absent if name not in given or family_of(name) not in families]:
                raise InputError(
                    f"The model needs {listing(absent)}, which the new data lack. "
                    "Give it the same stains, cell classes and columns that it was trained on."
                )
        return inputs

    def predict(self, data: Dataset) -> pd.DataFrame:
        probability = pd.Series(self.model.probability(self.inputs(data).to_numpy()), data.rows.index)
        return prediction_table(data.rows, probability, self.outcome)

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


def row_hashes(inputs: pd.DataFrame) -> list[str]:
    """Enough to recognise a training row, and nothing of whose it is."""
    values = np.nan_to_num(inputs.to_numpy(float), nan=np.inf).astype("<f4", order="C")
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in values]
