"""DBSCAN of a mask's pixels, with no table of pairs."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.errors import AnalysisError

MOST_EPS = 100  # so that a neighbourhood can be counted in 16 bits


class Cluster(NamedTuple):
    box: tuple[slice, slice]
    mask: Flags  # within the box
    size: int

    def of(self, layer: Floats) -> Floats:
        return layer[self.box][self.mask]


def find_clusters(mask: Flags, eps: float, least: int) -> Integers:
    """Labels from 1, and 0 for noise: scikit-learn's, for the pixels taken row by row."""
    if not 1 <= eps <= MOST_EPS:
        raise AnalysisError(f"eps is {eps}; give from 1 to {MOST_EPS} pixels")
    labels = np.zeros(mask.shape, np.int32)
    if np.count_nonzero(mask) >= max(least, 1):
        reach = np.floor(np.sqrt(eps**2 - np.arange(int(eps) + 1) ** 2)).astype(np.int64)
        box = box_of(mask)
        labels[box] = _dbscan(np.ascontiguousarray(mask[box], bool), reach, least)
    return labels


def each_cluster(labels: Integers) -> list[Cluster]:
    boxes = enumerate(ndimage.find_objects(labels), 1)
    return [Cluster(box, own := labels[box] == number, int(np.count_nonzero(own))) for number, box in boxes]


def box_of(mask: Flags) -> tuple[slice, slice]:
    """The smallest that holds the mask, or everything if it is empty."""
    rows, columns = (np.asarray(mask.any(axis=axis)) for axis in (1, 0))
    down, across = (slice(int(own.argmax()), len(own) - int(own[::-1].argmax())) for own in (rows, columns))
    return down, across


@compiled
def _dbscan(mask: Flags, reach: Integers, least: int) -> Integers:
    """`reach` is how far the neighbourhood goes along a row, for each distance in rows."""
    (height, width), radius = mask.shape, len(reach) - 1
    # Only differences of these sums are used, so they may wrap around.
    sums = np.zeros((height, width + 2 * radius + 1), np.uint16)
    for y in range(height):
        total = 0
        for x in range(width + radius):
            total += x < width and mask[y, x]
            sums[y, np.uint64(x + radius + 1)] = total
    # Core pixels are kept as runs along each row, and runs within reach of each other are joined.
    runs, first, count = np.empty((mask.size // 2 + height, 3), np.int64), np.zeros(height + 1, np.int64), 0
    for y in range(height):
        near = np.zeros(width + 1, np.uint16)
        for other in range(max(y - radius, 0), min(y + radius + 1, height)):
            right, left = (
                sums[other, radius + reach[abs(other - y)] + 1 :],
                sums[other, radius - reach[abs(other - y)] :],
            )
            for x in range(width):
                near[x] += right[x] - left[x]
        start = -1
        for x in range(width + 1):
            core = x < width and mask[y, x] and near[x] >= least
            if core and start < 0:
                start = x
            elif start >= 0 and not core:
                runs[count, 0], runs[count, 1], runs[count, 2] = start, x - 1, count
                start, count = -1, count + 1
        first[y + 1] = count
        for run in range(first[y], count):
            for other in range(max(y - radius, 0), y + 1):
                for earlier in range(first[other], min(first[other + 1], run)):
                    if (
                        max(runs[run, 0] - runs[earlier, 1], runs[earlier, 0] - runs[run, 1])
                        <= reach[y - other]
                    ):
                        one, two = _root(runs, run), _root(runs, earlier)
                        runs[max(one, two), 2] = min(one, two)
    numbers, clusters, labels = np.zeros(count, np.int32), 0, np.full(mask.shape, count + 1, np.int32)
    for run in range(count):
        clusters += runs[run, 2] == run
        numbers[run] = clusters if runs[run, 2] == run else numbers[_root(runs, run)]
    # A border pixel goes to the earliest cluster that reaches it. Only its own reaches a core pixel.
    for y in range(height):
        for run in range(first[y], first[y + 1]):
            for other in range(max(y - radius, 0), min(y + radius + 1, height)):
                wide, number = reach[abs(other - y)], numbers[run]
                row = labels[other, max(runs[run, 0] - wide, 0) : runs[run, 1] + wide + 1]
                for x in range(len(row)):
                    row[x] = min(row[x], number)
    for y in range(height):
        for x in range(width):
            labels[y, x] *= mask[y, x] & (labels[y, x] <= count)
    return labels


@compiled
def _root(runs: Integers, run: int) -> int:
    while runs[run, 2] != run:
        runs[run, 2] = runs[runs[run, 2], 2]
        run = runs[run, 2]
    return run
