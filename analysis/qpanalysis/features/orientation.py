"""Cell orientation entropy (COrE), after Lee et al. 2013: how the long axes in a cluster go together."""

import numpy as np

from qpanalysis.arrays import Floats, Integers
from qpanalysis.features.cooccurrence import Distributions, central_moment, entropy_nats, mean_level

BINS = 20


def orientation_matrices(
    angles_deg: Floats, labels: Integers, cluster_count: int, edges: Integers | None = None
) -> Floats:
    """Clusters × bins × bins: the shares of ordered pairs of cells, or of the cells that `edges` join.

    Angles are taken from the cluster's mean axis, which lies mid-bin, so rotation changes nothing.
    """
    known = (labels >= 0) & np.isfinite(angles_deg)
    cluster, axes = labels[known], np.exp(2j * np.radians(angles_deg[known]))
    mean_axes = np.zeros(cluster_count, complex)
    np.add.at(mean_axes, cluster, axes)
    bins = np.full(len(labels), -1)
    turns = (np.angle(axes) - np.angle(mean_axes)[cluster]) / (2 * np.pi)
    bins[known] = np.round((turns + 0.5) * BINS).astype(int) % BINS
    pairs = np.zeros((cluster_count, BINS, BINS))
    if edges is None:
        counts = np.bincount(cluster * BINS + bins[known], minlength=cluster_count * BINS).reshape(
            -1, BINS, 1
        )
        pairs += counts * (counts.transpose(0, 2, 1) - np.eye(BINS))
    else:
        first, second = edges[known[edges].all(axis=1)].T
        np.add.at(pairs, (labels[first], bins[first], bins[second]), 1)
        pairs = pairs + pairs.transpose(0, 2, 1)
    totals = pairs.sum(axis=(1, 2), keepdims=True)
    return np.asarray(pairs / np.where(totals > 0, totals, np.nan))


def orientation_statistics(matrices: Floats) -> dict[str, Floats]:
    """The 13 statistics of each matrix, with differences between bins taken around the circle."""
    parts, gap = Distributions.of(matrices), np.arange(BINS // 2 + 1)
    around = np.minimum(np.arange(BINS), BINS - np.arange(BINS))
    difference = parts.difference @ (around[:, None] == gap)
    level_entropy = entropy_nats(parts.level)
    information = np.maximum(2 * level_entropy - parts.entropy, 0)
    return {
        "correlation": parts.correlation(),
        "idm": difference @ (1 / (1 + gap**2)),
        "dissimilarity": difference @ gap,
        "contrast": difference @ gap**2,
        "entropy": parts.entropy,
        "energy": np.sqrt(parts.energy),
        "difference_entropy": entropy_nats(difference),
        "difference_variance": difference.var(axis=1, ddof=1),
        "information1": -information / np.where(level_entropy > 0, level_entropy, np.nan),
        "information2": np.sqrt(1 - np.exp(-2 * information)),
        "sum_average": mean_level(parts.total) + 2,
        "sum_entropy": entropy_nats(parts.total),
        "sum_variance": central_moment(parts.total, 2),
    }
