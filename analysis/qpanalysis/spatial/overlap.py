"""The area that a window shares with a shifted copy of itself."""

import functools

import numpy as np
import scipy
import shapely

from qpanalysis.arrays import Floats, compiled
from qpanalysis.spatial.boundary import edges_of

_MOST_EXACT_WORK = 3e7  # shifts × vertices
_TABLE_LENGTHS, _TABLE_ANGLES = 33, 181


def overlap_areas(window: shapely.Geometry, shifts: Floats, reach: float, shifts_in_all: int) -> Floats:
    """Exact, unless there are too many shifts in all; then interpolated from exact values out to `reach`."""
    vertices = shapely.get_num_coordinates(window)
    if vertices <= 5 or shifts_in_all <= max(_MOST_EXACT_WORK / vertices, _TABLE_LENGTHS * _TABLE_ANGLES):
        return _overlaps(_spans(window), shifts)
    x, y = shifts.T
    return np.asarray(_table(window, reach)((np.minimum(np.hypot(x, y), reach), np.arctan2(y, x) % np.pi)))


@functools.lru_cache(maxsize=2)
def _table(window: shapely.Geometry, reach: float) -> "scipy.interpolate.RegularGridInterpolator":
    lengths, angles = np.linspace(0, reach, _TABLE_LENGTHS), np.linspace(0, np.pi, _TABLE_ANGLES)
    shifts = np.outer(lengths, np.exp(1j * angles)).view(float).reshape(-1, 2)
    areas = _overlaps(_spans(window), shifts).reshape(len(lengths), len(angles))
    return scipy.interpolate.RegularGridInterpolator((lengths, angles), areas)


@functools.lru_cache(maxsize=2)
def _spans(window: shapely.Geometry) -> Floats:
    """Edges that are not vertical, from left to right, as left x, right x, left y, slope and direction."""
    edges = edges_of(window) - window.bounds[:2]
    edges = edges[edges[:, 0, 0] != edges[:, 1, 0]]
    direction = np.sign(edges[:, 1, 0] - edges[:, 0, 0])
    (left, y), (right, right_y) = np.where(direction[:, None, None] > 0, edges, edges[:, ::-1]).transpose(
        1, 2, 0
    )
    return np.column_stack([left, right, y, (right_y - y) / (right - left), direction])[np.argsort(left)]


@compiled
def _overlaps(spans: Floats, shifts: Floats) -> Floats:
    """Two sets of intervals on a vertical line share −½ Σ ±|gap| over all pairs of their ends."""
    areas = np.empty(len(shifts))
    for shift in range(len(shifts)):
        dx, dy = shifts[shift, 0], shifts[shift, 1]
        areas[shift] = -(_gaps(spans, dx, dy, True) + _gaps(spans, -dx, -dy, False)) / 2
    return areas


@compiled
def _gaps(spans: Floats, dx: float, dy: float, takes_ties: bool) -> float:
    """The signed sum of the areas between each edge and the shifted edges that start over it."""
    total, first = 0.0, 0
    for a in range(len(spans)):
        while first < len(spans):
            lead = spans[first, 0] - spans[a, 0]
            if lead > -dx or (takes_ties and lead == -dx):
                break
            first += 1
        for b in range(first, len(spans)):
            lead = spans[b, 0] - spans[a, 0] + dx
            width = min(spans[a, 1] - spans[a, 0] - lead, spans[b, 1] - spans[b, 0])
            if width <= 0:
                break
            start = spans[b, 2] + dy - spans[a, 2] - spans[a, 3] * lead
            end = start + (spans[b, 3] - spans[a, 3]) * width
            gap = abs(start + end) if start * end >= 0 else (start**2 + end**2) / abs(start - end)
            total += spans[a, 4] * spans[b, 4] * width * gap / 2
    return total
