"""Fixed rules that give each detected cell a class."""

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Floats, Shapes
from qpanalysis.features.morphology import describe_shapes

_LARGEST_LYMPHOCYTE_UM2 = 28.0  # a disc 6 µm across
_SPINDLE_ELONGATION = 1.9


def classify_by_shape(nuclei_um: Shapes) -> NDArray[np.str_]:
    """For H&E: a spindle is `Stroma`, a small round nucleus `Immune`, and any other `Tumor`."""
    shape = describe_shapes(nuclei_um)
    rules = [shape["elongation"] >= _SPINDLE_ELONGATION, shape["area_um2"] <= _LARGEST_LYMPHOCYTE_UM2]
    return np.select(rules, ["Stroma", "Immune"], "Tumor")


def classify_by_dab(dab_density: Floats, threshold: float) -> NDArray[np.object_]:
    """`Positive` at or above the threshold and `Negative` below it. An unmeasured cell has no class."""
    classes = np.where(dab_density >= threshold, "Positive", "Negative").astype(object)
    classes[np.isnan(dab_density)] = None
    return classes
