"""The distribution of nearest-neighbour distances."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.spatial.boundary import Boundary
from qpanalysis.spatial.pattern import Between, PointPattern, checked_radii, is_one_class

Censoring = Literal["kaplan_meier", "border", "none"]


def g_function(
    pattern: PointPattern,
    radii: ArrayLike,
    *,
    between: Between = None,
    correction: Censoring = "kaplan_meier",
) -> Floats:
    """The share of points whose nearest neighbour is within each radius: 1 − exp(−density πr²) at random.

    A nearer neighbour may lie beyond the window's edge. `kaplan_meier` censors each distance at the edge,
    and `border` uses only the points at least r from it.
    """
    if correction not in get_args(Censoring):
        raise AnalysisError(f"G has no correction '{correction}'; use {', '.join(get_args(Censoring))}")
    distances, same = checked_radii(radii), is_one_class(between)
    centres, others = (pattern.points[rows] for rows in pattern.rows(between))
    if len(centres) == 0 or len(others) <= same:
        return np.full(len(distances), np.nan)
    nearest = KDTree(others).query(centres, [1 + same])[0][:, 0]
    if correction == "none":
        return np.asarray(_count_to(nearest, distances) / len(centres))
    edge = Boundary(pattern.window, centres, distances[-1]).distance
    seen = nearest <= edge
    if correction == "border":
        clear = len(centres) - np.searchsorted(np.sort(edge), distances)
        found = _count_to(nearest[seen], distances) - np.searchsorted(np.sort(edge[seen]), distances)
        return np.asarray(found / np.where(clear > 0, clear, np.nan))
    steps, found = np.unique(nearest[seen], return_counts=True)
    at_risk = len(centres) - np.searchsorted(np.sort(np.minimum(nearest, edge)), steps)
    survival = np.cumprod(np.append(1, 1 - found / at_risk))
    return np.asarray(1 - survival[_count_to(steps, distances)])


def _count_to(values: Floats, limits: Floats) -> Integers:
    return np.searchsorted(np.sort(values), limits, side="right")
