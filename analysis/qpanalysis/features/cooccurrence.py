"""Co-occurrence matrices and Haralick's statistics of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.errors import AnalysisError

LEVELS = 32
MASKED = LEVELS  # the level of a pixel that takes no part
OFFSETS = {  # rows down and columns right, with scikit-image's angles
    f"d{distance}_a{angle}": (distance * down, distance * right)
    for distance in (1, 3, 5)
    for angle, (down, right) in {0: (0, 1), 45: (1, 1), 90: (1, 0), 135: (1, -1)}.items()
}


def cooccurrence_matrices(tiles: NDArray[np.uint8]) -> Floats:
    """Tiles × offsets × levels × levels, for a stack of grey tiles: symmetric, and each summing to 1."""
    if tiles.ndim != 3 or tiles.dtype != np.uint8 or tiles.max(initial=0) > MASKED:
        raise AnalysisError(f"give a stack of uint8 tiles, with grey levels from 0 to {LEVELS - 1}")
    return _matrices(np.ascontiguousarray(tiles), np.array(list(OFFSETS.values())))


@dataclass(frozen=True)
class Distributions:
    """What the statistics need of symmetric matrices. The last axis is the level, counted from 0."""

    level: Floats  # of i
    total: Floats  # of i + j
    difference: Floats  # of |i − j|
    entropy: Floats  # of the whole matrix, in nats
    energy: Floats  # Σp²

    @classmethod
    def of(cls, matrices: Floats) -> "Distributions":
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        level, total, difference, entropy, energy = _distributions(stack)
        lead = matrices.shape[:-2]
        rows = (row.reshape(*lead, row.shape[1]) for row in (level, total, difference))
        return cls(next(rows), next(rows), next(rows), entropy.reshape(lead), energy.reshape(lead))

    def correlation(self) -> Floats:
        """Of i with j; NaN where there is one level only."""
        variance = np.where(np.count_nonzero(self.level, axis=-1) > 1, central_moment(self.level, 2), np.nan)
        return np.asarray(central_moment(self.total, 2) / (2 * variance) - 1)


def mean_level(shares: Floats) -> Floats:
    return np.asarray(shares @ np.arange(shares.shape[-1], dtype=float))


def central_moment(shares: Floats, power: int) -> Floats:
    deviations = np.arange(shares.shape[-1]) - mean_level(shares)[..., None]
    for _ in range(power):  # several times quicker than **
        shares = shares * deviations
    return np.asarray(shares.sum(axis=-1))


def entropy_nats(shares: Floats) -> Floats:
    return np.asarray(0.0 - (shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1))


def cooccurrence_statistics(matrices: Floats) -> dict[str, Floats]:
    """The 21 statistics of texture, for symmetric matrices along the last two axes."""
    parts, levels = Distributions.of(matrices), matrices.shape[-1]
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
        "max_probability": matrices.max(axis=(-2, -1)),
        "sum_average": 2 * mean,
        "sum_entropy": entropy_nats(parts.total) / np.log(2),
        "sum_variance": tendency,
    }


@compiled
def _matrices(tiles: NDArray[np.uint8], offsets: Integers) -> Floats:
    count, height, width = tiles.shape
    matrices = np.empty((count, len(offsets), LEVELS, LEVELS))
    # With masked pixels around each row, an offset is one shift along the whole tile laid end to end.
    margin, side = np.abs(offsets).max(), LEVELS + 1
    stride = width + margin
    padded = np.full((height + margin + 1) * stride, MASKED, np.uint16)
    cells = np.empty((height * stride + 3) // 4 * 4, np.uint16)
    tallies = np.empty((4, side * side), np.uint32)
    for tile in range(count):
        for row in range(height):
            source, target = tiles[tile, row], padded[row * stride :]
            for column in range(width):
                target[column] = source[column]
        for offset in range(len(offsets)):
            shifted = padded[offsets[offset, 0] * stride + offsets[offset, 1] :]
            for i in range(len(cells)):
                cells[i] = padded[i] * side + shifted[i]
            # Neighbours often fall in one cell; four tallies spare each from waiting for the last.
            tallies[:] = 0
            for four in cells.view(np.uint64):
                for tally in range(4):
                    tallies[tally, (four >> np.uint64(16 * tally)) & np.uint64(0xFFFF)] += 1
            counts, pairs = tallies[0] + tallies[1] + tallies[2] + tallies[3], 0.0
            for i in range(LEVELS):
                pairs += counts[i * side : i * side + LEVELS].sum()
            for i in range(LEVELS):
                for j in range(LEVELS):
                    matrices[tile, offset, i, j] = (counts[i * side + j] + counts[j * side + i]) * (
                        0.5 / pairs
                    )
    return matrices


@compiled
def _distributions(matrices: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    count, levels = len(matrices), matrices.shape[1]
    level, total = np.zeros((count, levels)), np.zeros((count, 2 * levels - 1))
    difference, entropy, energy = np.zeros((count, levels)), np.zeros(count), np.zeros(count)
    for m in range(count):
        for i in range(levels):
            for j in range(i + 1):
                p = matrices[m, i, j]
                if p != 0:
                    both = p if i == j else 2 * p
                    level[m, i] += both / 2
                    level[m, j] += both / 2
                    total[m, i + j] += both
                    difference[m, i - j] += both
                    entropy[m] -= both * np.log(p)
                    energy[m] += both * p
    return level, total, difference, entropy, energy
