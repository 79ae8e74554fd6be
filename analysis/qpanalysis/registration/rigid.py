"""Rigid registration by mutual information, as in Mi et al. 2021."""

import numpy as np
from scipy import ndimage, optimize

from qpanalysis.arrays import Floats, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.registration.sections import COARSEST_SIDE, Frame, Portrait, TissueSection
from qpanalysis.registration.transforms import Rigid, Transform, turn

_LEVELS = 3
_BINS = 50
_START_ANGLES = 36
_STARTS_REFINED = 4


def register_rigid(fixed: TissueSection, moving: TissueSection) -> Rigid:
    """The transform that takes µm on the moving slide to µm on the fixed one, at any angle."""
    if fixed.pixel_size_um is None or moving.pixel_size_um is None:
        raise AnalysisError("a transform in µm needs both pixel sizes; give them, or use register")
    scale = moving.pixel_size_um / fixed.pixel_size_um
    found = by_mutual_information(Portrait(fixed), Portrait(moving), scale, any_angle=True)
    return Rigid(found.angle_deg, *(found.shift * fixed.pixel_size_um).tolist())


def by_mutual_information(fixed: Portrait, moving: Portrait, scale: float, *, any_angle: bool) -> Transform:
    """From aligned centres, through three resolutions. The paper starts upright; `any_angle` does not."""
    span = max(fixed.frames[0].span, moving.frames[0].span * scale)
    centres = fixed.frames[0].centre, moving.frames[0].centre
    # A pose is an angle in degrees and a shift in coarse pixels: at the rim, either moves about as far.
    poses: list[Floats] = [np.zeros(3)]
    for level in range(min(_LEVELS, len(fixed.frames))):
        side = COARSEST_SIDE << level
        images = (
            _grey(fixed, Frame(centres[0], span, side)),
            _grey(moving, Frame(centres[1], span / scale, side)),
        )
        if any_angle and level == 0:
            poses = _best_angles(*images)
        poses = [min((_climb(*images, pose, level) for pose in poses), key=lambda found: found.fun).x]
    angle, *shift = poses[0]
    matched = centres[1] + np.array(shift) * span / scale / COARSEST_SIDE
    return Transform.about(scale * turn(-angle), matched, centres[0])


def _grey(portrait: Portrait, frame: Frame) -> Floats:
    grey = ndimage.gaussian_filter(portrait.view(frame)[0][0], 1.0).astype(float)
    return np.asarray((grey - grey.min()) / max(np.ptp(grey), 1e-6))


def _best_angles(fixed: Floats, moving: Floats) -> list[Floats]:
    angles = np.linspace(-180, 180, _START_ANGLES, endpoint=False)
    scores = np.array([_mutual_information(fixed, moving, angle, 0.0, 0.0) for angle in angles])
    peaks = np.flatnonzero(scores == ndimage.maximum_filter1d(scores, 3, mode="wrap"))
    return [np.array([angle, 0, 0]) for angle in angles[peaks[np.argsort(-scores[peaks])[:_STARTS_REFINED]]]]


def _climb(fixed: Floats, moving: Floats, start: Floats, level: int) -> optimize.OptimizeResult:
    """By a simplex, which unlike the paper's evolutionary optimiser gives the same answer every time."""
    step, zoom = 4 / 4**level, 2**level
    return optimize.minimize(
        lambda pose: -_mutual_information(fixed, moving, pose[0], pose[1] * zoom, pose[2] * zoom),
        start,
        method="Nelder-Mead",
        options={"initial_simplex": start + step * np.eye(4, 3, -1), "xatol": 0.1 / zoom, "fatol": np.inf},
    )


@compiled
def _mutual_information(fixed: Floats, moving: Floats, angle_deg: float, x: float, y: float) -> float:
    """Between each fixed pixel and the moving image where the pose, about the centre, takes that pixel."""
    side = fixed.shape[0]
    middle = (side - 1) / 2
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    joint = np.zeros((_BINS, _BINS + 1))
    for row in range(side):
        for column in range(side):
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
