"""The regions of interest in a `.qpdata` file."""

import functools

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Integers
from qpbridge.objects.rois import RoiKind, Rois, is_shallow, repaired
from qpbridge.qupath.java_objects import JavaObjects, require

_KINDS = {
    r"\.PolygonROI\$SerializationProxy": RoiKind.POLYGON,
    r"\.RectangleROI\$SerializationProxy": RoiKind.RECTANGLE,
    r"\.EllipseROI\$SerializationProxy": RoiKind.ELLIPSE,
    r"\.(Polyline|Line)ROI\$SerializationProxy": RoiKind.LINE,
    r"\.PointsROI\$SerializationProxy": RoiKind.POINTS,
    r"\.(GeometryROI\$(WKB)?|AreaROI\$)SerializationProxy": RoiKind.WKB,
}
_TWO_CORNERS = r"\.(Rectangle|Ellipse|Line)ROI\$SerializationProxy"


def read_rois(java: JavaObjects, nodes: Integers) -> Rois:
    kinds = np.zeros(len(nodes), np.int8)
    for pattern, kind in _KINDS.items():
        kinds[java.are(nodes, pattern)] = kind
    require((kinds != RoiKind.NONE) | (nodes == 0), "it holds a kind of shape that is not QuPath's")
    cornered = java.are(nodes, _TWO_CORNERS)
    listed = ~cornered & ~np.isin(kinds, [RoiKind.NONE, RoiKind.WKB])
    arrays = [java.field(nodes[listed], axis) for axis in "xy"]
    counts = 2 * cornered
    counts[listed] = java.lengths(arrays[0])
    vertices = np.column_stack([java.array_values(axis, counts[listed], "[F") for axis in arrays])
    if cornered.any():
        corners = np.column_stack(
            [java.number(nodes[cornered], name, ">f8") for name in ("x", "y", "x2", "y2")]
        )
        before = np.cumsum(counts * listed)[cornered].repeat(2)
        vertices = _inserted(vertices, before, corners.reshape(-1, 2))
    return Rois(kinds, counts, vertices, _wkb(java, nodes[kinds == RoiKind.WKB]))


def _inserted(vertices: Floats, before: Integers, corners: Floats) -> Floats:
    """Corners are doubles, so the other vertices widen to match. As complex numbers, rows move whole."""
    points = np.insert(vertices.view(np.complex64)[:, 0].astype(complex), before, corners.view(complex)[:, 0])
    return points.view(float).reshape(-1, 2)


def _wkb(java: JavaObjects, nodes: Integers) -> list[bytes]:
    stored = java.are(nodes, r"\$WKBSerializationProxy")
    arrays = java.field(nodes[stored], "wkb")
    content = java.array_values(arrays, java.lengths(arrays), "[B")
    wkb = np.empty(len(nodes), object)
    wkb[stored] = [part.tobytes() for part in np.split(content, np.cumsum(java.lengths(arrays)))[:-1]]
    require(
        stored | java.are(nodes, r"\.AreaROI\$SerializationProxy"),
        "it holds shapes as a test release of QuPath 0.2 stored them; open and save it in a later one",
    )
    require([is_shallow(shape) for shape in wkb[stored]], "a shape is damaged")
    wkb[~stored] = shapely.to_wkb(_early_areas(java, nodes[~stored]))
    return list(wkb)


def _early_areas(java: JavaObjects, nodes: Integers) -> list[shapely.Geometry]:
    """QuPath 0.1 stored a shape with holes or parts as rings that never cross."""
    (owners, xs), (_, ys) = (java.items(java.field(nodes, axis)) for axis in "xy")
    require(len(xs) == len(ys), "a shape is incomplete")
    counts = java.lengths(xs)
    vertices = np.column_stack([java.array_values(axis, counts, "[F") for axis in (xs, ys)])
    rings = repaired(Rois(np.full(len(xs), RoiKind.POLYGON), counts, vertices).shapes())
    parts = np.split(rings, np.searchsorted(owners, np.arange(1, len(nodes) + 1)))[:-1]
    return [functools.reduce(shapely.symmetric_difference, part, shapely.Polygon()) for part in parts]
