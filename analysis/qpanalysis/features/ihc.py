"""Marker-positive cells on serial sections, once these share a frame."""

import itertools

import numpy as np
import shapely
from pydantic import Field

from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.names import ascii_names
from qpanalysis.features.populations import FEWEST_FOR_PAIRS, cross_k_areas
from qpanalysis.features.sample import MarkerSection, Sample, density_per_mm2
from qpanalysis.shapes import area_of


class IhcSettings(Settings):
    radius_um: float = Field(20.0, gt=0, le=1000)
    """The cross-K area runs from 0 to this radius."""


def _within(section: MarkerSection, window_um: shapely.Geometry) -> MarkerSection:
    shared = area_of(area_of(section.window_um).intersection(window_um))
    shapely.prepare(shared)
    inside = shapely.intersects_xy(shared, section.points_um)
    return MarkerSection(section.points_um[inside], np.asarray(section.positive, bool)[inside], shared)


def _ihc(sample: Sample, settings: IhcSettings) -> Result:
    sections = [_within(section, sample.window_um) for section in sample.sections.values()]
    named = dict(zip(ascii_names(sample.sections), sections, strict=True))
    features = {}
    for name, section in named.items():
        count = section.positive.sum() if len(section.positive) else np.nan
        features[f"density_per_mm2.{name}"] = density_per_mm2(count, section.window_um)
        features[f"positive_fraction.{name}"] = count / max(len(section.positive), 1)
    for first, second in itertools.combinations(named, 2):
        pair = named[first], named[second]
        shared = area_of(pair[0].window_um.intersection(pair[1].window_um))
        points = [s.points_um[s.positive & shapely.intersects_xy(shared, s.points_um)] for s in pair]
        codes = np.repeat([0, 1], [len(p) for p in points])
        areas = cross_k_areas(np.concatenate(points), codes, 2, shared, settings.radius_um)
        features[f"cross_k_area.{first}.{second}"] = areas[0, 1]
        features[f"cross_k_area.{second}.{first}"] = areas[1, 0]
    return Result(features)


IHC = FeatureSet(
    name="ihc",
    summary="Marker-positive cells on registered serial sections. "
    "A section counts only where its own tissue overlaps the region's window.",
    needs=("sections",),
    features=(
        Feature("density_per_mm2.<marker>", "1/mm²", 1, "Positive cells over the section's tissue area."),
        Feature("positive_fraction.<marker>", "", 1, "Positive cells over all cells of the section."),
        Feature(
            "cross_k_area.<A>.<B>",
            "µm³",
            FEWEST_FOR_PAIRS,
            "As in `populations`, from A-positive to B-positive cells, on the tissue the sections share.",
        ),
    ),
    function=_ihc,
    settings=IhcSettings,
)
