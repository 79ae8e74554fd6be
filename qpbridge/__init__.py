"""From a QuPath project and a clinical spreadsheet to a validated outcome model, and back.

In a notebook:

    objects = qpbridge.read_objects("my project")
    objects["ratio"] = objects["Nucleus: Area"] / objects["Cell: Area"]
    qpbridge.write_columns(objects, ["ratio"])
    qpbridge.undo("my project")
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qpbridge.qupath.importing import import_table
    from qpbridge.qupath.notebook import read_objects, write_columns
    from qpbridge.qupath.undo import undo

__all__ = ["import_table", "read_objects", "undo", "write_columns"]
_MODULES = {
    "import_table": "importing",
    "read_objects": "notebook",
    "undo": "undo",
    "write_columns": "notebook",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command line starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module 'qpbridge' has no attribute '{name}'")
    return getattr(importlib.import_module(f"qpbridge.qupath.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
