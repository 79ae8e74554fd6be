"""Shape, Zernike moments, stain and texture of every labelled object in a picture, all at once."""

import functools
import math

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.arrays import Floats, Integers, compiled
from qpanalysis.features.cooccurrence import Distributions, cooccurrence_statistics
from qpanalysis.features.morphology import describe_shapes

ZERNIKE = [(order, turns) for order in range(10) for turns in range(order % 2, order + 1, 2)]
LEVELS, TEXTURE_OFFSET = 8, 3
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1)

Columns = dict[str, Floats]  # a value for each label from 1


def shape_columns(labels: Integers, um: float) -> Columns:
    """The perimeter is Crofton's, in four directions. The axes are those of the ellipse of equal moments."""
    count, (rows, columns) = int(labels.max()), np.nonzero(labels)
    owner = labels[rows, columns] - 1
    area, y, x = _centred(owner, rows, columns, count)
    yy, xx, xy = (np.bincount(owner, product, count) / area for product in (y * y, x * x, x * y))
    half_gap = np.hypot((xx - yy) / 2, xy)
    major, minor = (4 * np.sqrt(np.maximum((xx + yy) / 2 + sign * half_gap, 0)) for sign in (1, -1))
    padded, perimeter, ends = np.pad(labels, 1), np.zeros(count), np.zeros(len(owner), bool)
    for down, right in _DIRECTIONS:
        leaves = [padded[rows + 1 + way * down, columns + 1 + way * right] != owner + 1 for way in (1, -1)]
        perimeter += (
            sum(np.bincount(owner, side, count) for side in leaves) * math.pi / 8 / math.hypot(down, right)
        )
        ends |= (leaves[0] | leaves[1]) & (down == 0)
    hulls = describe_shapes(_hulls(owner[ends], rows[ends], columns[ends]))
    boxes = [
        (down.stop - down.start) * (across.stop - across.start)
        for down, across in ndimage.find_objects(labels)
    ]
    return {
        "area_um2": area * um**2,
        "perimeter_um": perimeter * um,
        "major_axis_um": major * um,
        "minor_axis_um": minor * um,
        "eccentricity": np.sqrt(1 - (minor / np.where(major > 0, major, np.nan)) ** 2),
        "solidity": np.minimum(area / hulls["area_um2"].to_numpy(), 1),
        "extent": area / np.array(boxes),
        "form_factor": 4 * math.pi * area / perimeter**2,
        "feret_um": hulls["max_diameter_um"].to_numpy() * um,
    }


def zernike_columns(labels: Integers) -> Columns:
    """Magnitudes to order 9, in the circle about the centroid that just holds the object's pixels."""
    count, (rows, columns) = int(labels.max()), np.nonzero(labels)
    owner = labels[rows, columns] - 1
    area, y, x = _centred(owner, rows, columns, count)
    radius = np.full(count, 0.5)
    np.maximum.at(radius, owner, np.hypot(x, y))
    moments = _moments((x - 1j * y) / radius[owner], owner, count).reshape(count, 50) / area[:, None]
    return dict(
        zip((f"zernike_{n}_{m}" for n, m in ZERNIKE), np.abs(moments @ _polynomials()).T, strict=True)
    )


def intensity_columns(labels: Integers, layers: dict[str, Floats]) -> Columns:
    count, inside = int(labels.max()), labels > 0
    owner, columns = labels[inside] - 1, {}
    area = np.bincount(owner, minlength=count)
    for name, layer in layers.items():
        columns[f"{name}_mean"] = mean = np.bincount(owner, layer[inside], count) / area
        columns[f"{name}_sd"] = np.sqrt(np.bincount(owner, (layer[inside] - mean[owner]) ** 2, count) / area)
    return columns


def texture_columns(labels: Integers, levels: Integers) -> Columns:
    """Haralick's statistics of the pairs that lie within one object, with the four directions pooled."""
    count, step, (height, width) = int(labels.max()), TEXTURE_OFFSET, labels.shape
    padded, padded_levels, pairs = (
        np.pad(labels, step),
        np.pad(levels, step),
        np.zeros((count + 1) * LEVELS**2),
    )
    for down, right in _DIRECTIONS:
        moved = (
            slice(step * (1 + down), step * (1 + down) + height),
            slice(step * (1 + right), step * (1 + right) + width),
        )
        same = (labels > 0) & (labels == padded[moved])
        pairs += np.bincount(
            (labels[same] * LEVELS + levels[same]) * LEVELS + padded_levels[moved][same], minlength=len(pairs)
        )
    matrices = pairs.reshape(-1, LEVELS, LEVELS)[1:]
    totals = matrices.sum(axis=(1, 2), keepdims=True)
    shares = (matrices + matrices.transpose(0, 2, 1)) / np.where(totals > 0, 2 * totals, np.nan)
    return {
        f"texture_{name}": values
        for name, values in cooccurrence_statistics(Distributions.of(shares)).items()
    }


def _centred(owner: Integers, rows: Integers, columns: Integers, count: int) -> tuple[Floats, Floats, Floats]:
    """Each object's area, and each pixel's place from its object's centroid."""
    area = np.bincount(owner, minlength=count).astype(float)
    y, x = (along - (np.bincount(owner, along, count) / area)[owner] for along in (rows, columns))
    return area, y, x


def _hulls(owner: Integers, rows: Integers, columns: Integers) -> np.ndarray:
    """Of the midpoints of these pixels' sides."""
    order = np.argsort(owner, kind="stable")
    points = np.column_stack([columns, rows])[order, None] + np.array(
        [[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]]
    )
    lines = shapely.linestrings(points.reshape(-1, 2), indices=owner[order].repeat(4)) if len(owner) else []
    return np.asarray(shapely.convex_hull(lines))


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
