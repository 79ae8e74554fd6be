"""Counting grey levels, and pairs of them, in tiles.

Counting is most of texture's cost, so pixels are counted in threes: one three holds up to three of the pairs.
"""

from collections.abc import Iterator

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

# Where a three's second and third pixels lie from its first. A pixel paired with itself gives the histogram.
_THREES = np.array([*([(0, d), (d, d)] for d in (1, 3, 5)), [(1, -1), (3, -3)], [(0, 0), (5, -5)]])
_PAIRS = [tuple(offset) for second, third in _THREES for offset in (second, third, third - second)]
_WANTED, _ITSELF = np.array([_PAIRS.index(offset) for offset in OFFSETS.values()]), _PAIRS.index((0, 0))
_MARGIN = 5
# Tallies have 16 bits, so that they stay in the processor's cache and one 64-bit sum adds four of them.
_SIDE, _WORDS_A_ROW, _MOST_TALLIED = LEVELS + 1, 9, 2**16 - 8
_SUM_OF_FOUR = 0x0001_0001_0001_0001  # a word times this has the sum of its tallies in its top 16 bits


def count_levels(tiles: NDArray[np.uint8]) -> Iterator[tuple[Floats, Floats]]:
    """For each of a stack of grey tiles: the pixels of each level, and the co-occurrence matrices.

    The matrices are offsets × levels × levels: symmetric, and each summing to 1.
    """
    if tiles.ndim != 3 or tiles.dtype != np.uint8 or tiles.max(initial=0) > MASKED:
        raise AnalysisError(f"give a stack of uint8 tiles, with grey levels from 0 to {LEVELS - 1}")
    _, height, width = tiles.shape
    # With masked pixels around each row, an offset is one shift along the whole tile laid end to end.
    stride = (width + _MARGIN + 7) // 8 * 8
    padded = np.full((height + _MARGIN + 2, stride), MASKED, np.uint8)
    shifts, pixels = _THREES @ (stride, 1), (height + 1) * stride
    tallies, cells = np.zeros(_SIDE**2 * _WORDS_A_ROW * 4, np.uint16), np.empty(_MOST_TALLIED, np.uint16)
    pairs = np.empty((len(_PAIRS), _SIDE, _SIDE), np.uint32)
    for tile in tiles:
        padded[1 : height + 1, :width], pairs[:] = tile, 0
        for start in range(0, pixels, _MOST_TALLIED):
            for three, (second, third) in enumerate(shifts.tolist()):
                _tally(tallies, padded.ravel()[start:], second, third, cells[: pixels - start])
                _move_to_pairs(tallies.view(np.uint64), pairs[3 * three : 3 * three + 3])
        matrices = np.empty((len(OFFSETS), LEVELS, LEVELS))
        _symmetric_shares(matrices, pairs, _WANTED)
        yield pairs[_ITSELF].diagonal()[:LEVELS].astype(float), matrices


@compiled
def _tally(
    tallies: NDArray[np.uint16], pixels: NDArray[np.uint8], second: int, third: int, cells: NDArray[np.uint16]
) -> None:
    seconds, thirds = pixels[second:], pixels[third:]
    for i in range(len(cells)):
        cells[i] = (pixels[i] * _SIDE + seconds[i]) * (4 * _WORDS_A_ROW) + thirds[i]
    # Neighbours often fall in one cell; taking turns from two places spares each waiting for the last.
    early, half = cells.view(np.uint64), len(cells) // 8
    late = early[half:]
    for i in range(half):
        one, other = early[i], late[i]
        for place in range(4):
            tallies[(one >> np.uint64(16 * place)) & np.uint64(0xFFFF)] += 1
            tallies[(other >> np.uint64(16 * place)) & np.uint64(0xFFFF)] += 1


@compiled
def _move_to_pairs(words: NDArray[np.uint64], pairs: NDArray[np.uint32]) -> None:
    """Empty the tallies into the counts of first with second, first with third, and second with third."""
    with_third = np.zeros((2, _SIDE, _WORDS_A_ROW), np.uint64)
    for first in range(_SIDE):
        for second in range(_SIDE):
            row, total = np.uint64((first * _SIDE + second) * _WORDS_A_ROW), np.uint64(0)
            for word in range(_WORDS_A_ROW):
                total += words[row + np.uint64(word)]
            if total:
                pairs[0, first, second] += (total * np.uint64(_SUM_OF_FOUR)) >> np.uint64(48)
                for word in range(_WORDS_A_ROW):
                    four, words[row + np.uint64(word)] = words[row + np.uint64(word)], 0
                    with_third[0, first, word] += four
                    with_third[1, second, word] += four
    counts = with_third.view(np.uint16)
    for pair in range(2):
        for level in range(LEVELS):
            for third in range(LEVELS):
                pairs[pair + 1, level, third] += counts[pair, level, third]


@compiled
def _symmetric_shares(matrices: Floats, pairs: NDArray[np.uint32], wanted: Integers) -> None:
    for m in range(len(wanted)):
        counts, total = pairs[wanted[m]], 0
        for i in range(LEVELS):
            for j in range(LEVELS):
                total += counts[i, j]
        for i in range(LEVELS):
            for j in range(LEVELS):
                matrices[m, i, j] = (counts[i, j] + counts[j, i]) * (0.5 / total)
