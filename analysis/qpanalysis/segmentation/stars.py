"""Star-shaped outlines: a centre, and a distance along each of some evenly spread rays."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from qpanalysis.arrays import Flags, Floats, Integers, Shapes, compiled

SHORTEST_RAY_PX = 0.25
_NEIGHBOURS = 10


def directions(count: int) -> Floats:
    """Unit vectors as rows of x, y. Ray k points at 2πk/count, from +x towards +y."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


@dataclass(frozen=True)
class Stars:
    centres: Floats  # stars × (x, y)
    rays: Floats  # stars × rays

    def __getitem__(self, chosen: Flags) -> "Stars":
        return Stars(self.centres[chosen], self.rays[chosen])

    @property
    def areas(self) -> Floats:
        wedge = np.sin(2 * np.pi / self.rays.shape[1]) / 2
        return np.asarray(wedge * np.sum(self.rays * np.roll(self.rays, 1, axis=1), axis=1))

    def polygons(self, origin: tuple[float, float], scale: float) -> Shapes:
        rays = np.maximum(self.rays, SHORTEST_RAY_PX)[..., None] * directions(self.rays.shape[1])
        return np.asarray(shapely.polygons((self.centres[:, None] + rays) * scale + origin))

    def grown(self, distance: float) -> "Stars":
        """Each ray lengthened by `distance`, or until it is halfway to a neighbour."""
        _, neighbours = KDTree(self.centres).query(self.centres, range(2, 2 + _NEIGHBOURS))
        rays = _grow(self.centres, self.rays, directions(self.rays.shape[1]), neighbours, distance)
        return Stars(self.centres, rays)


@compiled
def _grow(centres: Floats, rays: Floats, units: Floats, neighbours: Integers, distance: float) -> Floats:
    grown = rays + distance
    for star in range(len(rays)):
        for other in neighbours[star]:
            if other == len(rays):
                break
            dx, dy = centres[other, 0] - centres[star, 0], centres[other, 1] - centres[star, 1]
            apart = np.sqrt(dx * dx + dy * dy) + 1e-9
            dx, dy = dx / apart, dy / apart
            # The two cells meet on a straight line, midway between how far each nucleus reaches.
            own = theirs = 0.0
            for ray in range(len(units)):
                along = units[ray, 0] * dx + units[ray, 1] * dy
                own, theirs = max(own, rays[star, ray] * along), max(theirs, -rays[other, ray] * along)
            border = (apart + own - theirs) / 2
            for ray in range(len(units)):
                along = units[ray, 0] * dx + units[ray, 1] * dy
                if along > 0 and grown[star, ray] * along > border:
                    grown[star, ray] = max(border / along, rays[star, ray])
    return grown
