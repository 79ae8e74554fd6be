"""Registering one pair of sections, with a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from qpanalysis.errors import AnalysisError
from qpanalysis.registration.refinement import Fit, Model, refine, relaxed
from qpanalysis.registration.rigid import by_mutual_information
from qpanalysis.registration.search import likely_poses
from qpanalysis.registration.sections import Portrait, TissueSection, known_scale
from qpanalysis.registration.transforms import Transform
from qpanalysis.registration.verdict import Verdict, VerdictLimits, evidence_by_view, judge

Method = Literal["nonrigid", "affine", "rigid", "mi2021"]

_DEFAULT_LIMITS = VerdictLimits()
_BEYOND_DOUBT = 8.0  # evidence at which no other pose is tried
_POSES_AT_USUAL_SCALES = 4
_SCALE_STEPS = 2 ** (np.arange(-8, 9) / 8)


@dataclass(frozen=True)
class Registration:
    transform: Transform
    model: Model  # the freest that the evidence supported
    verdict: Verdict


def register(
    fixed: TissueSection,
    moving: TissueSection,
    method: Method = "nonrigid",
    limits: VerdictLimits = _DEFAULT_LIMITS,
) -> Registration:
    """Find the transform from the moving image's pixels to the fixed image's, and judge it.

    `mi2021` is the rigid method of Mi et al. 2021, for sections mounted at about the same angle. The others
    search every angle and both faces, and name the freest model that may be used.
    """
    if method not in get_args(Method):
        raise AnalysisError(f"there is no registration method {method!r}; use {', '.join(get_args(Method))}")
    portraits, scale = (Portrait(fixed), Portrait(moving)), known_scale(fixed, moving)
    if method == "mi2021":
        fit = Fit(by_mutual_information(*portraits, scale or 1.0))
    else:
        fit = _best_start(*portraits, scale, method)
        for frame in portraits[0].frames[2:]:
            fit = refine(*portraits, fit, frame, method, free_scale=scale is None)
            if method == "nonrigid":
                fit = relaxed(*portraits, fit, frame)
    return Registration(fit.transform, fit.model, judge(*portraits, fit.transform, limits))


def assess(
    fixed: TissueSection, moving: TissueSection, transform: Transform, limits: VerdictLimits = _DEFAULT_LIMITS
) -> Verdict:
    """The verdict on a transform from anywhere."""
    return judge(Portrait(fixed), Portrait(moving), transform, limits)


def _best_start(fixed: Portrait, moving: Portrait, scale: float | None, freest: Model) -> Fit:
    """Of the likely poses, each refined at the two coarsest resolutions, the one that agrees best."""
    tried = []
    for pose in _poses(fixed, moving, scale):
        fit = Fit(pose)
        for frame in fixed.frames[:2]:
            fit = refine(fixed, moving, fit, frame, freest, free_scale=scale is None)
        tried.append((max(evidence_by_view(fixed, moving, fit.transform, 2).values()), fit))
        if tried[-1][0] >= _BEYOND_DOUBT:
            break
    return max(tried, key=lambda entry: entry[0])[1]


def _poses(fixed: Portrait, moving: Portrait, scale: float | None) -> Iterator[Transform]:
    if scale:
        yield from likely_poses(fixed, moving, [scale])
        return
    # With no pixel size: equal pixels or equally wide tissues, and only then from half to twice as wide.
    as_wide = fixed.frames[0].span / moving.frames[0].span
    yield from likely_poses(fixed, moving, [1.0, as_wide])[:_POSES_AT_USUAL_SCALES]
    yield from likely_poses(fixed, moving, list(_SCALE_STEPS * as_wide))
