"""Rotation-invariant uniform local binary patterns (Ojala et al. 2002)."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.errors import AnalysisError


def lbp_histograms(
    channel: NDArray[np.uint8], neighbours: int = 8, radii: Sequence[int] = (2, 4, 6, 8)
) -> Integers:
    """For each radius, `neighbours + 2` counts, leaving out a border of that radius.

    The patterns are scikit-image's `uniform`, to the last pixel.
    """
    if channel.ndim != 2 or min(channel.shape) <= 2 * max(radii) or not 1 <= neighbours <= 16:
        raise AnalysisError(
            f"patterns need one channel over {2 * max(radii)} px wide, and up to 16 neighbours"
        )
    angles, image = 2 * np.pi * np.arange(neighbours) / neighbours, channel.astype(float)
    offsets = [np.round(radius * np.column_stack([-np.sin(angles), np.cos(angles)]), 5) for radius in radii]
    circles = zip(offsets, radii, strict=True)
    return np.concatenate([_count(image, own, radius, _patterns(neighbours)) for own, radius in circles])


@functools.cache
def _patterns(neighbours: int) -> Integers:
    """For each code: its count of ones if they lie together, else one class for all the rest."""
    bits = np.arange(2**neighbours)[:, None] >> np.arange(neighbours) & 1
    return np.where(np.abs(np.diff(bits)).sum(axis=1) <= 2, bits.sum(axis=1), neighbours + 1).astype(np.uint8)


@compiled
def _count(image: Floats, offsets: Floats, border: int, patterns: Integers) -> Integers:
    width = image.shape[1] - 2 * border
    counts, codes = np.zeros((4, len(offsets) + 2), np.int64), np.empty(width, np.int64)
    # Each weight is rounded as it would be at its own position, since ties in flat areas hang on that.
    columns = np.arange(border, border + width) + offsets[:, 1:].copy()
    weights = columns - np.floor(columns)
    for row in range(border, len(image) - border):
        codes[:] = 0
        centre = image[row, border:]
        for bit in range(len(offsets)):
            y, x = row + offsets[bit, 0], border + offsets[bit, 1]
            down, across, value = y - np.floor(y), weights[bit], 1 << bit
            upper, lower, left, right = int(np.floor(y)), int(np.ceil(y)), int(np.floor(x)), int(np.ceil(x))
            a, b, c, d = image[upper, left:], image[upper, right:], image[lower, left:], image[lower, right:]
            if upper == lower and left == right:
                for n in range(width):
                    codes[n] |= value if a[n] >= centre[n] else 0
                continue
            for n in range(width):
                above, below = (
                    (1 - across[n]) * a[n] + across[n] * b[n],
                    (1 - across[n]) * c[n] + across[n] * d[n],
                )
                codes[n] |= value if (1 - down) * above + down * below >= centre[n] else 0
        for n in range(width):  # four tallies, so that equal neighbours do not wait for each other
            counts[n & 3, patterns[np.uint64(codes[n])]] += 1
    return np.asarray(counts[0] + counts[1] + counts[2] + counts[3])
