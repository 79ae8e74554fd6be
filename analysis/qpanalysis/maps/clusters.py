"""DBSCAN of a mask's pixels, and distances within and between its clusters, with no table of pairs."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from qpanalysis.arrays import Flags, Floats, Integers, compiled
from qpanalysis.errors import AnalysisError

MOST_EPS = 100  # so that a neighbourhood can be counted in 16 bits


class Spread(NamedTuple):
    """Sums over a set's pixels of the distances to every pixel, to the nearest other and to the farthest."""

    every: float
    nearest: float
    farthest: float
    diameter: float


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
    clusters = []
    for number in range(1, labels.max() + 1):
        box = box_of(own := labels == number)
        clusters.append(Cluster(box, own[box].copy(), int(np.count_nonzero(own))))
    return clusters


def box_of(mask: Flags) -> tuple[slice, slice]:
    """The smallest that holds the mask, or everything if it is empty."""
    rows, columns = (np.asarray(mask.any(axis=axis)) for axis in (1, 0))
    down, across = (slice(int(own.argmax()), len(own) - int(own[::-1].argmax())) for own in (rows, columns))
    return down, across


def spread_of(mask: Flags) -> Spread:
    """How often each offset lies between two pixels is the mask's autocorrelation."""
    size = [fft.next_fast_len(2 * extent - 1, real=True) for extent in mask.shape]
    # An axis at a time, so that the rows of padding and those of upward offsets are never transformed.
    spectrum = fft.fft(fft.rfft(mask, size[1]), size[0], axis=0, overwrite_x=True)
    pairs = np.rint(fft.irfft(fft.ihfft(spectrum.real**2 + spectrum.imag**2, axis=0)[: len(mask)], size[1]))
    down, across = np.arange(len(mask)), np.minimum(np.arange(size[1]), size[1] - np.arange(size[1]))
    by_row = (pairs * np.sqrt(down[:, None] ** 2 + across**2)).sum(axis=1)
    return Spread(float(2 * by_row.sum() - by_row[0]), *_extremes(np.ascontiguousarray(mask)))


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


@compiled
def distances_to_others(labels: Integers) -> Floats:
    """For each labelled pixel, the distance to the nearest pixel of another label. There must be one."""
    height, width = labels.shape
    far = height + width
    # Along each column: the nearest labelled pixel, its label, and the nearest of any other label.
    nearest, whose, second = (
        np.full(labels.shape, far),
        np.zeros(labels.shape, np.int64),
        np.full(labels.shape, far),
    )
    for backwards in range(2):
        last, label, before = np.full(width, -far), np.zeros(width, np.int64), np.full(width, -far)
        for step in range(height):
            y = height - 1 - step if backwards else step
            for x in range(width):
                if labels[y, x]:
                    before[x] = last[x] if labels[y, x] != label[x] else before[x]
                    last[x], label[x] = step, labels[y, x]
                one, other = step - last[x], step - before[x]
                if label[x] == whose[y, x]:
                    nearest[y, x], second[y, x] = min(nearest[y, x], one), min(second[y, x], other)
                elif one < nearest[y, x]:
                    nearest[y, x], second[y, x], whose[y, x] = one, min(other, nearest[y, x]), label[x]
                else:
                    second[y, x] = min(second[y, x], one)
    found, squares = np.zeros(labels.shape), np.empty(width, np.int32)
    for y in range(height):
        current, best = 0, 2 * far**2
        for x in range(width):
            if not labels[y, x]:
                continue
            if labels[y, x] != current:
                current = labels[y, x]
                for column in range(width):
                    squares[column] = (
                        second[y, column] if whose[y, column] == current else nearest[y, column]
                    ) ** 2
            beside = x > 0 and labels[y, x - 1] == current
            limit, best = int(found[y, x - 1]) + 2 if beside else width, 2 * far**2
            for column in range(max(x - limit, 0), min(x + limit + 1, width)):
                best = min(best, squares[np.uint64(column)] + (column - x) ** 2)
            found[y, x] = np.sqrt(best)
    return found


@compiled
def _extremes(mask: Flags) -> tuple[float, float, float]:
    """The sums of distances to the nearest and the farthest pixel, and the greatest distance."""
    height, width = mask.shape
    # The farthest pixel is a corner of the convex hull: a chain down each side.
    corners, count = np.empty((2 * height, 2), np.int64), 0
    for side in range(2):
        start = count
        for y in range(height):
            for step in range(width):
                x = width - 1 - step if side else step
                if mask[y, x]:
                    while count - start >= 2:
                        y0, x0, y1, x1 = (
                            corners[count - 2, 0],
                            corners[count - 2, 1],
                            corners[count - 1, 0],
                            corners[count - 1, 1],
                        )
                        if ((x1 - x0) * (y - y0) - (x - x0) * (y1 - y0)) * (1 - 2 * side) < 0:
                            break
                        count -= 1
                    corners[count, 0], corners[count, 1], count = y, x, count + 1
                    break
    nearest = farthest = diameter = 0.0
    places = np.arange(width) * 1.0
    for y in range(height):
        most = np.zeros(width)
        for corner in range(count):
            down, across = float(corners[corner, 0] - y) ** 2, float(corners[corner, 1])
            for x in range(width):
                square = down + (across - places[x]) ** 2
                most[x] = square if square > most[x] else most[x]
        for x in range(width):
            if mask[y, x] and most[x]:
                farthest, diameter = farthest + np.sqrt(most[x]), max(diameter, np.sqrt(most[x]))
                nearest += 1.0 if x and mask[y, x - 1] else np.sqrt(_nearest_square(mask, y, x, int(most[x])))
    return nearest, farthest, diameter


@compiled
def _nearest_square(mask: Flags, y: int, x: int, best: int) -> int:
    """Searched in growing square rings."""
    ring = 1
    while ring**2 < best:
        for row in range(max(y - ring, 0), min(y + ring + 1, len(mask))):
            for column in range(x - ring, x + ring + 1, 1 if abs(row - y) == ring else 2 * ring):
                if 0 <= column < mask.shape[1] and mask[row, column]:
                    best = min(best, (row - y) ** 2 + (column - x) ** 2)
        ring += 1
    return best
