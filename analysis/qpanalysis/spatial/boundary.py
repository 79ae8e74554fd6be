"""How a window's edge cuts the circles around points inside it."""

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.spatial.neighbours import Grid

_TOUCHING = 1e-9  # a point this near an edge, as a share of the reach, is on it
_MOST_PIECES = 100_000


def edges_of(window: shapely.Geometry) -> Floats:
    """Edges × ends × (x, y), directed with the inside on their left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(window)))
    vertices, ring = shapely.get_coordinates(rings, return_index=True)
    real = (ring[:-1] == ring[1:]) & (vertices[:-1] != vertices[1:]).any(axis=1)
    return np.asarray(np.stack([vertices[:-1], vertices[1:]], axis=1)[real])


class Boundary:
    """The edge of a window, as seen from each of `points` out to `reach`.

    `distance` is each point's distance to the edge, or infinity beyond the reach.
    """

    def __init__(self, window: shapely.Geometry, points: Floats, reach: float) -> None:
        piece = max(reach / 2, window.length / _MOST_PIECES)
        edges = edges_of(window if window.is_empty else shapely.segmentize(window, piece))
        grid = Grid(edges.mean(axis=1), reach + piece / 2)
        self._edges, self._runs = edges[grid.order], grid.runs(points)
        self._points, self._reach = points, float(reach)
        self.distance = np.full(len(points), np.inf)
        _lower_distances(self.distance, points, self._edges, self._runs, self._reach)

    def rim_shares(self, rows: Integers, radii: Floats) -> Floats:
        """The share in the window of a circle of each radius about the point in the matching row.

        It is quickest where equal rows are adjacent.
        """
        return _shares(self._points, self.distance, self._edges, self._runs, rows, radii, self._reach, False)

    def disc_shares(self, radii: Floats) -> Floats:
        """Points × radii: the share of each disc's area that is in the window."""
        rows, each = np.repeat(np.arange(len(self._points)), len(radii)), np.tile(radii, len(self._points))
        shares = _shares(self._points, self.distance, self._edges, self._runs, rows, each, self._reach, True)
        return shares.reshape(-1, len(radii))


@compiled
def _view(x: float, y: float, edges: Floats, edge: int) -> tuple[float, float, float, float]:
    """From a point: the edge's distance, its line's signed distance, and its ends' places along the line."""
    ax, ay = edges[edge, 0, 0] - x, edges[edge, 0, 1] - y
    dx, dy = edges[edge, 1, 0] - edges[edge, 0, 0], edges[edge, 1, 1] - edges[edge, 0, 1]
    length = np.sqrt(dx * dx + dy * dy)
    offset, start = (ax * dy - ay * dx) / length, (ax * dx + ay * dy) / length
    return np.sqrt(offset**2 + max(start, -start - length, 0.0) ** 2), offset, start, start + length


@compiled
def _subtended(offset: float, start: float, end: float) -> float:
    return float(np.arctan2(offset * (end - start), offset**2 + start * end))


@compiled
def _lower_distances(distances: Floats, points: Floats, edges: Floats, runs: Integers, reach: float) -> None:
    for i in range(len(points)):
        for run in range(3):
            for edge in range(runs[i, run, 0], runs[i, run, 1]):
                distance = _view(points[i, 0], points[i, 1], edges, edge)[0]
                if distance <= reach:
                    distances[i] = min(distances[i], distance)


@compiled
def _shares(
    points: Floats,
    distances: Floats,
    edges: Floats,
    runs: Integers,
    rows: Integers,
    radii: Floats,
    reach: float,
    of_area: bool,
) -> Floats:
    """As much of a circle lies outside as the signed angle that the edges subtend inside it."""
    shares = np.empty(len(rows))
    views, touching = np.empty((len(edges), 6)), _TOUCHING * reach
    viewer, seen, whole = -1, 0, 0.0
    for query in range(len(rows)):
        row, radius = rows[query], max(radii[query], 2 * touching)
        if distances[row] >= radius:
            shares[query] = 1
            continue
        if row != viewer:
            x, y, viewer = points[row, 0], points[row, 1], row
            seen = _view_edges(views, x, y, edges, runs[row], reach)
            whole = 2 * np.pi if distances[row] > touching else _angle_at_edge(x, y, edges, touching)
        angle, triangles = whole, 0.0
        for view in range(seen):
            if views[view, 0] < radius:
                offset, start, end = views[view, 1], views[view, 2], views[view, 3]
                if views[view, 4] <= radius**2:
                    angle -= views[view, 5]
                else:
                    half_chord = np.sqrt(radius**2 - offset**2)
                    start, end = max(start, -half_chord), min(end, half_chord)
                    angle -= _subtended(offset, start, end)
                triangles += offset * (end - start)
        shares[query] = (angle + of_area * triangles / radius**2) / (2 * np.pi)
    return shares


@compiled
def _view_edges(views: Floats, x: float, y: float, edges: Floats, runs: Integers, reach: float) -> int:
    """Note each view in reach, with its far end's squared distance and its whole angle; count them."""
    count = 0
    for run in range(3):
        for edge in range(runs[run, 0], runs[run, 1]):
            distance, offset, start, end = _view(x, y, edges, edge)
            if distance < reach and abs(offset) > _TOUCHING * reach:
                views[count, 0], views[count, 1], views[count, 2], views[count, 3] = (
                    distance,
                    offset,
                    start,
                    end,
                )
                views[count, 4] = offset**2 + max(start**2, end**2)
                views[count, 5] = _subtended(offset, start, end)
                count += 1
    return count


@compiled
def _angle_at_edge(x: float, y: float, edges: Floats, touching: float) -> float:
    """The window's inner angle at a point on its edge: π, or that of a corner."""
    angle = 0.0
    for edge in range(len(edges)):
        _, offset, start, end = _view(x, y, edges, edge)
        if abs(offset) > touching:
            angle += _subtended(offset, start, end)
    return angle
