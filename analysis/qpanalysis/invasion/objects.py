"""Shape, Zernike moments, stain and texture of every labelled object in a picture, all at once."""

import functools
import math

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.features.cooccurrence import Distributions, cooccurrence_statistics

ZERNIKE = [(order, turns) for order in range(10) for turns in range(order % 2, order + 1, 2)]
LEVELS, TEXTURE_OFFSET = 8, 3
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1)

Columns = dict[str, Floats]  # a value for each label from 1


def shape_columns(labels: Integers, um: float) -> Columns:
    """As scikit-image's `regionprops`, with Crofton's perimeter. Each object must be connected."""
    owner, area, y, x = _centred(labels)
    yy, xx, xy = (np.bincount(owner, product, len(area)) / area for product in (y * y, x * x, x * y))
    half_gap = np.hypot((xx - yy) / 2, xy)
    major, minor = (4 * np.sqrt(np.maximum((xx + yy) / 2 + sign * half_gap, 0)) for sign in (1, -1))
    boxes = np.array([(y.start, y.stop, x.start, x.stop) for y, x in ndimage.find_objects(labels)], np.int64)
    boxes, labels = boxes.reshape(-1, 4), labels.astype(np.int32, "C", copy=False)
    perimeter, (hull, feret) = _perimeters(labels, len(area)), _hulls(labels, boxes)
    return {
        "area_um2": area * um**2,
        "perimeter_um": perimeter * um,
        "major_axis_um": major * um,
        "minor_axis_um": minor * um,
        "eccentricity": np.sqrt(1 - (minor / np.where(major > 0, major, np.nan)) ** 2),
        "solidity": area / hull,
        "extent": area / (boxes[:, 1::2] - boxes[:, ::2]).prod(axis=1),
        "form_factor": 4 * math.pi * area / perimeter**2,
        "feret_um": feret * um,
    }


def zernike_columns(labels: Integers) -> Columns:
    """Magnitudes to order 9, in the circle about the centroid that just holds the object's pixels."""
    owner, area, y, x = _centred(labels)
    squares = np.full(len(area), 0.25)
    np.maximum.at(squares, owner, x * x + y * y)
    shrink = (squares**-0.5)[owner]
    moments = _moments(x * shrink - 1j * (y * shrink), owner, len(area)).reshape(-1, 50) / area[:, None]
    magnitudes = np.abs(moments @ _polynomials())
    return {f"zernike_{n}_{m}": magnitudes[:, column] for column, (n, m) in enumerate(ZERNIKE)}


def intensity_columns(labels: Integers, layers: dict[str, Floats]) -> Columns:
    places = np.flatnonzero(labels)
    owner = labels.take(places).astype(np.intp) - 1
    columns: Columns = {}
    area = np.bincount(owner)
    for name, layer in layers.items():
        values = layer.take(places).astype(float)
        columns[f"{name}_mean"] = mean = np.bincount(owner, values) / area
        columns[f"{name}_sd"] = np.sqrt(np.bincount(owner, (values - mean[owner]) ** 2) / area)
    return columns


def texture_columns(labels: Integers, levels: Integers) -> Columns:
    """Haralick's statistics of the pairs that lie within one object, with the four directions pooled."""
    matrices = _pairs(labels.astype(np.int32, "C", copy=False), levels, int(labels.max()))
    totals = matrices.sum(axis=(1, 2), keepdims=True)
    shares = (matrices + matrices.transpose(0, 2, 1)) / np.where(totals > 0, 2 * totals, np.nan)
    statistics = cooccurrence_statistics(Distributions.of(shares))
    return {f"texture_{name}": values for name, values in statistics.items()}


def _centred(labels: Integers) -> tuple[Integers, Floats, Floats, Floats]:
    """Each pixel's object, each object's area, and each pixel's y and x from its object's centroid."""
    places = np.flatnonzero(labels > 0)
    owner, rows = labels.take(places).astype(np.intp) - 1, places // labels.shape[1]
    area = np.bincount(owner).astype(float)
    y, x = (
        along - (np.bincount(owner, along) / area)[owner] for along in (rows, places - rows * labels.shape[1])
    )
    return owner, area, y, x


@compiled
def _neighbour(labels: Integers, y: int, x: int) -> int:
    return labels[y, x] if 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1] else 0


@compiled
def _perimeters(labels: Integers, count: int) -> Floats:
    """From how often lines in four directions leave each object."""
    lengths = np.zeros(count)
    for down, right in _DIRECTIONS:
        each = math.pi / 4 / math.hypot(down, right)
        for y in range(labels.shape[0]):
            for x in range(labels.shape[1]):
                if labels[y, x] and _neighbour(labels, y + down, x + right) != labels[y, x]:
                    lengths[labels[y, x] - 1] += each
    return lengths


@compiled
def _pairs(labels: Integers, levels: Integers, count: int) -> Floats:
    matrices = np.zeros((count, LEVELS, LEVELS))
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            if labels[y, x]:
                for down, right in _DIRECTIONS:
                    row, column = y + down * TEXTURE_OFFSET, x + right * TEXTURE_OFFSET
                    if _neighbour(labels, row, column) == labels[y, x]:
                        matrices[labels[y, x] - 1, levels[y, x], levels[row, column]] += 1
    return matrices


@compiled
def _hulls(labels: Integers, boxes: Integers) -> tuple[Floats, Floats]:
    """The number of pixels in each object's convex hull, and the greatest width of those pixels."""
    areas, widths = np.zeros(len(boxes)), np.zeros(len(boxes))
    for n in range(len(boxes)):
        top, height = boxes[n, 0], boxes[n, 1] - boxes[n, 0]
        left, right = np.full(height, boxes[n, 3]), np.full(height, 1)  # the right side is negated
        for y in range(height):
            for x in range(boxes[n, 2], boxes[n, 3]):
                if labels[top + y, x] == n + 1:
                    left[y], right[y] = min(left[y], x), -x
        _fill_side(left)
        _fill_side(right)
        most = 0
        for y in range(height):
            areas[n] += 1 - right[y] - left[y]
            for other in range(height):
                down, across = abs(y - other), abs(right[other] + left[y])
                most = max(most, down * down + across * across + 2 * max(down, across) + 1)
        widths[n] = math.sqrt(most)
    return areas, widths


@compiled
def _fill_side(first: Integers) -> None:
    """Move each row's first pixel out to the hull of the midpoints of the pixels' sides."""
    # In half pixels: even places lie between rows, and odd ones at their middles.
    ys, xs, count = np.empty(2 * len(first) + 1, np.int64), np.empty(2 * len(first) + 1, np.int64), 0
    for y in range(len(ys)):
        x = 2 * min(first[max(y - 1, 0) // 2], first[min(y // 2, len(first) - 1)]) - y % 2
        while count > 1:
            a, b = count - 2, count - 1
            if (xs[b] - xs[a]) * (y - ys[a]) < (x - xs[a]) * (ys[b] - ys[a]):
                break
            count -= 1
        ys[count], xs[count], count = y, x, count + 1
    for b in range(1, count):
        rise, run = ys[b] - ys[b - 1], xs[b] - xs[b - 1]
        for y in range(ys[b - 1] | 1, ys[b], 2):
            first[y // 2] = -(-(xs[b - 1] * rise + run * (y - ys[b - 1])) // (2 * rise))


@functools.cache
def _polynomials() -> Floats:
    """Each Zernike moment as a sum of the moments z^m |z|^2k."""
    weights = np.zeros((10, 5, len(ZERNIKE)))
    for column, (n, m) in enumerate(ZERNIKE):
        for s in range((half := (n - m) // 2) + 1):
            weights[m, half - s, column] = (
                (-1) ** s * math.comb(n - s, s) * math.comb(n - 2 * s, half - s) * (n + 1) / math.pi
            )
    return weights.reshape(50, -1)


@compiled
def _moments(places: np.ndarray, owner: Integers, count: int) -> np.ndarray:
    sums = np.zeros((count, 10, 5), np.complex128)
    for n in range(len(places)):
        own, z, turned = sums[owner[n]], places[n], 1 + 0j
        for m in range(10):
            term = turned
            for k in range((9 - m) // 2 + 1):
                own[m, k] += term
                term *= z.real**2 + z.imag**2
            turned *= z
    return sums
