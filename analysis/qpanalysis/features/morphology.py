"""Size and shape of nuclei."""

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Floats, Integers, Shapes, compiled


def describe_shapes(shapes_um: Shapes) -> pd.DataFrame:
    """One row a shape. A shape that is missing or has no area gets NaN throughout."""
    shapes = np.array(shapes_um, object)
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid])
    shapes[~(shapely.area(shapes) > 0)] = None
    area, perimeter = shapely.area(shapes), shapely.length(shapes)
    hulls = shapely.convex_hull(shapes)
    hull_area, hull_perimeter = shapely.area(hulls), shapely.length(hulls)
    longest, shortest, elongation = _calipers(
        shapely.get_coordinates(hulls), shapely.get_num_coordinates(hulls)
    )
    return pd.DataFrame(
        {
            "area_um2": area,
            "perimeter_um": perimeter,
            "circularity": 4 * np.pi * area / perimeter**2,
            "solidity": area / hull_area,
            "convexity": hull_perimeter / perimeter,
            "hull_area_um2": hull_area,
            "hull_perimeter_um": hull_perimeter,
            "max_diameter_um": longest,
            "min_diameter_um": shortest,
            "elongation": elongation,
        }
    )


def morphology_features(nuclei_um: Shapes) -> dict[str, float]:
    """Mean, minimum, maximum and coefficient of variation (sample SD over mean) of each descriptor."""
    shapes = describe_shapes(nuclei_um)
    means = shapes.mean()
    summaries = {"mean": means, "min": shapes.min(), "max": shapes.max(), "cov": shapes.std() / means}
    return {
        f"morphology.{descriptor}.{summary}": float(values[descriptor])
        for descriptor in shapes
        for summary, values in summaries.items()
    }


@compiled
def _calipers(vertices: Floats, counts: Integers) -> Floats:
    """For closed convex rings: the widest and narrowest width, and the smallest rectangle's side ratio."""
    result = np.full((3, len(counts)), np.nan)
    end = 0
    for ring, count in enumerate(counts):
        start, end = end, end + count
        longest, shortest, least_area, elongation = 0.0, np.inf, np.inf, np.nan
        for edge in range(start, end - 1):
            x, y = vertices[edge]
            dx, dy = vertices[edge + 1, 0] - x, vertices[edge + 1, 1] - y
            length = np.sqrt(dx * dx + dy * dy)
            behind = ahead = height = 0.0
            for vertex in range(start, end - 1):
                vx, vy = vertices[vertex, 0] - x, vertices[vertex, 1] - y
                along = (vx * dx + vy * dy) / length
                behind, ahead = min(behind, along), max(ahead, along)
                height = max(height, abs(vx * dy - vy * dx) / length)
                longest = max(longest, vx * vx + vy * vy)
            width = ahead - behind
            shortest = min(shortest, height)
            if width * height < least_area:
                least_area, elongation = width * height, max(width, height) / min(width, height)
        if count:
            result[0, ring], result[1, ring], result[2, ring] = np.sqrt(longest), shortest, elongation
    return result
