"""Point statistics, corrected for the edge of a window of any shape."""

from qpanalysis.spatial.clusters import Clusters, find_clusters
from qpanalysis.spatial.degree_of_colocalisation import colocalisation, colocalisation_threshold
from qpanalysis.spatial.envelopes import Envelope, envelope, random_points
from qpanalysis.spatial.intensity import kernel_intensity
from qpanalysis.spatial.mixing import mean_neighbour_counts, spatial_entropy
from qpanalysis.spatial.nearest import g_function
from qpanalysis.spatial.pattern import PointPattern
from qpanalysis.spatial.ripley import cross_k, excess_area, k_function, l_function, pair_correlation
from qpanalysis.spatial.windows import make_window

__all__ = [
    "Clusters",
    "Envelope",
    "PointPattern",
    "colocalisation",
    "colocalisation_threshold",
    "cross_k",
    "envelope",
    "excess_area",
    "find_clusters",
    "g_function",
    "k_function",
    "kernel_intensity",
    "l_function",
    "make_window",
    "mean_neighbour_counts",
    "pair_correlation",
    "random_points",
    "spatial_entropy",
]
