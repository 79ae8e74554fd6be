"""The segmentation check: detected nuclei against a person's marks in sample fields."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.sparse import csgraph

from qpanalysis.arrays import Integers, Shapes
from qpanalysis.errors import AnalysisError


@dataclass(frozen=True)
class MarkedField:
    """A field in which every nucleus was marked, by a point or an outline. All in µm."""

    outline_um: shapely.Geometry
    marks_um: Shapes
    nuclei_um: Shapes  # as detected; those outside the field are left out


@dataclass(frozen=True)
class Agreement:
    fields: pd.DataFrame  # a row a field: marked, detected, matched, precision, recall
    precision: float
    recall: float
    f1: float
    pearson: float  # of the counts; NaN with fewer than three fields, or equal counts
    spearman: float


def match_marks(marks_um: Shapes, nuclei_um: Shapes, tolerance_um: float = 2.0) -> Integers:
    """For each mark its nucleus, or -1. Pairs are one to one, as many as can be, and then the closest.

    A point pairs with a nucleus that it lies in or within the tolerance of. An outline needs an
    intersection over union above a half.
    """
    marks_um, nuclei_um = shapely.make_valid(marks_um), shapely.make_valid(nuclei_um)
    marks, nuclei = shapely.STRtree(nuclei_um).query(marks_um, "dwithin", tolerance_um)
    first, second = marks_um[marks], nuclei_um[nuclei]
    shared = shapely.area(shapely.intersection(first, second))
    near = (shapely.area(first) == 0) | (3 * shared > shapely.area(first) + shapely.area(second))
    costs = 1 + shapely.distance(shapely.centroid(first), shapely.centroid(second))[near]
    pairs = sparse.csr_array((costs, (marks[near], nuclei[near])), (len(marks_um), len(nuclei_um)))
    # Each mark may go unpaired instead, at a cost above that of any pairing.
    unpaired = (costs.sum() + 1) * sparse.eye_array(len(marks_um))
    _, chosen = csgraph.min_weight_full_bipartite_matching(sparse.hstack([pairs, unpaired], "csr"))
    return np.where(chosen < len(nuclei_um), chosen, -1)


def check_segmentation(fields: Mapping[str, MarkedField], tolerance_um: float = 2.0) -> Agreement:
    if not fields:
        raise AnalysisError("there are no marked fields; mark every nucleus in a few small annotations")
    counts = [_count(field, tolerance_um) for field in fields.values()]
    table = pd.DataFrame(counts, index=list(fields), columns=["marked", "detected", "matched"])
    marked, detected, matched = table.sum().to_numpy(float)
    pearson, spearman = (
        float(table.corr(method, min_periods=3).loc["marked", "detected"])
        for method in ("pearson", "spearman")
    )
    table = table.assign(precision=table.matched / table.detected, recall=table.matched / table.marked)
    with np.errstate(invalid="ignore"):
        precision, recall, f1 = (matched / np.array([detected, marked, (marked + detected) / 2])).tolist()
    return Agreement(table, precision, recall, f1, pearson, spearman)


def _count(field: MarkedField, tolerance_um: float) -> tuple[int, int, int]:
    # A set of points, as QuPath stores them, is so many marks.
    sets = shapely.get_dimensions(field.marks_um) == 0
    marks = np.concatenate([shapely.get_parts(field.marks_um[sets]), field.marks_um[~sets]])
    marks = marks[shapely.intersects(field.outline_um, shapely.centroid(marks))]
    paired = match_marks(marks, field.nuclei_um, tolerance_um)
    counted = shapely.intersects(field.outline_um, shapely.centroid(field.nuclei_um))
    counted[paired[paired >= 0]] = True  # a nucleus on the border goes with its mark
    return len(marks), int(counted.sum()), int(np.sum(paired >= 0))
