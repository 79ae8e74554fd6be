"""QuPath's regions of interest, from flat arrays to Shapely shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Integers, Shapes
from qpanalysis.shapes import ellipses

_FARTHEST_PX = 2**31
_MOST_COLLECTIONS = 100
_BATCH = 2000  # shapes; Shapely copies each twice on the way


class RoiKind(IntEnum):
    NONE = 0
    POLYGON = 1
    RECTANGLE = 2  # two opposite corners
    ELLIPSE = 3  # two opposite corners of its box
    LINE = 4  # straight or not
    POINTS = 5
    WKB = 6  # no vertices


@dataclass(frozen=True)
class Rois:
    """Shapes as QuPath stores them."""

    kinds: Integers  # a `RoiKind` each
    counts: Integers  # vertices in each
    vertices: Floats  # rows of x, y, shape after shape
    wkb: Sequence[bytes] = ()  # an item for each shape of the kind WKB, in order

    def shapes(self) -> Shapes:
        """None for the kind NONE, and an empty shape where there are too few vertices for the kind.

        Raises ValueError for a coordinate that no image has.
        """
        stored = shapely.from_wkb(np.array(self.wkb, object))
        for vertices in (self.vertices, shapely.get_coordinates(stored)):
            if not -_FARTHEST_PX < vertices.min(initial=0) <= vertices.max(initial=0) < _FARTHEST_PX:
                raise ValueError("a coordinate is not a number, or lies far outside any image")
        shapes = np.full(len(self.kinds), None)
        starts = np.cumsum(self.counts) - self.counts
        for kind, (fewest, empty) in _DEGENERATE.items():
            shapes[self.kinds == kind] = empty
            rows = np.flatnonzero((self.kinds == kind) & (self.counts >= fewest))
            for first in range(0, len(rows), _BATCH):
                batch = rows[first : first + _BATCH]
                owners, places = runs(starts[batch], self.counts[batch])
                shapes[batch] = _build(kind, self.vertices.take(places, axis=0).astype(float), owners)
        shapes[self.kinds == RoiKind.WKB] = stored
        return shapes


_DEGENERATE = {
    RoiKind.POLYGON: (3, shapely.Polygon()),
    RoiKind.RECTANGLE: (2, shapely.Polygon()),
    RoiKind.ELLIPSE: (2, shapely.Polygon()),
    RoiKind.LINE: (2, shapely.LineString()),
    RoiKind.POINTS: (1, shapely.MultiPoint()),
}


def runs(starts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """The ranges `start:start + count` end to end: which range each item is from, and the item."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def _build(kind: RoiKind, vertices: Floats, owners: Integers) -> Any:
    if kind == RoiKind.POLYGON:
        return shapely.polygons(shapely.linearrings(vertices, indices=owners))
    if kind == RoiKind.LINE:
        return shapely.linestrings(vertices, indices=owners)
    if kind == RoiKind.POINTS:
        points = shapely.multipoints(vertices, indices=owners)
        return np.where(np.bincount(owners) == 1, shapely.get_geometry(points, 0), points)
    corners = np.sort(vertices.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return ellipses(corners) if kind == RoiKind.ELLIPSE else shapely.box(*corners.T)


def is_shallow(wkb: bytes) -> bool:
    """Whether this is whole, plain WKB of few collections. GEOS recurses, and crashes on deep nesting."""
    at = collections = is_little_endian = 0

    def number() -> int:
        nonlocal at
        at += 4
        return int.from_bytes(wkb[at - 4 : at], "little" if is_little_endian else "big")

    while at < len(wkb):
        is_little_endian = wkb[at]
        at += 1
        kind = number()
        if is_little_endian > 1 or not 1 <= kind <= 7 or collections > _MOST_COLLECTIONS:
            return False
        if kind > 3:  # its parts follow
            collections += 1
            at += 4
            continue
        for _ in range(min(number(), len(wkb)) if kind == 3 else 1):
            vertices = 1 if kind == 1 else number()
            at += 16 * vertices
    return at == len(wkb)


def repaired(shapes: Shapes) -> Shapes:
    """Valid shapes, one for one. A polygon that crosses itself keeps all that it encloses, as in QuPath."""
    invalid = ~shapely.is_valid(shapes) & shapely.is_geometry(shapes)
    shapes = shapes.copy()
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return shapes
