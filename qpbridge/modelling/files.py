"""The files that a validated model leaves."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from qpbridge.modelling.validation import Validation
from qpbridge.outputs import write_json
from qpbridge.tables import write_csv

MODEL_FORMAT = 1


def write_validation(validation: Validation, folder: Path, recipe: dict[str, Any]) -> None:
    """`recipe` says how the features were made."""
    rows = validation.predictions
    write_csv(rows, folder / "predictions.csv")
    identity = rows.iloc[validation.scores["row"], : rows.columns.get_loc("probability")].reset_index(
        drop=True
    )
    write_csv(
        identity.join(validation.scores[["repeat", "fold", "decision", "probability"]]), folder / "scores.csv"
    )
    write_json({"format": 1, **validation.metrics}, folder / "metrics.json")
    model = {
        "format": MODEL_FORMAT,
        "outcome": asdict(validation.outcome),
        "recipe": recipe,
        "features": validation.features,
        "classifier": validation.model,
    }
    write_json(model, folder / "model" / "model.json")
