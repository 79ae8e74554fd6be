"""A picture to check a transform by."""

import numpy as np

from qpanalysis.arrays import Rgb
from qpanalysis.registration.sections import Frame, Portrait, TissueSection
from qpanalysis.registration.transforms import Transform


def overlay(fixed: TissueSection, moving: TissueSection, transform: Transform, side_px: int = 512) -> Rgb:
    """A square about the fixed tissue: it in magenta, the moved section in green, and both in grey."""
    portrait = Portrait(fixed)
    frame = Frame(portrait.frames[0].centre, portrait.frames[0].span, side_px)
    own, other = portrait.view(frame)[0][0], Portrait(moving).view(frame, transform)[0][0]
    return np.asarray(255 * np.exp(-1.5 * np.dstack([other, own, other])), np.uint8)
