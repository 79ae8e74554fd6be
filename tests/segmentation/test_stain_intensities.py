import numpy as np
import pandas as pd
import pytest
import shapely
from pictures import HDAB
from scipy import ndimage

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import (
    borderline_cells,
    dab_column,
    dab_grades,
    grow_cells,
    measure_stains,
)
from qpanalysis.simulation import Picture
from qpbridge.detection import dab_classes
from qpbridge.objects.classes import ihc_scores

PIXELS = np.random.default_rng(0).integers(20, 240, (90, 1200, 3), np.uint8)


def measure(nuclei, cells):
    return measure_stains(
        Picture(PIXELS), np.array(nuclei, object), np.array(cells, object), HDAB, "hdab", 0.5
    )


def test_compartments_agree_with_masks_for_awkward_outlines():
    generator = np.random.default_rng(1)
    blobs = [shapely.points(generator.normal([x, 45], 6, (4, 2))) for x in (3, 300, 700, 1024, 1100)]
    nuclei = [
        shapely.union_all(shapely.buffer(points, 4)).difference(points[0].buffer(2)) for points in blobs
    ]
    cells = [nucleus.convex_hull.buffer(5) for nucleus in nuclei]
    table, dab = measure(nuclei, cells), HDAB.separate(PIXELS)[1]
    y, x = np.indices(dab.shape) + 0.5
    for row, outlines in enumerate(zip(nuclei, cells, strict=True)):
        nucleus, cell = (shapely.contains_xy(outline, x, y) for outline in outlines)
        masks = {"nucleus": nucleus, "cytoplasm": cell & ~nucleus, "cell": cell}
        if row > 0:  # the first is cut by the image's edge, which is no membrane
            masks["membrane"] = cell & ~ndimage.binary_erosion(cell)
        for compartment, mask in masks.items():
            assert table[dab_column(compartment)][row] == pytest.approx(dab[mask].mean(), abs=1e-5)
        assert table["Nucleus: DAB OD std dev"][row] == pytest.approx(dab[nucleus].std(ddof=1), abs=1e-5)


def test_what_cannot_be_measured_is_nan():
    box, outside, huge = shapely.box(5, 5, 15, 15), shapely.box(-30, 0, -20, 9), shapely.box(0, 0, 900, 80)
    known = (
        measure([box, None, None, outside, huge], [None, box, None, outside, huge])
        .filter(regex="DAB OD mean")
        .notna()
    )
    assert known.to_numpy().tolist() == [[1, 0, 0, 0], [0, 0, 1, 1], [0] * 4, [0] * 4, [0] * 4]
    assert measure([], []).shape == (0, 10)


def test_grown_cells_meet_halfway():
    nuclei = np.array([shapely.box(0, 0, 4, 4), shapely.box(6, 0, 10, 4), None])
    first, second, none = grow_cells(nuclei, 3)
    assert (first.bounds, second.bounds, none) == ((-3, -3, 5, 7), (5, -3, 13, 7), None)


def scores(dab, thresholds=(0.2, 0.4, 0.6)):
    return ihc_scores(dab_classes(pd.Series(dab), thresholds).value_counts().to_dict())


def test_scores_by_hand():
    dab = np.array([0.0, 0.19, 0.2, 0.45, 0.9, np.nan])
    np.testing.assert_array_equal(dab_grades(dab), [0, 0, 1, 2, 3, np.nan])
    assert scores(dab) == {"positive_cells": 3, "percent_positive": 60, "h_score": 120}
    assert scores(dab, [0.2]) == {"positive_cells": 3, "percent_positive": 60}
    assert scores(dab[5:]) == {}
    assert [rows.tolist() for rows in borderline_cells(dab[::-1], 0.4, 2)] == [[4, 3], [2, 1]]
    with pytest.raises(AnalysisError, match="rising order"):
        dab_grades(dab, [0.4, 0.2])
