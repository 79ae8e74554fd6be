"""Probability maps and their 716 spatial features (Harmon et al. 2020). NaN marks what was not scored."""

from qpanalysis.maps.clusters import find_clusters
from qpanalysis.maps.features import MapSettings, map_features
from qpanalysis.maps.painting import combine, lymphocyte_map, lymphocyte_shares, paint

__all__ = [
    "MapSettings",
    "combine",
    "find_clusters",
    "lymphocyte_map",
    "lymphocyte_shares",
    "map_features",
    "paint",
]
