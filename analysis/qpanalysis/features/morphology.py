"""Size and shape of nuclei."""

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Floats, Shapes
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.outline_geometry import measure_rings
from qpanalysis.features.sample import Sample
from qpanalysis.features.summaries import WITH_COV, WITH_SD, summarise_by_class
from qpanalysis.shapes import area_of

_DESCRIPTORS = {  # unit and definition
    "area_um2": ("µm²", "The area A, as drawn."),
    "perimeter_um": ("µm", "The length P of the outline."),
    "circularity": ("", "4πA / P²: 1 for a circle."),
    "solidity": ("", "A over the area of the convex hull."),
    "convexity": ("", "The convex hull's perimeter over P."),
    "hull_area_um2": ("µm²", "The area of the convex hull."),
    "hull_perimeter_um": ("µm", "The perimeter of the convex hull."),
    "max_diameter_um": ("µm", "The greatest width between parallel calipers."),
    "min_diameter_um": ("µm", "The least width between parallel calipers."),
    "elongation": ("", "The long side over the short side of the enclosing rectangle of least area."),
    "fractal_dimension": (
        "",
        "The box-counting dimension of the smoothed outline, between boxes of 4/46 and 16/46 of its "
        "diameter about the centroid, over all grid offsets at four angles. Near 1 for a circle.",
    ),
    "curvature_mean_per_um": (
        "1/µm",
        "The mean signed curvature along the smoothed outline: 1/r for a circle.",
    ),
    "curvature_min_per_um": ("1/µm", "Its least curvature; negative where the outline is concave."),
    "curvature_max_per_um": ("1/µm", "Its greatest curvature."),
    "curvature_sd_per_um": ("1/µm", "The standard deviation of its curvature."),
    "protrusions": ("count", "Stretches whose curvature is over 2 times that of a circle as long."),
    "indentations": ("count", "Stretches whose curvature is under −0.5 times that of a circle as long."),
    "polar_moment_um4": ("µm⁴", "The polar moment of area about the centroid: πr⁴/2 for a circle."),
}
_SHAPES_AT_ONCE = 20_000


def describe_shapes(shapes_um: Shapes) -> pd.DataFrame:
    """One row a shape: 18 descriptors, and `orientation_deg`, its long axis from x towards y (0 to 180).

    A shape that is missing or has no area gets NaN throughout, and one with no long axis no orientation.
    """
    shapes = np.asarray(shapes_um, object)
    table = np.empty((len(shapes), len(_DESCRIPTORS) + 1))
    for start in range(0, len(shapes), _SHAPES_AT_ONCE):
        table[start : start + _SHAPES_AT_ONCE] = _describe(shapes[start : start + _SHAPES_AT_ONCE].copy())
    return pd.DataFrame(table, columns=[*_DESCRIPTORS, "orientation_deg"], copy=False)


def _describe(shapes: Shapes) -> Floats:
    shapes[~np.isfinite(shapely.length(shapes))] = None
    areas = shapely.area(shapes)
    plain = (shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON) & shapely.is_valid(shapes)
    plain &= shapely.get_num_interior_rings(shapes) == 0
    awkward = ~plain & (shapely.get_dimensions(shapes) == 2)
    for row in np.flatnonzero(awkward):
        parts = shapely.get_parts(area_of(shapes[row]))
        sizes = shapely.area(parts)
        areas[row] = sizes.sum()
        shapes[row] = shapely.Polygon(parts[sizes.argmax()].exterior) if areas[row] > 0 else None
    empty = ~(areas > 1e-9)
    shapes[empty], areas[empty] = None, np.nan
    vertices = shapely.get_coordinates(shapes).view(complex).ravel()
    return np.column_stack([areas, measure_rings(vertices, shapely.get_num_coordinates(shapes))])


def _summaries(descriptor: str) -> tuple[str, ...]:
    return WITH_SD if descriptor.startswith("curvature") else WITH_COV


def _morphology(sample: Sample, settings: Settings) -> Result:
    shapes = describe_shapes(np.asarray(sample.nuclei_um, object))
    columns = ((name, shapes[name].to_numpy(), _summaries(name)) for name in _DESCRIPTORS)
    return Result(summarise_by_class(sample, columns), shapes)


MORPHOLOGY = FeatureSet(
    name="morphology",
    summary="Size and shape of nuclei, over all cells and in each class, as `mean`, `min`, `max` and `cov` "
    "(`sd` for curvature, which has a sign). Each cell gets its 18 descriptors and `orientation_deg`.\n\n"
    "A traced mask's staircase would add up to 27% to its perimeter, so steps are cut off at their edges' "
    "midpoints, and the outline is scaled back to its area. A step is an edge under 1.5 µm and P/20 that "
    "turns left at one end and right at the other; convex outlines and large corners stay exact. The "
    "smoothed outline is this under a Gaussian of 1 µm, held from P/64 to P/16. Invalid outlines are mended. "
    "Where one has holes or several parts, all but the area describe the outside of the largest part.",
    needs=("nuclei_um",),
    features=tuple(
        Feature(f"{name}[.<class>].<summary>", unit, 1, definition)
        for name, (unit, definition) in _DESCRIPTORS.items()
    ),
    function=_morphology,
)
