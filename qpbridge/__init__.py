"""From a QuPath project and a clinical spreadsheet to a validated outcome model, and back.

In a notebook:

    objects = qpbridge.read_objects("my project")
    objects["ratio"] = objects["Nucleus: Area"] / objects["Cell: Area"]
    qpbridge.write_columns(objects, ["ratio"])
    qpbridge.undo("my project")

docs/python.md describes every name.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qpanalysis.models.estimator import OutcomeClassifier as OutcomeClassifier
    from qpanalysis.models.estimator import PatientFolds as PatientFolds
    from qpbridge.api import analyse_survival as analyse_survival
    from qpbridge.api import describe as describe
    from qpbridge.api import find_cells as find_cells
    from qpbridge.api import load_model as load_model
    from qpbridge.api import measure_features as measure_features
    from qpbridge.api import predict as predict
    from qpbridge.api import validate_model as validate_model
    from qpbridge.errors import InputError as InputError
    from qpbridge.objects.files import write_objects as write_objects
    from qpbridge.plots import plot_objects as plot_objects
    from qpbridge.plots import plot_roc as plot_roc
    from qpbridge.plots import plot_survival as plot_survival
    from qpbridge.qupath.importing import import_table as import_table
    from qpbridge.qupath.notebook import read_objects as read_objects
    from qpbridge.qupath.notebook import write_columns as write_columns
    from qpbridge.qupath.undo import undo as undo

_NAMES = {
    "qpanalysis.models.estimator": ["OutcomeClassifier", "PatientFolds"],
    "qpbridge.api": [
        "analyse_survival",
        "describe",
        "find_cells",
        "load_model",
        "measure_features",
        "predict",
        "validate_model",
    ],
    "qpbridge.errors": ["InputError"],
    "qpbridge.objects.files": ["write_objects"],
    "qpbridge.plots": ["plot_objects", "plot_roc", "plot_survival"],
    "qpbridge.qupath.importing": ["import_table"],
    "qpbridge.qupath.notebook": ["read_objects", "write_columns"],
    "qpbridge.qupath.undo": ["undo"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
if not TYPE_CHECKING:  # a type checker cannot read it, and would take it for empty
    __all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command line starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module 'qpbridge' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
