"""The finest non-rigid step: every pixel pulls towards its match, against the tissue's elasticity."""

import numpy as np
from scipy import fft, optimize

from qpanalysis.arrays import Floats, compiled

_STRETCHING = 1.0  # what a strain costs, against the likeness of a pixel
_BENDING = 4.0
_ITERATIONS = 20


def relax(fixed: Floats, moving: Floats, start: Floats) -> Floats:
    """Displacements from the features `fixed` to `moving`, in their pixels, on the grid of `start`.

    The field is a sum of cosine waves. Each has its own elastic energy, so a few steps settle all of them.
    """
    nodes, side = len(start), len(fixed)
    on_pixels, on_nodes = (
        fft.idct(np.eye(nodes, n), norm="ortho") * np.sqrt(n / side) for n in (side, nodes)
    )
    frequency = np.arange(nodes) * np.pi / side
    squared = frequency[:, None] ** 2 + frequency**2
    stiffness = _STRETCHING * squared + _BENDING * squared**2
    unit = 1 / np.sqrt(stiffness + 0.01)
    pull = np.empty((2, side, side))

    def energy(scaled: Floats) -> tuple[float, Floats]:
        waves = scaled.reshape(2, nodes, nodes) * unit
        likeness = _likeness(fixed, moving, on_pixels.T @ waves @ on_pixels, pull)
        slope = stiffness * waves - on_pixels @ pull @ on_pixels.T
        return (stiffness * waves**2).sum() / 2 - likeness, (slope * unit).ravel()

    first = on_nodes @ np.moveaxis(start, -1, 0) @ on_nodes.T * (side / nodes) ** 2 / unit
    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "maxcor": 5}
    found = optimize.minimize(energy, first.ravel(), jac=True, method="L-BFGS-B", options=options).x
    field: Floats = on_nodes.T @ (found.reshape(2, nodes, nodes) * unit) @ on_nodes
    return np.moveaxis(field, 0, -1)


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
