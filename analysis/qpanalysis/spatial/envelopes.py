"""What a statistic would be by chance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely

from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.spatial.pattern import PointPattern

Null = Literal["random_labels", "random_positions"]


@dataclass(frozen=True, eq=False)
class Envelope:
    observed: Floats
    mean: Floats  # of the simulations
    low: Floats  # low and high hold for each radius alone
    high: Floats
    p_value: float  # for the whole curve


def envelope(
    pattern: PointPattern,
    statistic: Callable[[PointPattern], Floats],
    *,
    null: Null,
    simulations: int = 199,
    level: float = 0.95,
    seed: int = 0,
) -> Envelope:
    """Compare a statistic with its values on simulated patterns that have the observed count of each class.

    `random_labels` shuffles the classes among the points; `random_positions` scatters the points evenly over
    the window. The p-value ranks each curve's largest deviation from the mean, in standard deviations.
    """
    rank = int((simulations + 1) * (1 - level) / 2 + 1e-9)
    if not 0 < level < 1 or rank < 1:
        raise AnalysisError(
            f"{simulations} simulations cannot give a level of {level}; 0.95 takes 39 or more"
        )
    simulated = _simulate(pattern, null, np.random.default_rng(seed))
    curves = np.array([statistic(pattern), *(statistic(next(simulated)) for _ in range(simulations))], float)
    ordered = np.sort(curves[1:], axis=0)
    ordered = np.where(np.isnan(ordered[-1]), np.nan, ordered)
    flat = curves.reshape(len(curves), -1)
    flat = flat[:, np.isfinite(flat).all(axis=0)]
    p_value = np.nan
    if flat.size:
        varying = flat[:, np.ptp(flat, axis=0) > 1e-9 * np.abs(flat).max(axis=0)]
        deviations = (np.abs(varying - varying.mean(axis=0)) / varying.std(axis=0)).max(axis=1, initial=0)
        p_value = float(np.mean(deviations >= deviations[0] * (1 - 1e-9)))
    return Envelope(curves[0], ordered.mean(axis=0), ordered[rank - 1], ordered[-rank], p_value)


def random_points(window: shapely.Geometry, count: int, *, seed: int | np.random.Generator = 0) -> Floats:
    """Exactly `count` independent points, spread evenly over the window."""
    if count == 0:
        return np.empty((0, 2))
    if not window.area > 0:
        raise AnalysisError("the window has no area to put points in")
    generator, (left, top, right, bottom) = np.random.default_rng(seed), window.bounds
    draws = min(int(1.2 * count * window.envelope.area / window.area) + 10, 1_000_000)
    shapely.prepare(window)
    points = np.empty((0, 2))
    while len(points) < count:
        drawn = generator.uniform((left, top), (right, bottom), (draws, 2))
        points = np.concatenate([points, drawn[shapely.contains_xy(window, drawn)]])
    return points[:count]


def _simulate(pattern: PointPattern, null: Null, generator: np.random.Generator) -> Iterator[PointPattern]:
    points, window, classes = pattern.points, pattern.window, pattern.classes
    while True:
        if null == "random_positions":
            yield PointPattern(random_points(window, len(points), seed=generator), window, classes)
        elif null != "random_labels":
            raise AnalysisError(f"there is no null '{null}'; use random_labels or random_positions")
        elif classes is None:
            raise AnalysisError("the pattern has no classes to shuffle; give them to PointPattern")
        else:
            yield PointPattern(points, window, generator.permutation(classes))
