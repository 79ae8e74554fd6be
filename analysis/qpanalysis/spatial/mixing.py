"""Simple measures of how classes of point mix. Classes are numbered from 0."""

import numpy as np

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.spatial.neighbours import close_pairs
from qpanalysis.spatial.pattern import checked_codes, checked_points, checked_radii

_MOST_POINTS_FOR_ALL_PAIRS = 20_000
_DIRECTIONS = 64


def mean_neighbour_counts(points: Floats, classes: Integers, class_count: int, radius: float) -> Floats:
    """Entry `[i, j]` is the mean number of points of class j within the radius of one of class i."""
    points = checked_points(points)
    codes = checked_codes(classes, len(points), class_count)
    totals = np.zeros(class_count**2)
    for first, second, _ in close_pairs(points, None, checked_radii(radius)[0]):
        totals += np.bincount(codes[first] * class_count + codes[second], minlength=class_count**2)
    counts = np.bincount(codes, minlength=class_count)
    return np.asarray(
        totals.reshape(class_count, class_count) / np.where(counts > 0, counts, np.nan)[:, None]
    )


def spatial_entropy(points: Floats, classes: Integers) -> float:
    """Shannon's entropy in bits, each class weighted by its mean distance to itself over that to the others.

    It is NaN for fewer than two classes. Beyond 20,000 points, each mean distance is within 0.02%.
    """
    points = checked_points(points)
    _, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
    codes = checked_codes(inverse, len(points), len(counts))
    if len(counts) < 2:
        return np.nan
    means = _distance_sums(points - points.mean(axis=0), codes, counts) / np.outer(counts, counts)
    within = means.diagonal()
    to_others = (means.sum(axis=1) - within) / (len(counts) - 1)
    shares = counts / counts.sum()
    return float(-(within / to_others * shares * np.log2(shares)).sum()) if (to_others > 0).all() else np.nan


def _distance_sums(points: Floats, codes: Integers, counts: Integers) -> Floats:
    sums = np.zeros((len(counts), len(counts)))
    if len(points) <= _MOST_POINTS_FOR_ALL_PAIRS:
        order = np.argsort(codes)
        _add_distances(sums, points[order, 0], points[order, 1], codes[order], np.zeros(len(points)))
        return sums + sums.T
    # A length is π/2 times its mean shadow over all directions, and on a line, sorting sums every gap.
    for angle in (np.arange(_DIRECTIONS) + 0.5) * np.pi / _DIRECTIONS:
        shadows = points @ np.array([np.cos(angle), np.sin(angle)])
        order = np.argsort(shadows)
        _add_gaps(sums, shadows[order], codes[order])
    return (sums + sums.T) * np.pi / 2 / _DIRECTIONS


@compiled
def _add_distances(sums: Floats, x: Floats, y: Floats, codes: Integers, gathered: Floats) -> None:
    """Points are sorted by class, and each gathers its distances to those before it, a class at a time."""
    for i in range(len(x)):
        later_x, later_y, later = x[i + 1 :], y[i + 1 :], gathered[i + 1 :]
        own_x, own_y = x[i], y[i]
        for j in range(len(later)):
            later[j] += np.sqrt((later_x[j] - own_x) ** 2 + (later_y[j] - own_y) ** 2)
        if i + 1 == len(x) or codes[i + 1] != codes[i]:
            for j in range(len(x)):
                sums[codes[i], codes[j]] += gathered[j]
                gathered[j] = 0


@compiled
def _add_gaps(sums: Floats, ascending: Floats, codes: Integers) -> None:
    passed, passed_sum = np.zeros(len(sums)), np.zeros(len(sums))
    for i in range(len(ascending)):
        for other in range(len(sums)):
            sums[codes[i], other] += passed[other] * ascending[i] - passed_sum[other]
        passed[codes[i]] += 1
        passed_sum[codes[i]] += ascending[i]
