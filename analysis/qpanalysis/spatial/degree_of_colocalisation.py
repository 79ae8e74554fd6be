"""The degree of colocalisation (DoC) of each point, after Malkusch et al. 2012 and Mi et al. 2021."""

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.spatial.boundary import Boundary
from qpanalysis.spatial.neighbours import Grid
from qpanalysis.spatial.pattern import PointPattern, checked_codes, checked_points, checked_radii

_ON_THE_RIM = 1e-9  # a point this far outside a disc, in steps of radius, is only there by rounding


def colocalisation(
    points: Floats,
    classes: Integers,
    class_count: int,
    *,
    radius: float = 100.0,
    steps: int = 10,
    window: shapely.Geometry | None = None,
) -> Floats:
    """Points × classes: how closely each class follows the point's own class around it, from −1 to 1.

    It is Spearman's correlation of the two classes' densities in `steps` discs of evenly spaced radii, the
    point itself included, times exp(−distance to the class's nearest point / `radius`). With a `window`,
    the discs are cut to it. It is NaN for the point's own class, and where a density does not vary, as
    when there is no point of the class in reach.
    """
    points = checked_points(points) if window is None else PointPattern(points, window).points
    codes, radius = checked_codes(classes, len(points), class_count), checked_radii(radius)[0]
    if steps < 3:
        raise AnalysisError(f"steps is {steps}; a correlation takes 3 or more")
    grid, multiples = Grid(points, radius), np.arange(1.0, steps + 1)
    areas = np.tile(multiples**2, (len(points), 1))
    if window is not None:
        shares = Boundary(window, grid.points, radius).disc_shares(multiples * radius / steps)
        areas *= shares.round(12)  # so that densities which tie on a straight edge still tie
    scores = np.full((len(points), class_count), np.nan)
    x, y = (grid.points * steps / radius).T.copy()
    _score(scores, grid.order, x, y, codes[grid.order], grid.runs(grid.points), areas)
    return scores


def colocalisation_threshold(
    points: Floats, *, radius: float = 100.0, steps: int = 10, shift: float = 10.0
) -> float:
    """The score that 90% of these points reach against a copy of themselves shifted to the left."""
    points = checked_points(points)
    both, copy = np.concatenate([points, points - [shift, 0]]), np.repeat([0, 1], len(points))
    scores = colocalisation(both, copy, 2, radius=radius, steps=steps)[: len(points), 1]
    scores = scores[np.isfinite(scores)]
    return float(np.percentile(scores, 10)) if len(scores) else np.nan


@compiled
def _score(
    scores: Floats, rows: Integers, x: Floats, y: Floats, codes: Integers, runs: Integers, areas: Floats
) -> None:
    """Positions are in steps of radius."""
    class_count, steps = scores.shape[1], areas.shape[1]
    counts, nearest = np.empty((class_count, steps + 1), np.int64), np.empty(class_count)
    distances, densities = np.empty(len(x)), np.empty(steps)
    own_ranks, ranks = np.empty(steps), np.empty(steps)
    for i in range(len(x)):
        counts.fill(0)
        nearest.fill(np.inf)
        own_x, own_y = x[i], y[i]
        for run in range(3):
            near = slice(runs[i, run, 0], runs[i, run, 1])
            near_x, near_y, near_codes = x[near], y[near], codes[near]
            for j in range(len(near_x)):
                distances[j] = np.sqrt((near_x[j] - own_x) ** 2 + (near_y[j] - own_y) ** 2)
            for j in range(len(near_x)):
                code = np.uint64(near_codes[j])  # unsigned indices need no check for a negative
                counts[code, np.uint64(min(int(distances[j] - _ON_THE_RIM), steps))] += 1
                nearest[code] = min(nearest[code], distances[j])
        own_spread = _rank_densities(own_ranks, densities, counts, codes[i], areas, i)
        for other in range(class_count):
            if other != codes[i] and nearest[other] - _ON_THE_RIM < steps:
                spread, product = _rank_densities(ranks, densities, counts, other, areas, i), 0.0
                for step in range(steps):
                    product += own_ranks[step] * ranks[step]
                scores[rows[i], other] = (
                    product / np.sqrt(own_spread * spread) * np.exp(-nearest[other] / steps)
                )


@compiled
def _rank_densities(
    ranks: Floats, densities: Floats, counts: Integers, code: int, areas: Floats, point: int
) -> float:
    """Fill in the ranks, doubled and centred on 0, with ties sharing theirs; return their sum of squares."""
    total, spread = 0, 0.0
    for step in range(len(ranks)):
        total += counts[code, step]
        densities[step] = total / areas[point, step]
    for step in range(len(ranks)):
        rank = 0
        for other in range(len(ranks)):
            rank += int(densities[other] < densities[step]) - int(densities[other] > densities[step])
        ranks[step] = rank
        spread += rank * rank
    return spread
