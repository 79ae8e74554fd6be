"""Ripley's K, and the other statistics that are sums over pairs of points."""

from typing import Literal, get_args

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.spatial.boundary import Boundary
from qpanalysis.spatial.neighbours import close_pairs
from qpanalysis.spatial.overlap import overlap_areas
from qpanalysis.spatial.pattern import Between, PointPattern, checked_codes, checked_radii, is_one_class

Correction = Literal["isotropic", "translation", "border", "none"]

_LARGEST_WEIGHT = 100.0  # spatstat's cap
_STOYAN = 0.15  # the kernel's half-width, in units of the spacing 1 / √intensity


def k_function(
    pattern: PointPattern,
    radii: ArrayLike,
    *,
    between: Between = None,
    correction: Correction = "isotropic",
    intensity: ArrayLike | None = None,
) -> Floats:
    """The mean number of points within each radius of a typical point, over their density: πr² at random.

    `between=(a, b)` gives cross-K, from class a to class b. `intensity`, the density of each point's own
    class at that point, gives the inhomogeneous K. With no pair of points to count, K is NaN.
    """
    return _pair_statistic(pattern, checked_radii(radii), between, correction, intensity, 0.0)


def l_function(
    pattern: PointPattern,
    radii: ArrayLike,
    *,
    between: Between = None,
    correction: Correction = "isotropic",
    intensity: ArrayLike | None = None,
) -> Floats:
    """Besag's √(K / π), which is r for random points."""
    k = k_function(pattern, radii, between=between, correction=correction, intensity=intensity)
    return np.asarray(np.sqrt(k / np.pi))


def pair_correlation(
    pattern: PointPattern,
    radii: ArrayLike,
    *,
    between: Between = None,
    correction: Correction = "isotropic",
    intensity: ArrayLike | None = None,
    half_width: float | None = None,
) -> Floats:
    """The density of pairs at each distance over that of random points; NaN at 0.

    Distances are smoothed with an Epanechnikov kernel, whose `half_width` is by default 0.15 / √density
    of the points that are looked for.
    """
    distances = checked_radii(radii)
    if half_width is None:
        half_width = _STOYAN * np.sqrt(pattern.window.area / max(len(pattern.rows(between)[1]), 1))
    elif not 0 < half_width < np.inf:
        raise AnalysisError(f"half_width is {half_width}; give a positive distance")
    slope = _pair_statistic(pattern, distances, between, correction, intensity, float(half_width))
    return np.asarray(slope / np.where(distances > 0, 2 * np.pi * distances, np.nan))


def cross_k(
    points: Floats,
    classes: Integers,
    class_count: int,
    window: shapely.Geometry,
    radii: Floats,
    *,
    correction: Correction = "isotropic",
) -> Floats:
    """`k_function` from every class to every class in one pass, as classes × classes × radii.

    `classes` run from 0 to `class_count` - 1.
    """
    pattern, radii = PointPattern(points, window), checked_radii(radii)
    codes = checked_codes(classes, len(pattern.points), class_count)
    return _estimate(pattern, codes, class_count, None, radii, correction, None, 0.0)


def excess_area(k: Floats, radii: Floats) -> Floats:
    """The signed area between K and πr² along the last axis. Positive means attraction."""
    return np.asarray(np.trapezoid(k - np.pi * radii**2, radii))


def _pair_statistic(
    pattern: PointPattern,
    radii: Floats,
    between: Between,
    correction: Correction,
    intensity: ArrayLike | None,
    half_width: float,
) -> Floats:
    masses = None
    if intensity is not None:
        values = np.asarray(intensity, float)
        used = np.union1d(*pattern.rows(between))
        if values.shape != (len(pattern.points),) or not ((values[used] > 0) & (values[used] < np.inf)).all():
            raise AnalysisError(
                "give one positive intensity a point; if you estimated them, widen the kernel"
            )
        masses = 1 / np.where(values > 0, values, np.nan)
    codes = np.zeros(len(pattern.points), np.int64)
    return np.asarray(_estimate(pattern, codes, 1, between, radii, correction, masses, half_width)[0, 0])


def _estimate(
    pattern: PointPattern,
    codes: Integers,
    code_count: int,
    between: Between,
    radii: Floats,
    correction: Correction,
    masses: Floats | None,
    half_width: float,
) -> Floats:
    """K, or its smoothed slope if `half_width` is positive, from each code to each: codes × codes × radii."""
    if correction not in get_args(Correction):
        raise AnalysisError(f"there is no correction '{correction}'; use {', '.join(get_args(Correction))}")
    (rows, other_rows), same = pattern.rows(between), is_one_class(between)
    centres, others, area = pattern.points[rows], pattern.points[other_rows], pattern.window.area
    counts, other_counts = (np.bincount(codes[r], minlength=code_count) for r in (rows, other_rows))
    pair_counts = np.outer(counts, other_counts) - same * np.diag(counts)
    sums = np.zeros((code_count, code_count, len(radii) + 1))
    if not pair_counts.any():
        return np.asarray(sums[:, :, 1:] * np.nan)

    reach = radii[-1] + half_width
    boundary = Boundary(pattern.window, centres, reach)
    # A centre counts for the radii before its limit: with the border correction, those that fit the window.
    clearance = boundary.distance if correction == "border" else np.full(len(rows), np.inf)
    limits = np.searchsorted(radii + half_width, clearance, side="right")
    close_count = KDTree(centres).count_neighbors(KDTree(others), reach) if correction == "translation" else 0
    own_codes, other_codes = codes[rows], codes[other_rows]
    for first, second, distance in close_pairs(centres, None if same else others, reach):
        shares: Floats = np.ones(len(first))
        if correction == "isotropic":
            shares = boundary.rim_shares(first, distance)
        elif correction == "translation":
            shares = overlap_areas(pattern.window, others[second] - centres[first], reach, close_count) / area
        weights = 1 / np.clip(shares, 1 / _LARGEST_WEIGHT, 1)
        if masses is not None:
            weights *= masses[rows[first]] * masses[other_rows[second]]
        _add(sums, own_codes[first], other_codes[second], distance, weights, limits[first], radii, half_width)
    totals = sums[:, :, :-1] if half_width else np.maximum(sums.cumsum(axis=2)[:, :, :-1], 0)

    if correction == "border":
        at_limit = np.zeros((code_count, 1, len(radii) + 1))
        np.add.at(at_limit[:, 0], (own_codes, limits), 1 if masses is None else masses[rows])
        divisor = at_limit[:, :, ::-1].cumsum(axis=2)[:, :, -2::-1]
        if masses is None:
            divisor = divisor * other_counts[:, None] / area
    else:
        divisor = (pair_counts / area if masses is None else np.full((1, 1), area))[:, :, None]
    if masses is not None and same:
        divisor = divisor * masses[rows].sum() / area  # spatstat's renormalisation, which lessens the bias
    defined = (divisor > 0) & (pair_counts > 0)[:, :, None]
    if correction in ("isotropic", "translation"):
        defined = defined & _under_half_diameter(pattern.window, radii)
    return np.asarray(totals / np.where(defined, divisor, np.nan))


def _under_half_diameter(window: shapely.Geometry, radii: Floats) -> Flags:
    """Beyond this, whole circles can miss the window, and no weight makes up for them."""
    left, top, right, bottom = window.bounds
    diameter = max(right - left, bottom - top)
    if 2 * radii[-1] >= diameter:
        hull = shapely.get_coordinates(window.convex_hull).view(complex)
        diameter = max(np.abs(hull - vertex).max() for vertex in hull)
    return np.asarray(2 * radii < diameter)


@compiled
def _add(
    sums: Floats,
    own_codes: Integers,
    other_codes: Integers,
    distances: Floats,
    weights: Floats,
    limits: Integers,
    radii: Floats,
    half_width: float,
) -> None:
    """Add each pair's kernel or, with no kernel, the steps at which it starts and stops counting."""
    last = len(radii) - 1
    per_unit = last / radii[last]
    for pair in range(len(distances)):
        own, other, limit = own_codes[pair], other_codes[pair], limits[pair]
        nearest = distances[pair] - half_width
        step = min(max(int(nearest * per_unit) + 1, 0), last)  # right at once for evenly spaced radii
        while step > 0 and radii[step - 1] >= nearest:
            step -= 1
        while step <= last and radii[step] < nearest:
            step += 1
        if half_width:
            while step < limit and radii[step] < distances[pair] + half_width:
                off_centre = (radii[step] - distances[pair]) / half_width
                sums[own, other, step] += weights[pair] * 0.75 * (1 - off_centre**2) / half_width
                step += 1
        elif step < limit:
            sums[own, other, step] += weights[pair]
            if limit <= last:
                sums[own, other, limit] -= weights[pair]
