"""The built-in engine: from pixels to cores, tissue, stains and typed nuclei."""

from qpanalysis.segmentation.cell_types import classify_by_dab, classify_by_shape
from qpanalysis.segmentation.cores import CoreGrid, find_cores
from qpanalysis.segmentation.nuclei import Nuclei, find_nuclei
from qpanalysis.segmentation.stains import (
    StainKind,
    Stains,
    estimate_background,
    estimate_stains,
    guess_stain_kind,
    stain_problems,
)
from qpanalysis.segmentation.tissue import find_tissue

__all__ = [
    "CoreGrid",
    "Nuclei",
    "StainKind",
    "Stains",
    "classify_by_dab",
    "classify_by_shape",
    "estimate_background",
    "estimate_stains",
    "find_cores",
    "find_nuclei",
    "find_tissue",
    "guess_stain_kind",
    "stain_problems",
]
