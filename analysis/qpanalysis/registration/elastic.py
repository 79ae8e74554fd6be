"""The finest non-rigid step: every pixel pulls towards its match, against the tissue's elasticity."""

import numpy as np
from scipy import fft, optimize

from qpanalysis.arrays import Floats, compiled
from qpanalysis.registration.rasters import sampled
from qpanalysis.registration.similarity import agreement

_STRETCHING = 2.0  # what a strain costs, against the likeness of a pixel
_BENDING = 8.0
_CLEAR_AGREEMENT = 0.2  # a level that agrees less pulls less
_ITERATIONS = 20


def relax(levels: list[tuple[Floats, Floats]], start: Floats) -> Floats:
    """Displacements from fixed to moving features, in pixels of the last level, on the grid of `start`.

    All levels pull at once, so where cells differ between sections the architecture holds its ground.
    The field is a sum of cosine waves. Each has its own elastic energy, so a few steps settle all of them.
    """
    nodes, side = len(start), len(levels[-1][0])

    def basis(points: int) -> Floats:
        waves = fft.idct(np.eye(nodes, points, dtype=np.float32), norm="ortho")
        return np.asarray(waves * (points / side) ** 0.5)

    frequency = np.arange(nodes) * np.pi / side
    squared = frequency[:, None] ** 2 + frequency**2
    stiffness = _STRETCHING * squared + _BENDING * squared**2
    unit, bases = 1 / np.sqrt(stiffness + 0.02), [basis(len(fixed)) for fixed, _ in levels]

    on_nodes = basis(nodes)
    first = on_nodes @ np.moveaxis(start, -1, 0) @ on_nodes.T * (side / nodes) ** 2

    def field(waves: Floats, on_pixels: Floats) -> Floats:
        return np.asarray(on_pixels.T @ (waves * on_pixels.shape[1] / side).astype(np.float32) @ on_pixels)

    terms = [_weighted(*level, field(first, own)) for level, own in zip(levels, bases, strict=True)]

    def energy(scaled: Floats) -> tuple[float, Floats]:
        waves = scaled.reshape(2, nodes, nodes) * unit
        total, slope = (stiffness * waves**2).sum() / 2, stiffness * waves
        for (fixed, moving), on_pixels in zip(terms, bases, strict=True):
            zoom, pull = side / len(fixed), np.empty((2, len(fixed), len(fixed)), np.float32)
            total -= zoom**2 * _likeness(fixed, moving, field(waves, on_pixels), pull)
            slope -= zoom * (on_pixels @ pull @ on_pixels.T)
        return total, (slope * unit).ravel()

    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "maxcor": 5}
    found = optimize.minimize(energy, (first / unit).ravel(), jac=True, method="L-BFGS-B", options=options).x
    displacements: Floats = on_nodes.T @ (found.reshape(2, nodes, nodes) * unit) @ on_nodes
    return np.moveaxis(displacements, 0, -1)


def _weighted(fixed: Floats, moving: Floats, field: Floats) -> tuple[Floats, Floats]:
    """Features whose sum of products is the likelihood that `fixed` is a multiple of `moving`, plus noise.

    The plain product would reward a warp for merely enlarging whatever has most contrast.
    """
    places = np.moveaxis(np.indices(field.shape[1:])[::-1] + field, 0, -1)
    moved = np.moveaxis(sampled(np.moveaxis(moving, -1, 0), places), 0, -1)
    multiple, typical = agreement(fixed, moved)
    weight = min(1, typical / _CLEAR_AGREEMENT)
    return np.dstack([fixed, multiple]) * weight, np.dstack([moving, -np.vecdot(moving, moving) / 2])


@compiled
def _likeness(fixed: Floats, moving: Floats, displacement: Floats, slope: Floats) -> float:
    """The sum of products of the features, with its derivative by each displacement put in `slope`."""
    side, total = len(fixed), 0.0
    for row in range(side):
        for column in range(side):
            x, y = column + displacement[0, row, column], row + displacement[1, row, column]
            slope[0, row, column] = slope[1, row, column] = 0
            if 0 <= x < side - 1 and 0 <= y < side - 1:
                c, r = int(x), int(y)
                upper_left = upper_right = lower_left = lower_right = 0.0
                for feature in range(fixed.shape[2]):
                    own = fixed[row, column, feature]
                    upper_left += own * moving[r, c, feature]
                    upper_right += own * moving[r, c + 1, feature]
                    lower_left += own * moving[r + 1, c, feature]
                    lower_right += own * moving[r + 1, c + 1, feature]
                upper_rise, lower_rise = upper_right - upper_left, lower_right - lower_left
                upper, lower = upper_left + (x - c) * upper_rise, lower_left + (x - c) * lower_rise
                total += upper + (y - r) * (lower - upper)
                slope[0, row, column] = upper_rise + (y - r) * (lower_rise - upper_rise)
                slope[1, row, column] = lower - upper
    return total
