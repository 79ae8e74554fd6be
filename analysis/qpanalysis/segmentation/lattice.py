"""Row and column for points that lie on a turned, bent grid with gaps.

Neighbours one step apart form groups, within which counting is safe. The groups are then joined, nearest
first, by a Gaussian process of the grid's bend, which also says how sure each join is.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph
from scipy.spatial import distance

from qpanalysis.arrays import Flags, Floats, Integers

# All lengths are in grid steps.
_STEP_TOLERANCE = 0.3
_BENDS = [(0.3, 6.0), (0.6, 6.0), (0.6, 3.5), (1.2, 4.5)]  # size and length, from slight to severe
_STRETCH = 0.05
_WHOLE_SCATTER, _FRAGMENT_SCATTER = 0.08, 0.2
_FURTHEST_OFF = 0.42
_AISLE = 0.27  # blocks that are further than this from a whole number of steps apart have grids of their own
_SMALLEST_BLOCK = 4
_MOST_FOR_SEVERITY = 500
_LEAST_LOG_ODDS = 4.0
_MOST_TURN_DEG = 35


@dataclass(frozen=True)
class Lattice:
    places: Integers  # points × (column, row)
    on_grid: Flags
    beyond_aisle: Flags  # points whose block is not a whole number of steps from the largest
    unsure: Flags  # points whose place might be one off
    pitch: float  # the shorter step, in the points' units
    upright: bool  # false if turned so far that rows might be columns


def fit_lattice(points: Floats, whole: Flags) -> Lattice:
    """`whole` marks the points that are the centres of whole cores, which are trusted more."""
    basis = _basis(points[whole] if whole.sum() >= 4 else points)
    position = (points - points.mean(axis=0)) @ np.linalg.inv(basis)
    groups, places = _count_steps(position, whole)
    covariance = _likeliest_covariance(position, places, groups, whole)
    bend = np.zeros_like(position)
    on_grid, unsure, waiting = (np.full(len(points), start) for start in (False, False, True))
    beyond_aisle, aisles = np.zeros(len(points), bool), np.zeros((1, 2))
    sizes = np.bincount(groups)[groups]
    while waiting.any():
        variance = np.where(waiting, covariance.diagonal() / np.sqrt(sizes), np.inf)
        members = groups == groups[np.argmin(variance) if on_grid.any() else np.argmax(sizes * waiting)]
        waiting &= ~members
        factor = linalg.cho_factor(covariance[np.ix_(members, members)])
        weights = linalg.cho_solve(factor, np.ones(members.sum()))
        surprise = position[members] - places[members] - bend[members]
        offset = weights @ surprise / weights.sum()

        # On each axis, blocks beyond one aisle share its fraction of a step.
        misses = np.abs((offset - aisles + 0.5) % 1 - 0.5)
        misses[1:] += 0.1
        shift = aisles[misses.argmin(axis=0), [0, 1]]
        if on_grid.any() and whole[members].sum() >= _SMALLEST_BLOCK:
            apart = misses.min(axis=0) > max(_AISLE, 1.5 / np.sqrt(weights.sum()))
            shift = np.where(
                apart, offset - _steps_across_aisle(offset, places[members], places[on_grid]), shift
            )
            aisles = np.vstack([aisles, shift])
        steps = np.round(offset - shift)
        miss = np.abs(offset - shift - steps).max()
        places[members] += steps.astype(int)
        beyond_aisle[members] = shift.any() and members.sum() >= _SMALLEST_BLOCK
        if on_grid.any():
            if miss > _FURTHEST_OFF:
                continue
            unsure[members] = (0.5 - miss) * weights.sum() < _LEAST_LOG_ODDS
        on_grid |= members
        gain = linalg.cho_solve(factor, covariance[members]).T
        bend += gain @ (surprise - steps - shift)
        covariance -= gain @ covariance[members]
    turn_deg = np.degrees(np.arctan2(basis[0, 1], basis[0, 0]))
    pitch = float(np.linalg.norm(basis, axis=1).min())
    return Lattice(places, on_grid, beyond_aisle, unsure, pitch, bool(abs(turn_deg) < _MOST_TURN_DEG))


def expected_points(places: Integers, points: Floats, whole: Flags, wanted: Integers) -> Floats:
    """Where the bent grid through these points puts the wanted places."""
    middle = places.mean(axis=0)
    known, asked = (np.column_stack([p - middle, np.ones(len(p))]) for p in (places, wanted))
    plane = np.linalg.lstsq(known, points)[0]
    if np.linalg.matrix_rank(known) < 3:  # a single line of cores: take the grid to be square
        along = int(np.ptp(places[:, 1]) > 0)
        plane[1 - along] = plane[along, ::-1] * ([1, -1] if along else [-1, 1])

    def covariance(first: Integers) -> Floats:
        # Each row and column may also sit a little apart from the rest, as across an aisle.
        lines = (first[:, None] == places).sum(axis=2)
        return np.asarray(_bend_covariance(first - middle, places - middle, *_BENDS[0]) + 0.1**2 * lines)

    weights = linalg.solve(
        covariance(places) + np.diag(_scatter(whole)), points - known @ plane, assume_a="pos"
    )
    return np.asarray(asked @ plane + covariance(wanted) @ weights)


def _scatter(whole: Flags) -> Floats:
    return np.where(whole, _WHOLE_SCATTER, _FRAGMENT_SCATTER) ** 2


def _likeliest_covariance(position: Floats, places: Integers, groups: Integers, whole: Flags) -> Floats:
    """Of the bend between all points, at the severity that best explains the bend within the groups."""
    some = np.argsort(groups, kind="stable")[:_MOST_FOR_SEVERITY]
    free = np.diag(_scatter(whole[some])) + 100.0 * (groups[some, None] == groups[some])
    bend = (position - places)[some]

    def misfit(severity: tuple[float, float]) -> float:
        root = np.linalg.cholesky(_bend_covariance(position[some], position[some], *severity) + free)
        return float(
            np.sum(linalg.solve_triangular(root, bend, lower=True) ** 2) + 4 * np.log(root.diagonal()).sum()
        )

    return _bend_covariance(position, position, *min(_BENDS, key=misfit)) + np.diag(_scatter(whole))


def _bend_covariance(first: Floats, second: Floats, size: float, length: float) -> Floats:
    apart = np.sqrt(5) * distance.cdist(first, second) / length
    matern = (1 + apart + apart**2 / 3) * np.exp(-apart)
    return np.asarray(1 + _STRETCH**2 * first @ second.T + size**2 * matern)


def _basis(points: Floats) -> Floats:
    """The usual step to the next column, and to the next row."""
    steps = (points[None] - points[:, None]) @ np.array([1, 1j])
    lengths = np.where(steps == 0, np.inf, np.abs(steps))
    nearest = steps[np.arange(len(points)), lengths.argmin(axis=1)]
    turn = np.exp(1j * np.angle(np.sum(np.exp(4j * np.angle(nearest)))) / 4)
    basis = []
    for direction in (turn, turn * 1j):
        turned = steps / direction
        ahead = np.where(turned.real > 2.5 * np.abs(turned.imag), lengths, np.inf)
        following = turned[np.arange(len(points)), ahead.argmin(axis=1)][np.isfinite(ahead.min(axis=1))]
        if len(following) == 0:
            following = np.abs(nearest)
        single = following[following.real <= 1.4 * np.percentile(following.real, 20)]
        step = (np.median(single.real) + 1j * np.median(single.imag)) * direction
        basis.append([step.real, step.imag])
    return np.array(basis)


def _count_steps(position: Floats, whole: Flags) -> tuple[Integers, Integers]:
    """Each point's group, and its place within it. A fragment lies off centre, and so stays alone."""
    steps = position[None] - position[:, None]
    error = np.linalg.norm(steps - steps.round(), axis=2)
    linked = (np.abs(steps.round()).sum(axis=2) == 1) & (error < _STEP_TOLERANCE) & whole & whole[:, None]
    forest = csgraph.minimum_spanning_tree(np.where(linked, 1 + error, 0))
    _, groups = csgraph.connected_components(forest, directed=False)
    places = np.zeros(position.shape, int)
    for first in np.unique(groups, return_index=True)[1]:
        order, parents = csgraph.breadth_first_order(forest, first, directed=False)
        for point in order[1:]:
            places[point] = places[parents[point]] + steps[parents[point], point].round()
    return groups, places


def _steps_across_aisle(offset: Floats, block: Integers, placed: Integers) -> Floats:
    """An aisle holds as many empty lines as fit in it whole."""
    after = block.min(axis=0) + offset > placed.max(axis=0) + 1
    before = block.max(axis=0) + offset < placed.min(axis=0) - 1
    whole_steps = [np.floor(offset + _AISLE), np.ceil(offset - _AISLE)]
    return np.asarray(np.select([after, before], whole_steps, offset.round()))
