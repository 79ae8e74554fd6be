"""Local density, for the inhomogeneous statistics."""

import numpy as np

from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.spatial.boundary import Boundary
from qpanalysis.spatial.neighbours import close_pairs
from qpanalysis.spatial.pattern import PointPattern

_REACH_SIGMAS = 6
_RINGS = 48


def kernel_intensity(pattern: PointPattern, sigma: float) -> Floats:
    """At each point, the density of the other points of its class, under a Gaussian kernel.

    It is divided by the kernel's mass in the window. A point with no other within 6 sigma has 0.
    """
    if not 0 < sigma < np.inf:
        raise AnalysisError(f"sigma is {sigma}; give a positive distance")
    points, reach = pattern.points, _REACH_SIGMAS * sigma
    sums = np.zeros(len(points))
    for label in [None] if pattern.classes is None else set(pattern.classes.tolist()):
        rows = pattern.rows(None if pattern.classes is None else (label, label))[0]
        for first, _, distance in close_pairs(points[rows], None, reach):
            np.add.at(sums, rows[first], np.exp(-0.5 * (distance / sigma) ** 2))

    # The kernel is a stack of discs, so its mass is a weighted mean of their shares in the window.
    nodes, weights = np.polynomial.legendre.leggauss(_RINGS)
    radii = (nodes + 1) / 2 * reach
    weights = weights * radii**3 * np.exp(-0.5 * (radii / sigma) ** 2)
    masses = Boundary(pattern.window, points, reach).disc_shares(radii) @ weights / weights.sum()
    return np.asarray(sums / masses / (2 * np.pi * sigma**2))
