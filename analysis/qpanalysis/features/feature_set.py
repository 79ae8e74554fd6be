"""The one shape that every family of features has, ours or a user's."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely
from pydantic import BaseModel, ConfigDict, ValidationError

from qpanalysis.errors import AnalysisError
from qpanalysis.features.sample import Sample

Need = Literal["points_um", "classes", "nuclei_um", "measurements", "sections", "pixels"]

NEEDS: dict[Need, tuple[str, Callable[[Sample], bool]]] = {
    "points_um": ("cell positions", lambda s: s.points_um is not None),
    "classes": ("cell classes", lambda s: s.classes is not None and len(s.class_names) > 0),
    "nuclei_um": ("nucleus outlines", lambda s: s.nuclei_um is not None),
    "measurements": (
        "cell measurements",
        lambda s: s.measurements is not None and s.measurements.shape[1] > 0,
    ),
    "sections": ("registered marker sections", lambda s: len(s.sections) > 0),
    "pixels": (
        "an image with its pixel size",
        lambda s: s.pixels is not None and s.pixel_size_um is not None,
    ),
}
_WORD = "[A-Za-z0-9_]+"


class Settings(BaseModel):
    """The base of every set's settings. Give each field a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


@dataclass(frozen=True)
class Feature:
    name: str  # after the set's name; `<part>` varies and `[part]` is optional, as in `area[.<class>].mean`
    unit: str
    min_cells: int  # with fewer, the feature is NaN
    definition: str

    @property
    def pattern(self) -> str:
        """A regular expression for the names of this feature's columns, after the set's name."""
        optional = self.name.replace(".", r"\.").replace("[", "(?:").replace("]", ")?")
        return re.sub(r"<\w+>", _WORD, optional)


@dataclass(frozen=True, eq=False)
class Result:
    features: dict[str, float]
    per_cell: pd.DataFrame | None = None  # numbers, one row for each of the sample's cells, in their order
    outlines_um: Mapping[str, shapely.Geometry] = field(default_factory=dict)  # by name, such as `Cluster 1`


@dataclass(frozen=True)
class FeatureSet:
    """`function(sample, settings)` sees only the cells in the window, and leaves the set's name off."""

    name: str
    summary: str
    needs: tuple[Need, ...]
    features: tuple[Feature, ...]
    function: Callable[[Sample, Any], Result]
    settings: type[Settings] = Settings
    objection: Callable[[Sample, Any], str | None] | None = None  # any further reason not to compute

    def __post_init__(self) -> None:
        if not re.fullmatch(_WORD, self.name):
            raise AnalysisError(f"'{self.name}' cannot name a feature set; use letters, digits and _")
        if unknown := [need for need in self.needs if need not in NEEDS]:
            raise AnalysisError(f"{self.name} needs '{unknown[0]}'; choose from {', '.join(NEEDS)}")

    def configure(self, settings: Mapping[str, Any] | Settings | None = None) -> Settings:
        """The defaults, with the given settings checked and laid over them."""
        try:
            return self.settings.model_validate(settings or {})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            known = ", ".join(self.settings.model_fields) or "none"
            raise AnalysisError(f"{self.name}: {'; '.join(faults)} (its settings: {known})") from None

    def why_not(self, sample: Sample, settings: Mapping[str, Any] | Settings | None = None) -> str | None:
        """Why the set cannot be computed for this sample, or None if it can."""
        if lacking := [NEEDS[need][0] for need in self.needs if not NEEDS[need][1](sample)]:
            return f"it needs {' and '.join(lacking)}"
        return self.objection(sample, self.configure(settings)) if self.objection else None

    def compute(self, sample: Sample, settings: Mapping[str, Any] | Settings | None = None) -> Result:
        """Features and per-cell values, named `<set>.…`. Cells outside the window count for nothing."""
        if reason := self.why_not(sample, settings):
            raise AnalysisError(f"{self.name} cannot be computed: {reason}")
        rows = sample.rows_in_window()
        inside = sample if len(rows) == sample.cell_count else sample.take(rows)
        result = self.function(inside, self.configure(settings))
        declared = re.compile("|".join(feature.pattern for feature in self.features))
        if strays := [name for name in result.features if not declared.fullmatch(name)]:
            raise AnalysisError(f"{self.name} gave '{strays[0]}', which it does not declare; add a Feature")
        features = {
            f"{self.name}.{name}": float(value) if np.isfinite(value) else np.nan
            for name, value in result.features.items()
        }
        per_cell = result.per_cell
        if per_cell is not None:
            per_cell = per_cell.set_axis(rows).reindex(range(sample.cell_count)).add_prefix(f"{self.name}.")
        return Result(features, per_cell, result.outlines_um)
