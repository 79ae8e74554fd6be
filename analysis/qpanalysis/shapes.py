"""Operations on Shapely shapes that several steps share."""

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Shapes

ELLIPSE_VERTICES = 100  # as in QuPath's own polygons


def ellipses(bounds: Floats) -> Shapes:
    """Polygons for the ellipses that fill boxes given as rows of left, top, right, bottom."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    unit = (np.column_stack([np.cos(angles), np.sin(angles)]) + 1) / 2
    low, high = bounds[:, None, :2], bounds[:, None, 2:]
    return np.asarray(shapely.polygons(low + unit * (high - low)))


def centres(shapes: Shapes) -> Floats:
    """Centroids as rows of x, y; NaN for an empty shape."""
    return np.asarray(shapely.bounds(shapely.centroid(shapes))[:, :2])


def area_of(shape: shapely.Geometry) -> shapely.Geometry:
    """The valid, polygonal part of any shape."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    return shapely.union_all([*parts[shapely.area(parts) > 0], shapely.Polygon()])
