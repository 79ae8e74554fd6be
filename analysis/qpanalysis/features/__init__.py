"""Features of one region, from its cells and its window in µm. What is undefined is NaN, never 0."""

from qpanalysis.features.catalogue import BUILT_IN_SETS, find_feature_set
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.morphology import describe_shapes
from qpanalysis.features.names import ascii_names
from qpanalysis.features.sample import MarkerSection, Sample
from qpanalysis.features.texture import describe_tiles

__all__ = [
    "BUILT_IN_SETS",
    "Feature",
    "FeatureSet",
    "MarkerSection",
    "Result",
    "Sample",
    "Settings",
    "ascii_names",
    "describe_shapes",
    "describe_tiles",
    "find_feature_set",
]
