"""Ripley's K between classes of point."""

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.errors import AnalysisError

_LARGEST_WEIGHT = 100.0  # spatstat's cap
_TOUCHING = 1e-9  # a point this near an edge, as a share of the largest radius, is on it


def cross_k(
    points: Floats, classes: Integers, class_count: int, window: shapely.Geometry, radii: Floats
) -> Floats:
    """K from every class to every class, with Ripley's isotropic edge correction.

    `points` are rows of x, y inside `window`, a valid polygon that may have holes and several parts.
    `classes` run from 0 to `class_count` - 1, and `radii` ascend. Entry `[i, j, r]` counts points of
    class j within `radii[r]` of a typical point of class i, over the density of j: πr² for independent
    classes. It is NaN where there is no such pair of points to count. This is spatstat's `Kcross`.
    """
    points, classes, radii = (
        np.asarray(points, float),
        np.asarray(classes, np.int64),
        np.asarray(radii, float),
    )
    if radii[0] < 0 or radii[-1] <= 0 or (np.diff(radii) <= 0).any():
        raise AnalysisError("radii must ascend, from 0 or more")
    if len(classes) != len(points) or ((classes < 0) | (classes >= class_count)).any():
        raise AnalysisError(f"each point needs one class, from 0 to {class_count - 1}")
    shapely.prepare(window)
    if outside := np.count_nonzero(~shapely.intersects_xy(window, points)):
        raise AnalysisError(f"{outside} points lie outside the window; remove them first")

    sums = np.zeros((class_count, class_count, len(radii)))
    if len(points):
        edges = _edges(window)
        stride = int(np.ptp(points[:, 0]) / radii[-1]) + 3
        squares = ((points - points.min(axis=0)) / radii[-1]).astype(np.int64) @ [1, stride]
        order = np.argsort(squares, kind="stable")
        points = points[order]
        starts, near = _edges_near(points, edges, radii[-1])
        _add_pairs(sums, points, classes[order], squares[order], stride, edges, starts, near, radii)
    counts = np.bincount(classes, minlength=class_count).astype(float)
    pairs = np.outer(counts, counts) - np.diag(counts)
    return np.asarray(sums.cumsum(axis=2) * window.area / np.where(pairs > 0, pairs, np.nan)[:, :, None])


def excess_area(k: Floats, radii: Floats) -> Floats:
    """The signed area between K and πr² along the last axis. Positive means attraction."""
    return np.asarray(np.trapezoid(k - np.pi * radii**2, radii))


def _edges(window: shapely.Geometry) -> Floats:
    """Edges × ends × (x, y), directed with the inside on their left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(window)))
    vertices, ring = shapely.get_coordinates(rings, return_index=True)
    real = (ring[:-1] == ring[1:]) & (vertices[:-1] != vertices[1:]).any(axis=1)
    return np.asarray(np.stack([vertices[:-1], vertices[1:]], axis=1)[real])


def _edges_near(points: Floats, edges: Floats, reach: float) -> tuple[Integers, Integers]:
    """`near[starts[i]:starts[i + 1]]` includes every edge within reach of point i."""
    surroundings = shapely.box(*(edges.min(axis=1) - reach).T, *(edges.max(axis=1) + reach).T)
    point, near = shapely.STRtree(surroundings).query(shapely.points(points))
    return np.searchsorted(point, np.arange(len(points) + 1)), np.ascontiguousarray(near)


@compiled
def _add_pairs(
    sums: Floats,
    points: Floats,
    classes: Integers,
    squares: Integers,
    stride: int,
    edges: Floats,
    starts: Integers,
    near: Integers,
    radii: Floats,
) -> None:
    reach = radii[-1]
    views, every_view = np.empty((len(edges), 4)), np.empty((len(edges), 4))
    for i in range(len(points)):
        x, y = points[i]
        seen, on_edge = _view_edges(
            views, x, y, edges, near[starts[i] : starts[i + 1]], reach, _TOUCHING * reach
        )
        whole = 2 * np.pi
        if on_edge:
            count, _ = _view_edges(every_view, x, y, edges, np.arange(len(edges)), np.inf, _TOUCHING * reach)
            whole = _angle_within(every_view, count, np.inf)
        for row in (-stride, 0, stride):
            first = np.searchsorted(squares, squares[i] + row - 1)
            for j in range(first, np.searchsorted(squares, squares[i] + row + 2)):
                distance = np.sqrt((points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2)
                if i != j and distance <= reach:
                    inside = whole - _angle_within(views, seen, distance)
                    weight = 2 * np.pi / max(inside, 2 * np.pi / _LARGEST_WEIGHT)
                    sums[classes[i], classes[j], np.searchsorted(radii, distance)] += weight


@compiled
def _view_edges(
    views: Floats, x: float, y: float, edges: Floats, chosen: Integers, reach: float, touching: float
) -> tuple[int, bool]:
    """Describe the edges within reach as seen from a point; return their count, and whether one touches it.

    A view is the edge's distance, its line's signed distance, and its two ends' positions along the line.
    """
    count, on_edge = 0, False
    for edge in chosen:
        ax, ay = edges[edge, 0, 0] - x, edges[edge, 0, 1] - y
        dx, dy = edges[edge, 1, 0] - edges[edge, 0, 0], edges[edge, 1, 1] - edges[edge, 0, 1]
        length = np.sqrt(dx * dx + dy * dy)
        offset, start = (ax * dy - ay * dx) / length, (ax * dx + ay * dy) / length
        distance = np.sqrt(offset**2 + max(start, -start - length, 0.0) ** 2)
        on_edge |= distance <= touching
        if distance < reach and abs(offset) > touching:
            views[count, 0], views[count, 1] = distance, offset
            views[count, 2], views[count, 3] = start, start + length
            count += 1
    return count, on_edge


@compiled
def _angle_within(views: Floats, count: int, radius: float) -> float:
    """The signed angle that the edges subtend inside a circle: as much of the circle lies outside."""
    angle = 0.0
    for view in range(count):
        if views[view, 0] < radius:
            offset = views[view, 1]
            half_chord = np.sqrt(radius**2 - offset**2)
            start, end = max(views[view, 2], -half_chord), min(views[view, 3], half_chord)
            angle += np.arctan2(offset * (end - start), offset**2 + start * end)
    return angle
