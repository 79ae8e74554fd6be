"""Haralick's statistics of co-occurrence matrices."""

from dataclasses import dataclass

import numpy as np

from qpanalysis.arrays import Floats, compiled


@dataclass(frozen=True)
class Distributions:
    """What the statistics need of symmetric matrices. The last axis is the level, counted from 0."""

    level: Floats  # of i
    total: Floats  # of i + j
    difference: Floats  # of |i − j|
    entropy: Floats  # of the whole matrix, in nats
    energy: Floats  # Σp²
    peak: Floats  # the largest p

    @classmethod
    def zeros(cls, shape: tuple[int, ...], levels: int) -> "Distributions":
        """Room for an array of matrices, to `fill` a stack at a time so that they need not all be kept."""
        by_level = (np.zeros((*shape, length)) for length in (levels, 2 * levels - 1, levels))
        return cls(*by_level, *np.zeros((3, *shape)))

    @classmethod
    def of(cls, matrices: Floats) -> "Distributions":
        parts = cls.zeros(matrices.shape[:1], matrices.shape[1])
        parts.fill(slice(None), matrices)
        return parts

    def fill(self, place: int | slice, matrices: Floats) -> None:
        _add_up(matrices, *(part[place] for part in vars(self).values()))

    def correlation(self) -> Floats:
        """Of i with j; NaN where there is one level only."""
        variance = np.where(np.count_nonzero(self.level, axis=-1) > 1, central_moment(self.level, 2), np.nan)
        return np.asarray(central_moment(self.total, 2) / (2 * variance) - 1)


def mean_level(shares: Floats) -> Floats:
    return np.asarray(shares @ np.arange(shares.shape[-1], dtype=float))


def central_moment(shares: Floats, power: int) -> Floats:
    deviations = np.arange(shares.shape[-1]) - mean_level(shares)[..., None]
    for _ in range(power - 1):  # several times quicker than **
        shares = shares * deviations
    return np.asarray(np.vecdot(shares, deviations))


def entropy_nats(shares: Floats) -> Floats:
    return np.asarray(0.0 - np.vecdot(shares, np.log(np.maximum(shares, 1e-300))))


def cooccurrence_statistics(parts: Distributions) -> dict[str, Floats]:
    """The 21 statistics of texture."""
    levels = parts.level.shape[-1]
    gap, difference = np.arange(levels, dtype=float), parts.difference
    mean, variance, contrast = mean_level(parts.level), central_moment(parts.level, 2), difference @ gap**2
    tendency = central_moment(parts.total, 2)
    return {
        "mean": mean,
        "variance": variance,
        "autocorrelation": variance + mean**2 - contrast / 2,
        "cluster_tendency": tendency,
        "cluster_shade": central_moment(parts.total, 3),
        "cluster_prominence": central_moment(parts.total, 4),
        "contrast": contrast,
        "correlation": parts.correlation(),
        "difference_entropy": entropy_nats(difference) / np.log(2),
        "dissimilarity": difference @ gap,
        "energy": parts.energy,
        "entropy": parts.entropy / np.log(2),
        "homogeneity1": difference @ (1 / (1 + gap)),
        "homogeneity2": difference @ (1 / (1 + gap**2)),
        "idmn": difference @ (1 / (1 + (gap / levels) ** 2)),
        "idn": difference @ (1 / (1 + gap / levels)),
        "inverse_variance": difference[..., 1:] @ (1 / gap[1:] ** 2),
        "max_probability": parts.peak,
        "sum_average": 2 * mean,
        "sum_entropy": entropy_nats(parts.total) / np.log(2),
        "sum_variance": tendency,
    }


@compiled
def _add_up(
    matrices: Floats,
    level: Floats,
    total: Floats,
    difference: Floats,
    entropy: Floats,
    energy: Floats,
    peak: Floats,
) -> None:
    for m in range(len(matrices)):
        nats = squares = most = 0.0
        for i in range(matrices.shape[1]):
            in_row = 0.0
            for j in range(i + 1):
                p = matrices[m, i, j]
                if p != 0:
                    both = p if i == j else 2 * p
                    in_row += both / 2
                    level[m, j] += both / 2
                    total[m, i + j] += both
                    difference[m, np.uint64(i - j)] += both
                    nats -= both * np.log(p)
                    squares += both * p
                    most = most if most > p else p  # unlike max, this keeps NaN
            level[m, i] += in_row
        entropy[m], energy[m], peak[m] = nats, squares, most
