"""Maps from one section to another. Each has an exact inverse, and none can fold the tissue."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.arrays import Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.registration.rasters import sampled

FORMAT_VERSION = 1
STEEPEST = 0.8  # any limit under 1 rules out folds
_INVERSE_TOLERANCE = 1e-8  # in grid spacings


@dataclass(frozen=True)
class Rigid:
    """A turn about the origin from +x towards +y, then a shift."""

    angle_deg: float = 0.0
    x_um: float = 0.0
    y_um: float = 0.0

    def __call__(self, points_um: Floats) -> Floats:
        return np.asarray(points_um @ turn(self.angle_deg).T + [self.x_um, self.y_um])


def turn(angle_deg: float, mirrored: bool = False) -> Floats:
    """The matrix that negates x if `mirrored`, and then turns from +x towards +y."""
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    face = -1 if mirrored else 1
    return np.array([[face * cos, -sin], [face * sin, cos]])


@dataclass(frozen=True, eq=False)
class Warp:
    """Displacements on a square grid: bilinear between its nodes, and constant beyond its edge."""

    origin: Floats  # x and y of the first node
    spacing: float
    displacements: Floats  # rows × columns × (x, y)

    def at(self, points: Floats) -> Floats:
        fields = np.moveaxis(self.displacements, -1, 0)
        return np.moveaxis(sampled(fields, (points - self.origin) / self.spacing), 0, -1)

    def undo(self, points: Floats) -> Floats:
        """The points that the warp takes to these. The iteration contracts, as the steepness is under 1."""
        found, change = points, np.inf
        while change > _INVERSE_TOLERANCE * self.spacing + 4 * np.spacing(_largest(points)):
            found, previous = points - self.at(found), found
            change = _largest(found - previous)
        return found

    def steepness(self) -> Floats:
        """For each cell of the grid, the most that the displacement changes per unit of distance."""
        field = self.displacements @ [1, 1j] / self.spacing
        along_x, along_y = np.diff(field, axis=1), np.diff(field, axis=0)
        # The largest singular value of the gradient, which is greatest at a corner of the cell.
        corners = [
            (np.abs(x + 1j * y) + np.abs(x - 1j * y)) / 2
            for x in (along_x[:-1], along_x[1:])
            for y in (along_y[:, :-1], along_y[:, 1:])
        ]
        return np.asarray(np.max(corners, axis=0))

    def smoothed(self, sigma: float) -> Self:
        smooth = ndimage.gaussian_filter(
            self.displacements, sigma / self.spacing, axes=(0, 1), mode="nearest"
        )
        return replace(self, displacements=smooth)

    def without_folds(self) -> Self:
        """Smoothed wherever it is too steep, over a slowly widening area."""
        warp, rounds = self, 0
        while (steep := warp.steepness() > STEEPEST).any():
            near = ndimage.maximum_filter(np.pad(steep, (0, 1)), 3 + rounds // 10)[..., None]
            smooth = warp.smoothed(0.6 * warp.spacing).displacements
            warp, rounds = replace(warp, displacements=np.where(near, smooth, warp.displacements)), rounds + 1
        return warp


def _largest(values: Floats) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))


@dataclass(frozen=True, eq=False)
class Transform:
    """From the moving image's pixels to the fixed image's: `linear`, `shift`, then `warp` undone.

    The warp lies on the fixed image, and leads from there back to the affinely moved one.
    """

    linear: Floats
    shift: Floats
    warp: Warp | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite([*self.linear.flat, *self.shift]).all() and np.linalg.det(self.linear) != 0):
            raise AnalysisError("the transform has no inverse; register the pair again")
        if self.warp and not (self.warp.spacing > 0 and self.warp.steepness().max() <= STEEPEST):
            raise AnalysisError("the transform could fold the tissue; register the pair again")

    @classmethod
    def about(cls, linear: Floats, moving_point: Floats, fixed_point: Floats) -> Self:
        """The affine transform that takes `moving_point` to `fixed_point`."""
        return cls(linear, fixed_point - linear @ moving_point)

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.linear) < 0)

    @property
    def angle_deg(self) -> float:
        """Of the nearest pure `turn`."""
        (a, b), (c, d) = self.linear @ turn(0, self.mirrored)
        return float(np.degrees(np.arctan2(c - b, a + d)))

    @property
    def scale(self) -> float:
        """Fixed pixels for each moving pixel."""
        return float(np.sqrt(abs(np.linalg.det(self.linear))))

    def to_fixed(self, points: Floats) -> Floats:
        """Rows of x, y in the moving image's pixels, in the fixed image's."""
        moved = np.asarray(points @ self.linear.T + self.shift)
        return self.warp.undo(moved) if self.warp else moved

    def to_moving(self, points: Floats) -> Floats:
        """The inverse of `to_fixed`."""
        moved = points + self.warp.at(points) if self.warp else points
        return np.asarray((moved - self.shift) @ np.linalg.inv(self.linear).T)

    def shapes_to_fixed(self, shapes: Any) -> Any:
        """A Shapely shape, or an array of them. Under a warp, long edges gain vertices so as to bend."""
        return shapely.transform(self._bendable(shapes, 1 / self.scale), self.to_fixed)

    def shapes_to_moving(self, shapes: Any) -> Any:
        """The inverse of `shapes_to_fixed`."""
        return shapely.transform(self._bendable(shapes, 1), self.to_moving)

    def _bendable(self, shapes: Any, scale: float) -> Any:
        return shapely.segmentize(shapes, scale * self.warp.spacing / 4) if self.warp else shapes

    def to_data(self) -> dict[str, Any]:
        """Plain lists and numbers, for JSON."""
        warp = self.warp and {name: np.asarray(value).tolist() for name, value in vars(self.warp).items()}
        affine = {"linear": self.linear.tolist(), "shift": self.shift.tolist()}
        return {"version": FORMAT_VERSION, **affine, "warp": warp}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        numbers = functools.partial(np.asarray_chkfinite, dtype=float)
        try:
            if data["version"] != FORMAT_VERSION:
                raise ValueError(f"its version is {data['version']!r}, not {FORMAT_VERSION}")
            warp = None
            if (grid := data["warp"]) is not None:
                origin, spacing = numbers(grid["origin"]).reshape(2), numbers(grid["spacing"]).item()
                warp = Warp(origin, spacing, numbers(grid["displacements"]))
            return cls(numbers(data["linear"]).reshape(2, 2), numbers(data["shift"]).reshape(2), warp)
        except AnalysisError:
            raise
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise AnalysisError(f"the transform cannot be read ({error}); register the pair again") from error
