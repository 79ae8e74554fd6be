"""Finding the points near other points, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qpanalysis.arrays import Floats, Integers, compiled

_CANDIDATES_AT_ONCE = 200_000  # few enough to stay in the processor's cache
_MOST_SQUARES_ACROSS = 2**30


class Grid:
    """Points sorted into squares at least `reach` wide, so that those in reach of a place form three runs."""

    def __init__(self, points: Floats, reach: float) -> None:
        self._low = points.min() if len(points) else 0.0
        self._side = max(
            reach * (1 + 1e-6), (points.max(initial=self._low) - self._low) / _MOST_SQUARES_ACROSS
        )
        squares = self.squares(points)
        self.order = np.argsort(squares)
        self.points, self._squares = points[self.order], squares[self.order]

    def squares(self, places: Floats) -> Integers:
        steps = np.clip(np.floor((places - self._low) / self._side), -2, _MOST_SQUARES_ACROSS + 2)
        column, row = steps.astype(np.int64).T
        return np.asarray(row * (2 * _MOST_SQUARES_ACROSS) + column)

    def runs(self, places: Floats) -> Integers:
        """Places × 3 × (start, stop) in `self.points`."""
        own, back = np.unique(self.squares(places), return_inverse=True)
        ends = own[:, None, None] + np.array([[-1], [0], [1]]) * 2 * _MOST_SQUARES_ACROSS + [-1, 2]
        return np.asarray(np.searchsorted(self._squares, ends)[back])


class Pairs(NamedTuple):
    first: Integers  # rows of the centres; each centre's pairs are adjacent
    second: Integers
    distance: Floats


def close_pairs(centres: Floats, others: Floats | None, reach: float) -> Iterator[Pairs]:
    """Every ordered pair at most `reach` apart, in batches. With no `others`, pairs of distinct centres."""
    grid = Grid(centres if others is None else others, reach)
    order = grid.order if others is None else np.argsort(grid.squares(centres))
    places = centres[order]
    runs = grid.runs(places)
    candidates = np.cumsum(runs.reshape(-1, 6) @ np.array([-1, 1] * 3))
    start = 0
    while start < len(order):
        done = candidates[start - 1] if start else 0
        stop = max(start + 1, int(np.searchsorted(candidates, done + _CANDIDATES_AT_ONCE)))
        batch, room = slice(start, stop), candidates[stop - 1] - done
        yield Pairs(
            *_pairs(
                places[batch], order[batch], runs[batch], grid.points, grid.order, others is None, reach, room
            )
        )
        start = stop


@compiled
def _pairs(
    places: Floats,
    place_rows: Integers,
    runs: Integers,
    points: Floats,
    point_rows: Integers,
    same: bool,
    reach: float,
    room: int,
) -> tuple[Integers, Integers, Floats]:
    first, second, distance = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    count = 0
    for i in range(len(places)):
        x, y, row = places[i, 0], places[i, 1], place_rows[i]
        itself = row if same else -1
        for run in range(3):
            for j in range(runs[i, run, 0], runs[i, run, 1]):
                # Writing every candidate and keeping some is quicker than a branch that cannot be predicted.
                apart = np.sqrt((points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2)
                first[count], second[count], distance[count] = row, point_rows[j], apart
                count += (apart <= reach) & (point_rows[j] != itself)
    return first[:count], second[:count], distance[:count]
