"""Summaries of what the cells were already measured for."""

from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.names import ascii_names
from qpanalysis.features.sample import Sample
from qpanalysis.features.summaries import WITH_SD, summarise_by_class


class MeasurementSettings(Settings):
    include: tuple[str, ...] = ("*",)
    """Names of the measurements to summarise; `*` stands for any text."""
    exclude: tuple[str, ...] = ()
    """Names to leave out."""


def _chosen(sample: Sample, settings: MeasurementSettings) -> pd.DataFrame:
    def matches(name: str, patterns: tuple[str, ...]) -> bool:
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)

    table = pd.DataFrame(sample.measurements).select_dtypes(["number", "bool"]).rename(columns=str)
    return table[[n for n in table if matches(n, settings.include) and not matches(n, settings.exclude)]]


def _objection(sample: Sample, settings: MeasurementSettings) -> str | None:
    if _chosen(sample, settings).shape[1] == 0:
        return "no numeric measurement is left; check the settings include and exclude"
    return None


def _measurements(sample: Sample, settings: MeasurementSettings) -> Result:
    table = _chosen(sample, settings)
    columns = (
        (plain, table[name].to_numpy(float, na_value=np.nan), (*WITH_SD, "median"))
        for name, plain in zip(table, ascii_names(table), strict=True)
    )
    return Result(summarise_by_class(sample, columns))


MEASUREMENTS = FeatureSet(
    name="measurements",
    summary="Summaries of the measurements that the cells already have, such as multiplex intensities.",
    needs=("measurements",),
    features=(
        Feature(
            "<measurement>[.<class>].<summary>",
            "the measurement's",
            1,
            "`mean`, `median`, `min`, `max` and `sd` over the cells that have a finite value.",
        ),
    ),
    function=_measurements,
    settings=MeasurementSettings,
    objection=_objection,
)
