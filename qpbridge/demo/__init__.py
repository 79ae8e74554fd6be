"""Simulated studies, to show each method's ordinary pipeline on."""

from pathlib import Path
from typing import Literal

from qpbridge.demo.slide_studies import SLIDE_STUDIES
from qpbridge.demo.study import EFFECT, simulate_study
from qpbridge.errors import InputError


def study_name(method: str, effect: bool) -> str:
    return f"Simulated {method} study{'' if effect else ', with no effect'}"


def simulate(
    method: str,
    folder: Path,
    *,
    engine: Literal["builtin", "qupath"] = "builtin",
    workers: int | None = None,
    effect: bool = True,
) -> Path:
    """Write slides, tables and a study file, and return that file."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Give another --out.")
    name = study_name(method, effect)
    if method in SLIDE_STUDIES:
        return SLIDE_STUDIES[method](folder, name=name, engine=engine, effect=effect, workers=workers)
    return simulate_study(folder, engine=engine, workers=workers, name=name, effect=EFFECT * effect)
