"""A simulated cohort, in which responders have larger tumour nuclei, more infiltration and more Ki67."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from qpanalysis.simulation import Biology
from qpbridge.demo.slides import Place, write_all, write_slide
from qpbridge.qupath.project import create_project
from qpbridge.study.init import init_study
from qpbridge.study.settings import FilterSettings, OutcomeSettings, SurvivalSettings
from qpbridge.tables import write_csv

STAINS = {"H&E": "HE", "Ki67": "Ki67", "P53": "P53"}  # with their spelling in a file's name
_LEVELS = {"responder": ["ypT0", "ypT1"], "non-responder": ["ypT2", "ypT3", "ypT4"]}
EFFECT = 1.2
_CORES_A_PATIENT = 2


def simulate_study(
    folder: Path,
    *,
    engine: Literal["builtin", "qupath"] = "builtin",
    blocks: int = 2,
    shape: tuple[int, int] = (4, 6),
    effect: float = EFFECT,
    seed: int = 0,
    workers: int | None = None,
    name: str = "Simulated TMA study",
) -> Path:
    """Write slides, a QuPath project, maps, a clinical table and a study file, and return that file."""
    generator = np.random.default_rng(seed)
    # An empty corner shows which way up a section lies.
    places = [(row, column) for row in range(shape[0]) for column in range(shape[1])][1:]
    per_block = len(places) // _CORES_A_PATIENT
    patients = _patients(blocks * per_block, effect, generator)
    for part in ("slides", "maps"):
        (folder / part).mkdir(parents=True)

    tasks, metadata, maps = {}, [], []
    for number in range(blocks):
        block, members = f"TMA{number + 1}", patients.index[number * per_block :][:per_block]
        layout = dict(zip(places, generator.permutation(members.repeat(_CORES_A_PATIENT)), strict=False))
        maps.append(_write_map(folder / "maps" / f"{block}.csv", layout))
        cores = {place: _core(patients.loc[patient], generator) for place, patient in layout.items()}
        for section, (stain, spelling) in enumerate(STAINS.items()):
            stained = {
                place: (*core, patients.loc[layout[place]].get(stain)) for place, core in cores.items()
            }
            path = folder / "slides" / f"{block}_{spelling}.tif"
            tasks[path] = partial(write_slide, path, section, stained)
            metadata.append({"Block": block, "Stain": stain, "Simulated": "yes"})
    write_all(tasks, workers)

    write_csv(
        patients[["Age", "Sex", "Cycles", "ypT", "Months", "Status"]].reset_index(), folder / "clinical.csv"
    )
    return init_study(
        [create_project(folder / "project", list(tasks), metadata)],
        folder / "study.toml",
        clinical=[folder / "clinical.csv"],
        maps=maps,
        engine=engine,
        outcome=OutcomeSettings(column="ypT", levels=_LEVELS, positive="responder"),
        filters=[FilterSettings(column="Cycles", above=2)],
        survival=SurvivalSettings(time="Months", event="Status", unit="months"),
        characteristics=["Age", "Sex"],
        simulated=name,
    )[0]


def _patients(count: int, effect: float, generator: np.random.Generator) -> pd.DataFrame:
    responds = generator.permutation(np.arange(count) % 2 == 0)

    def trait() -> np.ndarray:
        return np.asarray(1.7 * effect * (responds - 0.5) + generator.normal(size=count))

    columns = {
        "Age": generator.integers(48, 85, count),
        "Sex": generator.choice(["M", "F"], count, p=[0.75, 0.25]),
        "Cycles": np.where(np.arange(count) % 16 == 7, 2, generator.integers(3, 5, count)),
        "ypT": [generator.choice(_LEVELS["responder" if one else "non-responder"]) for one in responds],
        "radius_um": 3.9 + 0.18 * trait(),
        "infiltration": np.clip(0.6 + 0.25 * trait(), 0.02, None),
        "Ki67": np.clip(0.35 + 0.09 * trait(), 0.02, 0.9),
        "P53": generator.uniform(0.1, 0.7, count),
    }
    to_death, followed = (
        generator.exponential(np.where(responds, 30 * 4**effect, 30)),
        generator.uniform(36, 96, count),
    )
    columns["Months"] = np.minimum(to_death, followed).round(1)
    columns["Status"] = np.where(to_death < followed, "Dead", "Alive")
    return pd.DataFrame(
        columns, pd.Index([f"SIM-{number + 1:03}" for number in range(count)], name="Patient")
    )


def _core(patient: pd.Series, generator: np.random.Generator) -> tuple[Biology, int]:
    biology = Biology(patient["radius_um"] + generator.normal(0, 0.05), patient["infiltration"], grain=0.2)
    return biology, int(generator.integers(2**31))


def _write_map(path: Path, layout: dict[Place, str]) -> Path:
    grid = pd.Series(layout).unstack().sort_index(axis=1)
    grid = grid.rename(columns=lambda column: str(column + 1), index=lambda row: chr(ord("A") + row))
    write_csv(grid.rename_axis("Row").reset_index(), path)
    return path
