"""How many cells of each class there are, and how the classes mix."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Floats, Integers
from qpanalysis.features.names import ascii_names
from qpanalysis.spatial import cross_k, excess_area

_RADIUS_STEPS = 200


def population_features(
    points_um: Floats,
    classes: Sequence[str | None],
    class_names: Sequence[str],
    window_um: shapely.Geometry,
    *,
    radius_um: float = 20.0,
) -> dict[str, float]:
    """Density of all cells; each class's density and fraction; and the cross-K area of each ordered pair.

    Fractions are of the cells in `class_names`. Where no cell has one of those classes, nothing is known
    about them, so their features are NaN.
    """
    codes = pd.Index(class_names, dtype=object).get_indexer(classes)
    known = codes >= 0
    names = ascii_names(class_names)
    counts = np.bincount(codes[known], minlength=len(names)) if known.any() else np.full(len(names), np.nan)
    features = {"populations.density_per_mm2": density_per_mm2(len(points_um), window_um)}
    for name, count in zip(names, counts, strict=True):
        features[f"populations.density_per_mm2.{name}"] = density_per_mm2(count, window_um)
        features[f"populations.fraction.{name}"] = float(count / counts.sum())
    areas = cross_k_areas(points_um[known], codes[known], len(names), window_um, radius_um)
    for (i, centre), (j, other) in itertools.permutations(enumerate(names), 2):
        features[f"populations.cross_k_area.{centre}.{other}"] = float(areas[i, j])
    return features


def density_per_mm2(count: float, window_um: shapely.Geometry) -> float:
    return float(count / window_um.area * 1e6) if window_um.area > 0 else np.nan


def cross_k_areas(
    points_um: Floats, codes: Integers, class_count: int, window_um: shapely.Geometry, radius_um: float
) -> Floats:
    """Classes × classes: the area between cross-K and πr² from 0 to the radius, in µm³."""
    radii = np.linspace(0, radius_um, _RADIUS_STEPS + 1)
    return excess_area(cross_k(points_um, codes, class_count, window_um, radii), radii)
