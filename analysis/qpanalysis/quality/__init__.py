"""Whether a section of a core is fit to measure."""

from qpanalysis.quality.artefacts import blurred_share, folded_share, measure_section
from qpanalysis.quality.limits import QualityLimits, area_variation, judge_sections

__all__ = [
    "QualityLimits",
    "area_variation",
    "blurred_share",
    "folded_share",
    "judge_sections",
    "measure_section",
]
