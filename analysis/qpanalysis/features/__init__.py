"""Features of one region, from its cells and its window in µm. What is undefined is NaN, never 0."""

from qpanalysis.features.catalogue import BUILT_IN_SETS, find_feature_set
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.ihc import ihc_features
from qpanalysis.features.morphology import describe_shapes, morphology_features
from qpanalysis.features.names import ascii_names
from qpanalysis.features.populations import population_features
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
    "ihc_features",
    "morphology_features",
    "population_features",
]
