"""Clusters of points joined by short Delaunay edges."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay

from qpanalysis.arrays import Floats, Integers, Shapes, compiled
from qpanalysis.spatial.pattern import checked_points, checked_radii

Complexes = NDArray[np.complex128]  # positions as x + iy


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: Integers  # each point's cluster, from 0 for the largest; -1 for none
    edges: Integers  # pairs of rows, within clusters
    triangles: Integers  # triples of rows, within clusters, with all three edges short
    outlines: Shapes  # one polygon a cluster


def find_clusters(points: Floats, *, max_edge: float = 20.0, min_size: int = 30) -> Clusters:
    """Groups of at least `min_size` points, connected by Delaunay edges shorter than `max_edge`.

    An outline is a concave hull: all that the cluster's edges enclose, and a margin of `max_edge` / 4.
    Points at one position share a cluster, and only the first has edges.
    """
    points, max_edge = checked_points(points), checked_radii(max_edge)[0]
    places, rows, place_of = np.unique(points.view(complex).ravel(), return_index=True, return_inverse=True)
    edges, triangles = _short_edges_and_triangles(places, max_edge)
    graph = sparse.coo_array((np.ones(len(edges), bool), edges.T), shape=(len(places), len(places))).tocsr()
    graph = graph + graph.T
    group = connected_components(graph, directed=False)[1]
    sizes = np.bincount(group[place_of])
    large = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= min_size)]
    label_of = np.full(len(sizes), -1)
    label_of[large] = np.arange(len(large))
    labels = label_of[group]

    outlines, walk = [], np.empty(graph.nnz + 1, np.int64)
    for leftmost in np.unique(group, return_index=True)[1][large]:
        length = _walk_around(walk, places, graph.indptr, graph.indices, leftmost)
        outlines.append(_enclosed(places[walk[:length]].view(float).reshape(-1, 2), max_edge / 4))
    edges, triangles = (rows[links[labels[links[:, 0]] >= 0]] for links in (edges, triangles))
    return Clusters(labels[place_of], edges, triangles, np.array(outlines, object))


def _short_edges_and_triangles(places: Complexes, max_edge: float) -> tuple[Integers, Integers]:
    centred = (places - places[:1]).view(float).reshape(-1, 2)
    extents = np.linalg.svd(centred, compute_uv=False) if len(places) > 2 else [0, 0]
    if extents[1] <= 1e-9 * extents[0]:  # on one line, each point's neighbours are the next along it
        along = np.argsort(centred[:, np.ptp(centred, axis=0).argmax()]) if len(places) else np.arange(0)
        edges, triangles = np.column_stack([along[:-1], along[1:]]), np.empty((0, 3), np.int64)
    else:
        mesh = Delaunay(centred)
        triangles = mesh.simplices
        first_of_two = mesh.neighbors < np.arange(len(triangles))[:, None]
        edges = np.column_stack([np.roll(triangles, turn, axis=1)[first_of_two] for turn in (1, 2)])
        edges = np.concatenate([edges, mesh.coplanar[:, [0, 2]]])  # points too close for Qhull to tell apart
    sides = [np.abs(places[triangles[:, corner]] - places[triangles[:, corner - 1]]) for corner in range(3)]
    lengths = np.abs(places[edges[:, 0]] - places[edges[:, 1]])
    return edges[lengths < max_edge], triangles[np.max(sides, axis=0) < max_edge]


def _enclosed(walk: Floats, margin: float) -> shapely.Polygon:
    # Shapely is slow to widen a long line that doubles back, so it gets pieces. Now and then it drops a thin
    # loop from one; single edges are safe from that, but take three times as long.
    for edges in (64, 1):
        pieces = [walk[start : start + edges + 1] for start in range(0, len(walk) - 1, edges)]
        lines = [shapely.LineString(piece) for piece in pieces] or [shapely.Point(walk[0])]
        parts = shapely.get_parts(shapely.union_all(shapely.buffer(lines, margin, quad_segs=4)))
        rim = parts[shapely.area(parts).argmax()].exterior
        outline = shapely.Polygon(rim)
        shapely.prepare([rim, outline])
        too_near = shapely.dwithin(rim, shapely.points(walk), 0.9 * margin)
        if shapely.contains_xy(outline, walk).all() and not too_near.any():
            break
    return outline


@compiled
def _walk_around(
    walk: Integers, places: Complexes, starts: Integers, neighbours: Integers, leftmost: int
) -> int:
    """Fill in the closed walk around a connected plane graph, by sharpest right turns; return its length."""
    walk[0], length, back = leftmost, 1, -1 + 0j
    while length < len(walk) and starts[leftmost + 1] > starts[leftmost]:
        here, best, least_turn = walk[length - 1], -1, np.inf
        for link in range(starts[here], starts[here + 1]):
            heading = (places[neighbours[link]] - places[here]) * back.conjugate()
            turn = np.arctan2(heading.imag, heading.real) % (2 * np.pi)
            if length > 1 and neighbours[link] == walk[length - 2]:
                turn = 7.0  # more than any angle: turn back only at a dead end
            if turn < least_turn:
                best, least_turn = neighbours[link], turn
        if length > 1 and here == walk[0] and best == walk[1]:
            break
        walk[length], length, back = best, length + 1, places[here] - places[best]
    return length
