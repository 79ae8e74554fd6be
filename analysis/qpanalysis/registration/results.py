"""What a transform gives: a picture to check it by, and the tissue that sections share."""

from collections.abc import Iterable

import numpy as np
import shapely

from qpanalysis.arrays import Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.registration.pairs import Registration
from qpanalysis.registration.sections import Frame, Portrait, TissueSection
from qpanalysis.registration.transforms import Transform
from qpanalysis.shapes import area_of


def overlay(fixed: TissueSection, moving: TissueSection, transform: Transform, side_px: int = 512) -> Rgb:
    """A square about the fixed tissue: it in magenta, the moved section in green, and both in grey."""
    portrait = Portrait(fixed)
    frame = Frame(portrait.frames[0].centre, portrait.frames[0].span, side_px)
    own, other = portrait.view(frame)[0][0], Portrait(moving).view(frame, transform)[0][0]
    return np.asarray(255 * np.exp(-1.5 * np.dstack([other, own, other])), np.uint8)


def shared_tissue(
    reference: TissueSection, registered: Iterable[tuple[TissueSection, Registration]]
) -> shapely.Geometry:
    """The tissue that every section holds, in the reference's pixels: the window for spatial features."""
    shared = reference.tissue
    for section, registration in registered:
        if not registration.verdict.passed:
            raise AnalysisError(f"a failed registration cannot be used: {registration.verdict.reason}")
        shared = shared.intersection(area_of(registration.transform.shapes_to_fixed(section.tissue)))
    return area_of(shared)
