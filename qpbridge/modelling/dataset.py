"""What a model is given: features, whose they are, and the columns that the design of the study names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from qpanalysis import models
from qpanalysis.models import Cohort, Plan
from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.outcome import Outcome


@dataclass(frozen=True)
class Dataset:
    """All four tables have one index."""

    features: pd.DataFrame
    rows: pd.DataFrame  # `patient`, `outcome`, any `specimen`, and columns to copy into the predictions
    predictors: pd.DataFrame  # clinical columns, as numbers or levels
    design: pd.DataFrame = field(default_factory=pd.DataFrame)  # batches, site and assignment, by name

    @property
    def unit(self) -> str:
        """What an outcome belongs to."""
        return "specimen" if "specimen" in self.rows else "patient"

    def take(self, chosen: pd.Series) -> Self:
        return type(self)(*(table.reindex(self.rows.index[chosen]) for table in vars(self).values()))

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
        return Cohort.of(
            inputs, positive, self.rows["patient"], specimens=self.rows.get("specimen"), **design
        )

    def check(self, outcome: Outcome, settings: ModelSettings) -> None:
        """Stop at what would stop a validation, or make it meaningless."""
        plan_of(settings)
        self.cohort(self.rows[[]], outcome, settings)
        positive = self.rows["outcome"] == outcome.positive
        models.check_predictors(self.predictors, positive, self.rows["patient"], settings.allow_predictors)


def plan_of(settings: ModelSettings) -> Plan:
    count = models.STRATEGIES[settings.strategy][1] if settings.strategy else Plan.feature_count
    names = {"folds", "repeats", "split", "seed", "scheme", "selector", "classifier", "settings"}
    return Plan(settings.feature_count or count, **settings.model_dump(include=names))


def family_of(column: str) -> str:
    """The start of a name such as `morphology.area_um2.mean`. Other columns are one family."""
    family, dot, _ = column.partition(".")
    return family if dot else "other"


def chosen_families(present: Sequence[str], settings: ModelSettings) -> Sequence[str]:
    """Those of the main model: the named families or strategy, else all."""
    wanted = models.STRATEGIES[settings.strategy][0] if settings.strategy else settings.families or present
    if absent := [name for name in wanted if name not in present]:
        raise InputError(
            f"The model needs the features of {listing(absent)}, and there are none. "
            f"{suggestion(absent[0], present)}"
        )
    return wanted
