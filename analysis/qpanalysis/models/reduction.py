"""From a table with gaps to the few standardised inputs of a classifier."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

import numpy as np

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.models.mrmr import Rule, select_mrmr
from qpanalysis.models.ranking import RANKERS

Selector = Literal[Rule, "forest", "boosting", "shuffled", "pca", "none", "raw"]
KEEPING_ALL = "none", "raw"  # the second does not even standardise

_Result = TypeVar("_Result")
_MOST_REMEMBERED = 24
_recent: dict[object, Any] = {}


@dataclass(frozen=True)
class Reduction:
    columns: Integers  # the features used, in order of choice
    mean: Floats
    scale: Floats
    components: Floats | None = None  # features × principal components

    def __call__(self, values: Floats) -> Floats:
        inputs = (values[:, self.columns] - self.mean) / self.scale
        inputs[~np.isfinite(inputs)] = 0
        return inputs if self.components is None else inputs @ self.components

    def first(self, count: int) -> "Reduction":
        """What would have been learned had only this many inputs been asked for."""
        if self.components is not None:
            return replace(self, components=self.components[:, :count])
        return Reduction(self.columns[:count], self.mean[:count], self.scale[:count])


def standardise(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Columns with mean 0 and SD 1, and the means and scales that made them. A gap takes the mean.

    A feature that is constant, or undefined in over half of the rows, becomes 0, with an infinite scale.
    """
    gaps = np.isnan(values)
    known = len(values) - np.count_nonzero(gaps, axis=0) if gaps.any() else np.array(len(values))
    centred = np.array(values, float)
    centred[gaps] = 0
    mean = centred.sum(axis=0) / np.maximum(known, 1)
    centred -= mean
    centred[gaps] = 0
    scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    scale[(2 * known < len(values)) | (scale <= 1e-10 * np.abs(mean))] = np.inf
    if np.isinf(scale).all():
        raise AnalysisError(
            "no feature both varies and is defined in half of the training rows; add features or patients"
        )
    centred *= 1 / scale
    return centred, mean, scale


def fit_reduction(
    values: Floats,
    positive: Flags,
    selector: Selector,
    count: int,
    patients: Integers | None = None,
    seed: int = 0,
    settings: Mapping[str, float] | None = None,
) -> Reduction:
    if selector == "raw":
        return Reduction(np.arange(width := values.shape[1]), np.zeros(width), np.ones(width))
    standardised, mean, scale = standardise(values)
    columns: Integers = np.flatnonzero(np.isfinite(scale))
    if selector == "pca":
        centred = standardised[:, columns] * scale[columns]
        components = _remembered(_whitened_components, centred)[:, :count]
        return Reduction(columns, mean[columns], np.ones(len(columns)), components)
    if ranker := RANKERS.get(selector):
        patients = np.arange(len(values)) if patients is None else patients
        options = {**ranker.settings, **(settings or {})}.values()
        order = _remembered(ranker.rank, standardised[:, columns], positive, patients, seed, *options)
        columns = columns[order[:count]]
    elif selector != "none":
        columns = select_mrmr(standardised, positive, count, cast(Rule, selector))
    return Reduction(columns, mean[columns], scale[columns])


def _remembered(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Rival classifiers ask for the same costly ranking of the same training rows, one after another."""
    key = function, *((np.shape(a), hashlib.sha1(np.ascontiguousarray(a).data).digest()) for a in arguments)
    if key not in _recent:
        while len(_recent) >= _MOST_REMEMBERED:
            _recent.pop(next(iter(_recent)))
        _recent[key] = function(*arguments)
    return cast(_Result, _recent[key])


def _whitened_components(centred: Floats) -> Floats:
    """Principal axes, scaled so that each component has SD 1. The smaller cross-product is decomposed."""
    rows, features = centred.shape
    squares, axes = np.linalg.eigh(centred @ centred.T if rows < features else centred.T @ centred)
    leading = np.flatnonzero(squares > 1e-12 * squares[-1])[::-1]
    squares, axes = squares[leading], axes[:, leading]
    if rows < features:
        axes = centred.T @ axes / np.sqrt(squares)
    return np.asarray(axes / np.sqrt(squares / rows))
