"""What a model is given: features, whose they are, and the columns that the design of the study names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from qpanalysis import models
from qpanalysis.models import Cohort, Plan
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.model_settings import ModelSettings, Variant
from qpbridge.study.outcome import Outcome


@dataclass(frozen=True)
class Dataset:
    """All four tables have one index."""

    features: pd.DataFrame
    rows: pd.DataFrame  # `patient`, `outcome`, any `specimen`, and columns to copy into the predictions
    predictors: pd.DataFrame  # clinical columns, as numbers or levels
    design: pd.DataFrame = field(default_factory=pd.DataFrame)  # batches, site and assignment, by name
    by_fold: tuple[pd.DataFrame, ...] = ()  # features that networks learned, as they are in each outer fold

    @property
    def unit(self) -> str:
        """What an outcome belongs to."""
        return "specimen" if "specimen" in self.rows else "patient"

    def head_counts(self) -> dict[str, Any]:
        counts = {
            "patients": self.rows["patient"].nunique(),
            "patients_by_class": self.rows.groupby("outcome")["patient"].nunique().to_dict(),
            "rows": len(self.rows),
        }
        if self.unit == "specimen":
            counts["specimens"] = self.rows.groupby(["patient", "specimen"]).ngroups
        return counts

    def take(self, chosen: pd.Series) -> Self:
        index, tables = self.rows.index[chosen], (self.features, self.rows, self.predictors, self.design)
        features, rows, predictors, design = (table.reindex(index) for table in tables)
        return type(self)(features, rows, predictors, design, tuple(t.reindex(index) for t in self.by_fold))

    def inputs(self, levels: dict[str, list[str]]) -> pd.DataFrame:
        """The features, then the clinical predictors as numbers."""
        encoded = models.encode_predictors(self.predictors, levels).add_prefix(f"{models.CLINICAL}.")
        return pd.concat([self.features, encoded], axis=1)

    def batches(self, settings: ModelSettings) -> pd.DataFrame:
        return self.design.drop(columns=[settings.assignment], errors="ignore")

    def cohort(self, inputs: pd.DataFrame, outcome: Outcome, settings: ModelSettings | None = None) -> Cohort:
        """Without settings, it is a cohort to test a fitted model on."""
        design = {}
        if settings:
            design = {
                "batches": self.batches(settings) if settings.shuffle_within_batches else None,
                "sites": self.design[settings.site] if settings.scheme == "sites" else None,
                "roles": self.design[settings.assignment] if settings.assignment else None,
            }
        positive = self.rows["outcome"] == outcome.positive
        cohort = Cohort.of(
            inputs, positive, self.rows["patient"], specimens=self.rows.get("specimen"), **design
        )
        if not (settings and self.by_fold and len(inputs.columns)):
            return cohort
        others = inputs.drop(columns=self.by_fold[0].columns, errors="ignore")
        return replace(
            cohort, by_fold=np.array([others.join(own)[inputs.columns] for own in self.by_fold], float)
        )

    def check(self, outcome: Outcome, settings: ModelSettings) -> None:
        """Stop at what would stop a validation, or make it meaningless."""
        for variant in (
            Variant(),
            *settings.variants.values(),
            *(Variant(classifier=[c]) for c in settings.curve_classifiers),
        ):
            plan_of(settings.varied(variant))
        self.cohort(self.rows[[]], outcome, settings)
        positive = self.rows["outcome"] == outcome.positive
        models.check_predictors(self.predictors, positive, self.rows["patient"], settings.allow_predictors)


def plan_of(settings: ModelSettings) -> Plan:
    count = models.STRATEGIES[settings.strategy][1] if settings.strategy else Plan.feature_count
    names = {"folds", "repeats", "split", "seed", "scheme", "selector", "classifier", "settings"}
    names |= {"selector_settings", "cut_at_zero"}
    return Plan(settings.feature_count or count, **settings.model_dump(include=names))


def family_of(column: str) -> str:
    """The start of a name such as `morphology.area_um2.mean`. Other columns are one family."""
    family, dot, _ = column.partition(".")
    return family if dot else "other"


def chosen_columns(columns: Sequence[str], settings: ModelSettings) -> list[int]:
    """The places of those in the named families or strategy, else all. Any start of a name is a family."""
    wanted = models.STRATEGIES[settings.strategy][0] if settings.strategy else settings.families
    members = {
        name: [n for n, c in enumerate(columns) if family_of(c) == name or f"{c}.".startswith(f"{name}.")]
        for name in wanted or ()
    }
    if absent := [name for name, found in members.items() if not found]:
        raise InputError(
            f"The model needs the features of {listing(absent)}, and there are none. "
            f"{suggestion(absent[0], dict.fromkeys(map(family_of, columns)))}"
        )
    places = sorted({n for found in members.values() for n in found}) if wanted else range(len(columns))
    # A combined model adds the clinical columns to the image's score, so that score must be without them.
    return [n for n in places if not (settings.combine and family_of(columns[n]) == models.CLINICAL)]
