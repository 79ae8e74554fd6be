"""Classes for detected cells that need no training by the user, and labels from the user's marks."""

import functools
import json
from importlib import resources

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from qpanalysis.arrays import Shapes
from qpanalysis.features.morphology import describe_shapes
from qpanalysis.segmentation.agreement import match_marks
from qpanalysis.segmentation.classifier import CellClassifier

_LARGEST_LYMPHOCYTE_UM2 = 28.0  # a disc 6 µm across
_SPINDLE_ELONGATION = 1.9


@functools.cache
def he_classifier() -> CellClassifier:
    """The shipped classifier of H&E cells as `Tumor`, `Immune` or `Stroma`."""
    return CellClassifier.from_dict(json.loads((resources.files(__package__) / "he_cells.json").read_bytes()))


def label_cells(nuclei_um: Shapes, marks_um: Shapes, classes: ArrayLike) -> NDArray[np.object_]:
    """Each cell's class by the user's marks, or None. Points overrule areas, and small areas large ones."""
    parts, owners = shapely.get_parts(marks_um, return_index=True)
    names, labels = np.asarray(classes, object)[owners], np.full(len(nuclei_um), None, object)
    areas, cells = shapely.STRtree(shapely.centroid(nuclei_um)).query(parts, "contains")
    smallest_first = np.argsort(shapely.area(parts)[areas], kind="stable")
    covered, first = np.unique(cells[smallest_first], return_index=True)
    labels[covered] = names[areas[smallest_first][first]]
    points = shapely.get_dimensions(parts) == 0
    paired = match_marks(parts[points], nuclei_um)
    labels[paired[paired >= 0]] = names[points][paired >= 0]
    return labels


def classify_by_shape(nuclei_um: Shapes) -> NDArray[np.str_]:
    """For H&E: a spindle is `Stroma`, a small round nucleus `Immune`, and any other `Tumor`."""
    shape = describe_shapes(nuclei_um)
    rules = [shape["elongation"] >= _SPINDLE_ELONGATION, shape["area_um2"] <= _LARGEST_LYMPHOCYTE_UM2]
    return np.select(rules, ["Stroma", "Immune"], "Tumor")
