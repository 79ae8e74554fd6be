"""From a value for each cell, tile or cluster to a few for the region."""

from collections.abc import Callable, Iterable

import numpy as np

from qpanalysis.arrays import Floats
from qpanalysis.features.names import ascii_names
from qpanalysis.features.sample import Sample

_SUMMARIES: dict[str, tuple[int, Callable[[Floats], float | np.floating]]] = {  # fewest values, and formula
    "mean": (1, np.mean),
    "median": (1, np.median),
    "min": (1, np.min),
    "max": (1, np.max),
    "sd": (2, lambda values: values.std(ddof=1)),
    "cov": (2, lambda values: values.std(ddof=1) / values.mean() if values.mean() > 0 else np.nan),
}
WITH_SD = ("mean", "min", "max", "sd")
WITH_COV = ("mean", "min", "max", "cov")


def summarise(name: str, values: Floats, summaries: Iterable[str], *, least: int = 1) -> dict[str, float]:
    """`<name>.<summary>` over the finite values; NaN where there are fewer than `least`."""
    values = values[np.isfinite(values)]
    features = {}
    for summary in summaries:
        fewest, formula = _SUMMARIES[summary]
        features[f"{name}.{summary}"] = (
            float(formula(values)) if len(values) >= max(fewest, least) else np.nan
        )
    return features


def summarise_by_class(
    sample: Sample, columns: Iterable[tuple[str, Floats, tuple[str, ...]]]
) -> dict[str, float]:
    """For each name, its value for every cell and the summaries wanted: over all cells, and in each class."""
    codes = sample.class_codes()
    members = {
        name: np.flatnonzero(codes == code) for code, name in enumerate(ascii_names(sample.class_names))
    }
    features: dict[str, float] = {}
    for name, values, summaries in columns:
        features |= summarise(name, values, summaries)
        for class_name, rows in members.items():
            features |= summarise(f"{name}.{class_name}", values[rows], summaries)
    return features
