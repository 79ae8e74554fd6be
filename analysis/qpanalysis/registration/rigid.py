"""Rigid registration by mutual information, as in Mi et al. 2021."""

import itertools

import numpy as np
from scipy import optimize, special

from qpanalysis.arrays import Floats, compiled
from qpanalysis.registration.rasters import blurred, gaussian
from qpanalysis.registration.sections import COARSEST_SIDE, Frame, Portrait
from qpanalysis.registration.transforms import Transform, turn

_LEVELS = 3
_BINS = 50
_ANGLE_STEP_DEG = 6
_UPRIGHT_WITHIN_DEG = 18
_START_SHIFTS_PX = (0, -2, 2, -4, 4, -6, 6)
_STARTS_REFINED = 4


def by_mutual_information(fixed: Portrait, moving: Portrait, scale: float) -> Transform:
    """From aligned centres and about upright, through three resolutions."""
    span = max(fixed.frames[0].span, moving.frames[0].span * scale)
    centres = fixed.frames[0].centre, moving.frames[0].centre
    # A pose is an angle in degrees and a shift in coarse pixels: at the rim, either moves about as far.
    poses: list[Floats] = []
    for level in range(min(_LEVELS, len(fixed.frames))):
        side = COARSEST_SIDE << level
        images = (
            _grey(fixed, Frame(centres[0], span, side)),
            _grey(moving, Frame(centres[1], span / scale, side)),
        )
        poses = poses or _best_starts(*images)
        poses = [min((_climb(*images, pose, level) for pose in poses), key=lambda found: found.fun).x]
    angle, *shift = poses[0]
    matched = centres[1] + np.array(shift) * span / scale / COARSEST_SIDE
    return Transform.about(scale * turn(-angle), matched, centres[0])


def _grey(portrait: Portrait, frame: Frame) -> Floats:
    """From 0 to 1, and NaN beyond the scan."""
    channels, scanned = portrait.view(frame)
    total, weight = blurred(np.array([channels[0] * scanned, scanned]), gaussian(1.0)).astype(float)
    grey = total / np.where(scanned, weight, np.nan)
    grey -= np.nanmin(grey)
    return np.asarray(grey / max(np.nanmax(grey), 1e-6))


def _best_starts(fixed: Floats, moving: Floats) -> list[Floats]:
    """The best shift at each of the best angles. This stands in for the paper's random jumps."""
    best = []
    for angle in range(-_UPRIGHT_WITHIN_DEG, _UPRIGHT_WITHIN_DEG + 1, _ANGLE_STEP_DEG):
        poses = [(angle, *shift) for shift in itertools.product(_START_SHIFTS_PX, repeat=2)]
        best.append(max((_mutual_information(fixed, moving, *pose), pose) for pose in poses))
    return [np.array(pose, float) for _, pose in sorted(best, reverse=True)[:_STARTS_REFINED]]


def _climb(fixed: Floats, moving: Floats, start: Floats, level: int) -> optimize.OptimizeResult:
    """By a simplex, which unlike the paper's evolutionary optimiser gives the same answer every time."""
    step, zoom = 4 / 4**level, 2**level
    return optimize.minimize(
        lambda pose: -_mutual_information(fixed, moving, pose[0], pose[1] * zoom, pose[2] * zoom),
        start,
        method="Nelder-Mead",
        options={"initial_simplex": start + step * np.eye(4, 3, -1), "xatol": 0.1 / zoom, "fatol": np.inf},
    )


def _mutual_information(fixed: Floats, moving: Floats, angle_deg: float, x: float, y: float) -> float:
    """Between each fixed pixel and the moving image where the pose, about the centre, takes that pixel."""
    joint, angle = np.zeros((_BINS, _BINS + 1)), np.radians(angle_deg)
    _count_pairs(fixed, moving, np.cos(angle), np.sin(angle), float(x), float(y), joint)
    joint /= max(joint.sum(), 1)
    of_fixed, of_moving, of_both = (special.entr(p).sum() for p in (joint.sum(1), joint.sum(0), joint))
    return float(of_fixed + of_moving - of_both)


@compiled
def _count_pairs(
    fixed: Floats, moving: Floats, cos: float, sin: float, x: float, y: float, joint: Floats
) -> None:
    side = len(fixed)
    middle = (side - 1) / 2
    for row in range(side):
        for column in range(side):
            u = cos * (column - middle) - sin * (row - middle) + middle + x
            v = sin * (column - middle) + cos * (row - middle) + middle + y
            if 0 <= u < side - 1 and 0 <= v < side - 1 and fixed[row, column] >= 0:
                c, r = int(u), int(v)
                upper = moving[r, c] + (u - c) * (moving[r, c + 1] - moving[r, c])
                lower = moving[r + 1, c] + (u - c) * (moving[r + 1, c + 1] - moving[r + 1, c])
                level = (upper + (v - r) * (lower - upper)) * (_BINS - 1)
                if level >= 0:
                    # Shared between two bins, so that the score changes smoothly with the pose.
                    own, other = int(fixed[row, column] * (_BINS - 1) + 0.5), int(level)
                    joint[own, other] += 1 - (level - other)
                    joint[own, other + 1] += level - other
