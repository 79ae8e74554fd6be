"""Marker-positive cells on serial sections, once these share a frame."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from qpanalysis.arrays import Flags, Floats
from qpanalysis.features.names import ascii_names
from qpanalysis.features.populations import cross_k_areas, density_per_mm2
from qpanalysis.shapes import area_of


@dataclass(frozen=True)
class MarkerSection:
    points_um: Floats  # of the cells known to be positive or negative
    positive: Flags
    window_um: shapely.Geometry


def ihc_features(sections: Mapping[str, MarkerSection], *, radius_um: float = 20.0) -> dict[str, float]:
    """Each marker's positive density and fraction, and each pair's cross-K area on the tissue they share."""
    named = dict(zip(ascii_names(sections), sections.values(), strict=True))
    features = {}
    for name, section in named.items():
        positive = section.positive[shapely.intersects_xy(section.window_um, section.points_um)]
        count = positive.sum() if len(positive) else np.nan
        features[f"ihc.density_per_mm2.{name}"] = density_per_mm2(count, section.window_um)
        features[f"ihc.positive_fraction.{name}"] = float(count / max(len(positive), 1))
    for first, second in itertools.combinations(named, 2):
        pair = named[first], named[second]
        shared = area_of(pair[0].window_um.intersection(pair[1].window_um))
        points = [s.points_um[s.positive & shapely.intersects_xy(shared, s.points_um)] for s in pair]
        codes = np.repeat([0, 1], [len(p) for p in points])
        areas = cross_k_areas(np.concatenate(points), codes, 2, shared, radius_um)
        features[f"ihc.cross_k_area.{first}.{second}"] = float(areas[0, 1])
        features[f"ihc.cross_k_area.{second}.{first}"] = float(areas[1, 0])
    return features
