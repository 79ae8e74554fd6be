"""Features of one region, from its cells and its window in µm. What is undefined is NaN, never 0."""

from qpanalysis.features.ihc import MarkerSection, ihc_features
from qpanalysis.features.morphology import describe_shapes, morphology_features
from qpanalysis.features.names import ascii_names
from qpanalysis.features.populations import population_features

__all__ = [
    "MarkerSection",
    "ascii_names",
    "describe_shapes",
    "ihc_features",
    "morphology_features",
    "population_features",
]
