"""Simulated cohorts for the whole-slide methods, with tiles scaled down to slides under 1 mm wide.

Every patient has a stain of their own, which says nothing of their outcome.
"""

import importlib.util
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from qpanalysis.backbones import SMALL_BACKBONE, require_deep, untrained
from qpanalysis.slide_simulation import Histology, simulate_slide
from qpbridge.demo.slides import write_all, write_pyramid
from qpbridge.objects.geojson import write_geojson
from qpbridge.objects.table import object_table, stable_ids
from qpbridge.qupath.project import create_project
from qpbridge.study.init import init_study
from qpbridge.study.settings import OutcomeSettings, SurvivalSettings
from qpbridge.tables import write_csv

_SLIDE_PX, _SLIDE_UM = 768, 1.0
_FIELD_PX, _FIELD_UM = 400, 0.74
_WEIGHTS = "untrained.safetensors"
_SMALL = {"least_area_mm2": 0.01}
_SURVIVAL = SurvivalSettings(time="Months", event="Status", unit="months")


@dataclass(frozen=True)
class _Cohort:
    folder: Path
    name: str
    engine: Literal["builtin", "qupath"]
    effect: bool
    workers: int | None
    generator: np.random.Generator
    patients: pd.DataFrame  # the clinical table
    positive: pd.Series

    def trait(self, usual: float, spread: float, most: float = 1.0) -> pd.Series:
        """With the effect, positive patients lie three spreads above the others."""
        shift = 3 * self.effect * (self.positive - 0.5)
        return (usual + spread * (shift + self.generator.normal(size=len(shift)))).clip(0.02, most)

    def either(self, positive: object, negative: object, agreeing: float = 1.0) -> np.ndarray:
        agrees = self.generator.random(len(self.positive)) < agreeing
        return np.where(self.positive == agrees, np.array(positive), np.array(negative))

    def histologies(self, **traits: pd.Series) -> dict[str, Histology]:
        stains = self.generator.lognormal(0, 0.12, (len(self.patients), 2))
        return {
            patient: replace(
                Histology(staining=(*stain,)), **{name: of[patient] for name, of in traits.items()}
            )
            for patient, stain in zip(self.patients.index, stains, strict=True)
        }

    def follow_up(self, hazard_ratio: float) -> None:
        to_death = self.generator.exponential(np.where(self.positive, 60 / hazard_ratio, 60))
        followed = self.generator.uniform(36, 96, len(to_death))
        self.patients["Months"] = np.minimum(to_death, followed).round(1)
        self.patients["Status"] = np.where(to_death < followed, "Dead", "Alive")

    def write_slides(self, histologies: dict[str, Histology], drawn: dict[str, list[str]]) -> list[Path]:
        """`drawn` gives the classes that are annotated on a patient's slide."""
        (self.folder / "slides").mkdir(parents=True)
        jobs = {
            (path := self.folder / "slides" / f"{patient}.tif"): partial(
                _write_slide, path, histology, self.seed(), drawn.get(patient, [])
            )
            for patient, histology in histologies.items()
        }
        write_all(jobs, self.workers)
        return list(jobs)

    def seed(self) -> int:
        return int(self.generator.integers(2**31))

    def backbone(self) -> dict[str, str]:
        untrained(SMALL_BACKBONE, self.folder / _WEIGHTS, 0)
        return {"name": SMALL_BACKBONE, "weights": _WEIGHTS}

    def init(self, source: Path, method: str, **options: Any) -> Path:
        write_csv(self.patients.reset_index(), clinical := self.folder / "clinical.csv")
        given: dict[str, Any] = {"method": method, "engine": self.engine, "simulated": self.name} | options
        return init_study(
            [source], self.folder / "study.toml", clinical=[clinical], characteristics=["Age", "Sex"], **given
        )[0]


def _cohort(folder: Path, patients: int, seed: int = 0, **options: Any) -> _Cohort:
    generator = np.random.default_rng(seed)
    index = pd.Index([f"SIM-{number + 1:03}" for number in range(patients)], name="Patient")
    table = {"Age": generator.integers(48, 85, patients), "Sex": generator.choice([*"MMMF"], patients)}
    positive = pd.Series(generator.permutation(np.arange(patients) % 2 == 0), index)
    usual: dict[str, Any] = {"name": "Simulated study", "engine": "builtin", "effect": True, "workers": None}
    return _Cohort(
        folder, **usual | options, generator=generator, patients=pd.DataFrame(table, index), positive=positive
    )


def xu2019(folder: Path, patients: int = 48, **options: Any) -> Path:
    """Tumours with many mutations have more atypical nuclei."""
    require_deep("xu2019")
    cohort = _cohort(folder, patients, **options)
    cohort.patients["Variants"] = cohort.either(300, 40) + cohort.generator.integers(0, 100, patients)
    cohort.follow_up(0.4)
    annotated = dict.fromkeys(cohort.patients.index[: patients // 4], ["Tumor"])  # noqa: RUF024
    cohort.write_slides(cohort.histologies(atypia=cohort.trait(0.45, 0.17)), annotated)
    ablations = ["no_detection", "no_normalisation", "no_clustering", "lbp"]
    changes = {
        "slides": _SMALL,
        "backbone": cohort.backbone(),
        "exemplars": {"tile_um": 64, "pixel_size_um": 1.0, "ablations": ablations},
        "model": {"feature_count": [4, 8, 12], "curve": [1, 2, 4, 8, 16], "permutations": 39},
    }
    outcome = OutcomeSettings(column="Variants", threshold=200)
    return cohort.init(folder / "slides", "xu2019", outcome=outcome, survival=_SURVIVAL, changes=changes)


def yin2020(folder: Path, patients: int = 32, **options: Any) -> Path:
    """Invasive tumours have more clefts, pinker cytoplasm and a more cellular stroma."""
    cohort = _cohort(folder, patients, **options)
    cohort.patients["Stage"] = cohort.either("T1", "Ta")
    traits = {
        "retraction": cohort.trait(0.4, 0.15),
        "pinkness": cohort.trait(0.14, 0.015),
        "desmoplasia": cohort.trait(0.5, 0.15),
    }
    (folder / "fields").mkdir(parents=True)
    jobs = {
        (path := folder / "fields" / f"{patient}_field{field}.png"): partial(
            _write_field, path, histology, cohort.seed()
        )
        for patient, histology in cohort.histologies(**traits).items()
        for field in (1, 2)
    }
    write_all(jobs, cohort.workers)
    features: dict[str, Any] = {"invasion": {"crop_px": _FIELD_PX}}
    if importlib.util.find_spec("timm"):
        name, weights = cohort.backbone().values()
        embedding = {"backbone": name, "weights": weights, "tile_um": 96, "pixel_size_um": _FIELD_UM}
        features |= {"sets": ["invasion", "embedding"], "embedding": embedding}
    model = {"selector_settings": {"trees": 100}, "feature_count": 20, "curve": [1, 2, 5, 20, 100, 700]}
    return cohort.init(
        folder / "fields",
        "yin2020",
        pixel_size_um=_FIELD_UM,
        patient_pattern="^(SIM-[0-9]+)_",
        outcome=OutcomeSettings(column="Stage", positive="T1"),
        changes={"slides": _SMALL, "features": features, "model": model},
    )


def harmon2020(folder: Path, patients: int = 40, **options: Any) -> Path:
    """Tumours that have reached the nodes have more atypical nuclei, and more often invade vessels."""
    require_deep("harmon2020")
    cohort = _cohort(folder, patients, **options)
    cohort.patients["Nodes"] = cohort.either("positive", "negative")
    cohort.patients["LVI"] = cohort.either("yes", "no", 0.7)
    drawn = {
        p: ["Tumor", "Lymphocytes"][: 1 + (n < patients // 4)] for n, p in enumerate(cohort.patients.index)
    }
    cohort.write_slides(cohort.histologies(atypia=cohort.trait(0.45, 0.17)), drawn)
    changes = {
        "slides": _SMALL,
        "backbone": cohort.backbone(),
        "patches": {"square_um": 384, "patch_px": 48},
        "lymphocytes": {"learn": ["Lymphocytes"]},
        "model": {
            "predictors": ["Age", "LVI"],
            "selector_settings": {"trees": 50, "rate": 0.08},
            "settings": {"trees": 200, "rate": 0.02},
        },
    }
    outcome = OutcomeSettings(column="Nodes", positive="positive")
    return cohort.init(folder / "slides", "harmon2020", outcome=outcome, changes=changes)


def eminaga2023(folder: Path, patients: int = 42, **options: Any) -> Path:
    """The tumours of patients who die of them have more atypical nuclei."""
    require_deep("eminaga2023")
    cohort = _cohort(folder, patients, **options)
    months = cohort.either(6, 48) + cohort.generator.uniform(0, 48, patients)
    cohort.patients[["Months", "Status"]] = np.transpose([months.round(1), cohort.either("Dead", "Alive")])
    cohort.patients["Stage"] = cohort.either("T3", "T2", 0.7)
    cohort.patients["Subtype"] = cohort.either("basal", "luminal", 0.85)
    cohort.patients["FGFR3"] = cohort.generator.choice(["wild type", "mutated"], patients)
    traits = {"atypia": cohort.trait(0.45, 0.17), "tumour_share": pd.Series(0.9, cohort.patients.index)}
    slides = cohort.write_slides(cohort.histologies(**traits), {})
    changes = {
        "slides": _SMALL,
        "risk": {"tile_px": 64, "most_tiles": 64, "screen": ["Subtype", "FGFR3"], "strata": ["Stage"]},
        "training": {"rate": 3e-3, "epochs": 8, "tiles_per_patient": 24},
        "model": {"folds": 3},
    }
    return cohort.init(
        create_project(folder / "project", slides, [{"Simulated": "yes"}] * len(slides)),
        "eminaga2023",
        outcome=OutcomeSettings(column="Status", positive="Dead"),
        survival=_SURVIVAL.model_copy(update={"adjust": ["Age", "Stage"], "horizon_years": 5.0}),
        changes=changes,
    )


SLIDE_STUDIES = {study.__name__: study for study in (xu2019, yin2020, harmon2020, eminaga2023)}


def _write_slide(path: Path, histology: Histology, seed: int, classes: list[str]) -> None:
    slide = simulate_slide(histology, _SLIDE_PX, _SLIDE_UM, seed)
    write_pyramid(path, slide.image, _SLIDE_UM)
    if classes:
        shapes: dict[str, shapely.Geometry] = {"Tumor": slide.tumour, "Lymphocytes": slide.aggregates}
        columns = {"object_type": "annotation", "classification": classes}
        drawn = object_table(columns | {"outline": [shapes[name] for name in classes]})
        drawn["object_id"] = stable_ids(drawn["object_id"], path.name)
        write_geojson(drawn, path.with_suffix(".geojson"))


def _write_field(path: Path, histology: Histology, seed: int) -> None:
    field = simulate_slide(replace(histology, tumour_share=0.7), _FIELD_PX, _FIELD_UM, seed, filled=True)
    Image.fromarray(field.image).save(path, compress_level=1)
