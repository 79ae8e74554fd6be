"""Distances within and between clusters of pixels, with no table of pairs."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from qpanalysis.arrays import Flags, Floats, Integers, compiled


class Spread(NamedTuple):
    """Sums over a set's pixels of the distances to every pixel, to the nearest other and to the farthest."""

    every: float
    nearest: float
    farthest: float
    diameter: float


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
