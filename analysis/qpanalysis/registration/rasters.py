"""Blurring and resampling, which take most of a registration's time in SciPy's general versions."""

import numpy as np

from qpanalysis.arrays import Floats, compiled


def gaussian(sigma: float) -> Floats:
    reach = int(2.5 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


def blurred(images: Floats, kernel: Floats) -> Floats:
    """Each of a stack of images, filtered along both axes with zeros all around."""
    images = np.ascontiguousarray(images, np.float32)
    result, line = np.zeros_like(images), np.zeros(images.shape[2] + len(kernel) - 1, np.float32)
    _filter(images, kernel.astype(np.float32), line, result)
    return result


@compiled
def _filter(images: Floats, kernel: Floats, line: Floats, result: Floats) -> None:
    count, rows, columns = images.shape
    reach = len(kernel) // 2
    middle = line[reach:]
    for image in range(count):
        for row in range(rows):
            for column in range(columns):
                middle[column] = 0
            for tap in range(len(kernel)):
                if 0 <= row + tap - reach < rows:
                    weight, source = kernel[tap], images[image, row + tap - reach]
                    for column in range(columns):
                        middle[column] += weight * source[column]
            target = result[image, row]
            for tap in range(len(kernel)):
                weight, source = kernel[tap], line[tap:]
                for column in range(columns):
                    target[column] += weight * source[column]


def sampled(images: Floats, indices: Floats) -> Floats:
    """A stack of images at columns and rows on the last axis: bilinear, and constant beyond the edge."""
    flat = np.ascontiguousarray(indices, float).reshape(-1, 2)
    result = np.empty((len(images), len(flat)))
    _interpolate(np.ascontiguousarray(images, float), flat, result)
    return result.reshape(len(images), *indices.shape[:-1])


@compiled
def _interpolate(images: Floats, indices: Floats, result: Floats) -> None:
    count, rows, columns = images.shape
    for point in range(len(indices)):
        # Written so that NaN stays within the arrays.
        x, y = indices[point, 0], indices[point, 1]
        x, y = (x if x < columns - 1 else columns - 1), (y if y < rows - 1 else rows - 1)
        x, y = (x if x > 0 else 0), (y if y > 0 else 0)
        left, top = int(x), int(y)
        right, bottom = left + (left < columns - 1), top + (top < rows - 1)
        for image in range(count):
            upper = images[image, top, left] * (1 - x + left) + images[image, top, right] * (x - left)
            lower = images[image, bottom, left] * (1 - x + left) + images[image, bottom, right] * (x - left)
            result[image, point] = upper + (y - top) * (lower - upper)
