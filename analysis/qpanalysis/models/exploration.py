"""Do the rows fall into their classes by themselves? Principal components and k-means (Yin et al. 2020)."""

import numpy as np
import pandas as pd
import scipy

from qpanalysis.arrays import Flags, Integers
from qpanalysis.models.cohort import Cohort
from qpanalysis.models.reduction import standardise

_COMPONENTS, _MOST_CLUSTERS = 10, 9


def explore(cohort: Cohort, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's first two components, class and cluster of two; and the information gain for each k."""
    from sklearn.cluster import KMeans

    left, sizes, _ = np.linalg.svd(standardise(cohort.values)[0], full_matrices=False)
    points = np.pad(left * sizes, [(0, 0), (0, 1)])[:, :_COMPONENTS]
    counts = range(2, min(_MOST_CLUSTERS, len(np.unique(points.round(9), axis=0))) + 1)
    clusters = [KMeans(k, n_init=10, random_state=seed).fit_predict(points) for k in counts]
    rows = {"component_1": points[:, 0], "component_2": points[:, 1], "positive": cohort.positive}
    gains = {"clusters": counts, "information_gain": [information_gain(cohort.positive, c) for c in clusters]}
    return pd.DataFrame(rows | {"cluster": clusters[0] + 1}), pd.DataFrame(gains)


def information_gain(positive: Flags, clusters: Integers) -> float:
    """The classes' entropy less its mean within the clusters, in bits."""
    counts = pd.crosstab(clusters, positive).to_numpy()
    within = np.average(scipy.stats.entropy(counts, base=2, axis=1), weights=counts.sum(axis=1))
    return float(scipy.stats.entropy(counts.sum(axis=0), base=2) - within)
