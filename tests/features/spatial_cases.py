"""Windows and patterns, and the same in R."""

import numpy as np
import shapely

WINDOWS = {
    "rectangle": shapely.box(0, 0, 150, 100),
    "concave": shapely.Polygon(
        [(0, 0), (150, 5), (140, 100), (90, 95), (75, 40), (60, 100), (5, 90)],
        [[(20, 20), (45, 25), (30, 50)], [(100, 30), (120, 30), (120, 55), (100, 55)]],
    ),
    "parts": shapely.MultiPolygon(
        [
            shapely.Point(40, 50).buffer(40).difference(shapely.Point(45, 50).buffer(12)),
            shapely.Polygon([(84, 0), (150, 20), (110, 50), (150, 100), (84, 90)]),
        ]
    ),
}


def scatter(window, count, seed=0):
    left, top, right, bottom = window.bounds
    points = np.random.default_rng(seed).uniform((left, top), (right, bottom), (8 * count, 2))
    return points[shapely.contains_xy(window, points)][:count]


def r_vector(values):
    return "c(" + ",\n".join(map(repr, np.ravel(values).tolist())) + ")"


def r_pattern(points, classes, window):
    """R code that makes the marked pattern `X` in the window `W`."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(window)))
    vertices = [shapely.get_coordinates(ring)[:-1] for ring in rings]
    polygons = ",".join(f"list(x={r_vector(v[:, 0])}, y={r_vector(v[:, 1])})" for v in vertices)
    return f"""
        suppressMessages(library(spatstat.explore)); options(digits=15)
        spatstat.options(fixpolygons=FALSE)
        W <- rescue.rectangle(owin(poly=list({polygons})))
        X <- ppp({r_vector(points[:, 0])}, {r_vector(points[:, 1])}, window=W)
        marks(X) <- factor({r_vector(classes)})
    """
