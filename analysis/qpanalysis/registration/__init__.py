"""Bringing serial sections into one frame, and knowing when that failed."""

from qpanalysis.registration.grids import GridMatch, Placement, match_cores, match_layouts
from qpanalysis.registration.groups import SectionGroups, group_sections
from qpanalysis.registration.pairs import Method, Registration, assess, register
from qpanalysis.registration.pictures import overlay
from qpanalysis.registration.sections import TissueSection
from qpanalysis.registration.transforms import Rigid, Transform
from qpanalysis.registration.verdict import Verdict, VerdictLimits, dice

__all__ = [
    "GridMatch",
    "Method",
    "Placement",
    "Registration",
    "Rigid",
    "SectionGroups",
    "TissueSection",
    "Transform",
    "Verdict",
    "VerdictLimits",
    "assess",
    "dice",
    "group_sections",
    "match_cores",
    "match_layouts",
    "overlay",
    "register",
]
