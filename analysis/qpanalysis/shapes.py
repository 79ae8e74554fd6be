"""Operations on Shapely shapes that several steps share."""

import contourpy
import numpy as np
import shapely

from qpanalysis.arrays import Flags, Floats, Shapes

ELLIPSE_VERTICES = 100  # as in QuPath's own polygons
_CONTOURED_AT_ONCE = 2**22  # pixels, each of which takes some 40 bytes


def ellipses(bounds: Floats) -> Shapes:
    """Polygons for the ellipses that fill boxes given as rows of left, top, right, bottom."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    unit = (np.column_stack([np.cos(angles), np.sin(angles)]) + 1) / 2
    low, high = bounds[:, None, :2], bounds[:, None, 2:]
    return np.asarray(shapely.polygons(low + unit * (high - low)))


def centres(shapes: Shapes) -> Floats:
    """Centroids as rows of x, y; NaN for an empty shape."""
    return np.asarray(shapely.bounds(shapely.centroid(shapes))[:, :2])


def contoured(field: Floats, level: float, corner: tuple[float, float], step: float) -> Shapes:
    """Polygons of where the field is above the level. Its pixels are `step` wide, and start at `corner`.

    They reach past the field's edge wherever it is above the level there.
    """
    padded = np.pad(field, 2, mode="edge")
    y, x = ((np.arange(n) - 1.5) * step for n in padded.shape)
    contours = contourpy.contour_generator(x + corner[0], y + corner[1], padded, fill_type="OuterOffset")
    rings = (
        np.split(np.asarray(points), np.asarray(offsets)[1:-1])
        for points, offsets in zip(*contours.filled(level, np.inf), strict=True)
    )
    return np.array([shapely.Polygon(shell, holes) for shell, *holes in rings], object)


def mask_outline(mask: Flags, corner: tuple[float, float], step: float) -> shapely.Geometry:
    """A mask as one lightly simplified shape."""
    if not mask.any():
        return shapely.Polygon()
    rows, columns = mask.shape
    high = max(1, _CONTOURED_AT_ONCE // columns)
    bands = []
    for top in range(0, rows, high):
        start = max(top - 1, 0)  # a row more on each side, so that the bands meet exactly
        if (band := mask[start : top + high + 1]).any():
            pieces = shapely.MultiPolygon([*contoured(band.astype(np.float32), 0.5, (0, start), 1)])
            bands.append(pieces & shapely.box(0, top, columns, min(top + high, rows)))
    simple = shapely.simplify(shapely.union_all(bands), 0.6, preserve_topology=False)
    return area_of(shapely.transform(simple, lambda points: points * step + corner))


def mask_of(
    shape: shapely.Geometry, corner: tuple[float, float], step: float, size: tuple[int, int]
) -> Flags:
    """Which pixels of a picture of `size` rows and columns have their centre in the shape."""
    near = shapely.clip_by_rect(shape, *corner, *(np.array(size[::-1]) * step + corner))
    rings = shapely.get_rings(shapely.get_parts(near))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = (points - corner) / step - 0.5
    start, end = (points[part][ring[1:] == ring[:-1]] for part in (slice(-1), slice(1, None)))
    # Each edge toggles the pixels to the right of where it crosses a row.
    first, last = np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)).clip(0, size[0]).astype(int)
    edge = np.repeat(np.arange(len(start)), last - first)
    rows = np.arange(len(edge)) - np.cumsum(last - first)[edge] + last[edge]
    run, rise = (end - start)[edge].T
    columns = np.ceil(start[edge, 0] + (rows - start[edge, 1]) * run / rise).clip(0, size[1]).astype(int)
    toggles = np.zeros((size[0], size[1] + 1), bool)
    np.logical_xor.at(toggles, (rows, columns), True)
    return np.logical_xor.accumulate(toggles, axis=1)[:, :-1]


def covered_share(bounds: Floats, shape: shapely.Geometry) -> Floats:
    """The share in the shape of each box, given as rows of left, top, right, bottom."""
    shares = np.zeros(len(bounds))
    if shape.is_empty or not len(bounds):
        return shares
    # A row at a time, so that each tile meets only a strip of an intricate shape.
    order = np.argsort(bounds[:, 1], kind="stable")
    for row in np.split(order, np.flatnonzero(np.diff(bounds[order, 1])) + 1):
        strip = shape & shapely.box(*bounds[row, :2].min(axis=0), *bounds[row, 2:].max(axis=0))
        tiles = shapely.box(*bounds[row].T)
        shapely.prepare(strip)
        whole = shapely.covers(strip, tiles)
        cut = shapely.intersects(strip, tiles) & ~whole
        shares[row[whole]] = 1
        shares[row[cut]] = shapely.area(shapely.intersection(strip, tiles[cut])) / shapely.area(tiles[cut])
    return shares


def area_of(shape: shapely.Geometry) -> shapely.Geometry:
    """The valid, polygonal part of any shape."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    return shapely.union_all([*parts[shapely.area(parts) > 0], shapely.Polygon()])
