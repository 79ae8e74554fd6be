"""The built-in engine: from pixels to cores, tissue, stains and typed cells."""

from qpanalysis.segmentation.agreement import Agreement, MarkedField, check_segmentation, match_marks
from qpanalysis.segmentation.cell_types import classify_by_shape, he_classifier, label_cells
from qpanalysis.segmentation.classifier import (
    CellClassifier,
    HeldOutAccuracy,
    held_out_accuracy,
    train_cell_classifier,
)
from qpanalysis.segmentation.cores import CoreGrid, find_cores
from qpanalysis.segmentation.descriptors import cell_features
from qpanalysis.segmentation.ihc import DAB_THRESHOLDS, borderline_cells, dab_grades
from qpanalysis.segmentation.intensities import (
    Compartment,
    dab_column,
    grow_cells,
    intensity_names,
    measure_stains,
)
from qpanalysis.segmentation.network import BUNDLED_NETWORK, Network, bundled_network
from qpanalysis.segmentation.nuclei import Detector, Nuclei, default_detector, find_nuclei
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
    "BUNDLED_NETWORK",
    "DAB_THRESHOLDS",
    "Agreement",
    "CellClassifier",
    "Compartment",
    "CoreGrid",
    "Detector",
    "HeldOutAccuracy",
    "MarkedField",
    "Network",
    "Nuclei",
    "StainKind",
    "Stains",
    "borderline_cells",
    "bundled_network",
    "cell_features",
    "check_segmentation",
    "classify_by_shape",
    "dab_column",
    "dab_grades",
    "default_detector",
    "estimate_background",
    "estimate_stains",
    "find_cores",
    "find_nuclei",
    "find_tissue",
    "grow_cells",
    "guess_stain_kind",
    "he_classifier",
    "held_out_accuracy",
    "intensity_names",
    "label_cells",
    "match_marks",
    "measure_stains",
    "stain_problems",
    "train_cell_classifier",
]
