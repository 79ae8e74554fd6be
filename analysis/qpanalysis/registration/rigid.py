"""Rigid registration by mutual information."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage, optimize

from qpanalysis.arrays import Floats, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, downsample_to_fit
from qpanalysis.segmentation.stains import mean_density

_SIDE_PX = 128
_BINS = 16
_START_ANGLES = 36
_STARTS_REFINED = 4


@dataclass(frozen=True)
class TissueSection:
    source: PixelSource
    tissue: shapely.Geometry  # in pixels
    background: Floats
    pixel_size_um: float


@dataclass(frozen=True)
class Rigid:
    """A turn about the origin from +x towards +y, then a shift."""

    angle_deg: float = 0.0
    x_um: float = 0.0
    y_um: float = 0.0

    def __call__(self, points_um: Floats) -> Floats:
        cos, sin = np.cos(np.radians(self.angle_deg)), np.sin(np.radians(self.angle_deg))
        return np.asarray(points_um @ np.array([[cos, sin], [-sin, cos]]) + [self.x_um, self.y_um])


def dice(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Twice the shared area over the sum of both areas."""
    return float(2 * first.intersection(second).area / (first.area + second.area))


def register_rigid(fixed: TissueSection, moving: TissueSection) -> Rigid:
    """The transform that takes µm on the moving slide to µm on the fixed one.

    A round core gives no hint of its angle, so the search starts from all round the circle.
    """
    if fixed.tissue.is_empty or moving.tissue.is_empty:
        raise AnalysisError("a section with no tissue cannot be registered")
    um = max(downsample_to_fit(s.tissue.bounds, _SIDE_PX) * s.pixel_size_um for s in (fixed, moving))
    (fixed_image, fixed_centre), (moving_image, moving_centre) = _portrait(fixed, um), _portrait(moving, um)

    def refine(
        start: Floats, fixed: Floats, moving: Floats, stride: int, step: float
    ) -> optimize.OptimizeResult:
        return optimize.minimize(
            lambda pose: -_mutual_information(fixed, moving, pose[0], pose[1], pose[2], stride),
            start,
            method="Nelder-Mead",
            options={"initial_simplex": start + step * np.eye(4, 3, -1), "xatol": step / 20, "fatol": np.inf},
        )

    # A pose is an angle in degrees and a shift in pixels: at the rim, a unit of either moves about as far.
    blurred = [ndimage.gaussian_filter(image, 2) for image in (fixed_image, moving_image)]
    angles = np.linspace(-180, 180, _START_ANGLES, endpoint=False)
    scores = np.array([_mutual_information(blurred[0], blurred[1], angle, 0.0, 0.0, 3) for angle in angles])
    peaks = np.flatnonzero(scores == ndimage.maximum_filter1d(scores, 3, mode="wrap"))
    starts = angles[peaks[np.argsort(-scores[peaks])[:_STARTS_REFINED]]]
    rough = [refine(np.array([angle, 0, 0]), blurred[0], blurred[1], 3, 5.0) for angle in starts]
    angle, *shift = refine(min(rough, key=lambda found: found.fun).x, fixed_image, moving_image, 1, 1.0).x

    turn = Rigid(float((180 - angle) % 360 - 180))
    x, y = fixed_centre - turn(moving_centre + np.array(shift) * um)
    return Rigid(turn.angle_deg, float(x), float(y))


def _portrait(section: TissueSection, um: float) -> tuple[Floats, Floats]:
    """The tissue's density from 0 to 1, on a square about its centroid; and that centroid in µm."""
    downsample = um / section.pixel_size_um
    side = int(_SIDE_PX * 1.25)
    centre = shapely.get_coordinates(section.tissue.centroid)[0]
    left, top = centre - side / 2 * downsample
    image = section.source.read((left, top, left + side * downsample, top + side * downsample), downsample)
    y, x = (np.indices((side, side)) + 0.5) * downsample
    shapely.prepare(section.tissue)
    inside = shapely.contains_xy(section.tissue, x + left, y + top)  # hides the neighbouring cores
    density = ndimage.gaussian_filter(mean_density(image, section.background) * inside, 1.0).astype(float)
    return np.clip(density / max(np.percentile(density, 99.5), 1e-6), 0, 1), centre * section.pixel_size_um


@compiled
def _mutual_information(
    fixed: Floats, moving: Floats, angle_deg: float, x: float, y: float, stride: int
) -> float:
    """Between each fixed pixel and the moving image where the pose, about the centre, takes that pixel."""
    side = fixed.shape[0]
    middle = (side - 1) / 2
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    joint = np.zeros((_BINS, _BINS + 1))
    for row in range(0, side, stride):
        for column in range(0, side, stride):
            u = cos * (column - middle) - sin * (row - middle) + middle + x
            v = sin * (column - middle) + cos * (row - middle) + middle + y
            level = 0.0
            if 0 <= u < side - 1 and 0 <= v < side - 1:
                c, r = int(u), int(v)
                upper = moving[r, c] + (u - c) * (moving[r, c + 1] - moving[r, c])
                lower = moving[r + 1, c] + (u - c) * (moving[r + 1, c + 1] - moving[r + 1, c])
                level = (upper + (v - r) * (lower - upper)) * (_BINS - 1)
            # Shared between two bins, so that the score changes smoothly with the pose.
            own, other = int(fixed[row, column] * (_BINS - 1) + 0.5), int(level)
            joint[own, other] += 1 - (level - other)
            joint[own, other + 1] += level - other
    total, of_fixed, of_moving = joint.sum(), joint.sum(axis=1), joint.sum(axis=0)
    information = 0.0
    for own in range(_BINS):
        for other in range(_BINS + 1):
            if joint[own, other] > 0:
                information += joint[own, other] * np.log(
                    joint[own, other] * total / of_fixed[own] / of_moving[other]
                )
    return float(information / total)
