"""The bundled network in QuPath's StarDist extension, against the built-in detector."""

import numpy as np
import pandas as pd
import pytest
import shapely
from simulated_slides import simulate_tma

from qpanalysis import segmentation
from qpbridge.detection import dab_classes
from qpbridge.objects.table import object_table
from qpbridge.qupath.headless import Job, Step, run_jobs
from qpbridge.slides import Slide

pytestmark = pytest.mark.qupath


def by_both(path, kind, um, region):
    """QuPath's cells, the built-in detector's nuclei, and for each cell its nucleus or -1."""
    stardist = Step("stardist", {"model": segmentation.BUNDLED_NETWORK})
    window = object_table({"object_id": ["window"], "object_type": "annotation", "outline": [region]})
    [outcome] = run_jobs([Job(path, [Step("estimate_stains", {"kind": kind}), stardist], um, window)])
    if "extension is not installed" in str(outcome.error):
        pytest.skip("the StarDist extension is not installed in this QuPath")
    assert outcome.error is None
    cells, slide = outcome.objects.query("object_type == 'cell'"), Slide(path)
    stains = segmentation.estimate_stains(slide, segmentation.estimate_background(slide), kind, um)
    ours = segmentation.find_nuclei(slide, region, stains, kind, um)
    return cells, ours, segmentation.match_marks(cells["nucleus"].to_numpy(), ours.nucleus)


def test_a_simulated_core_gets_the_same_cells_and_classes(tmp_path):
    tma = simulate_tma(tmp_path / "Ki-67.tif", ["o"], 200, 0.5, 0.4)
    cells, ours, paired = by_both(tma.path, "hdab", 0.5, shapely.Point(tma.centres["A-1"]).buffer(220))
    assert len(cells) == pytest.approx(len(tma.nuclei), rel=0.03)
    assert np.mean(paired >= 0) > 0.97
    theirs, same = cells[paired >= 0], paired[paired >= 0]
    classes = dab_classes(pd.Series(ours.stain_means[same, 1], theirs.index), [0.2])
    assert np.mean(theirs["classification"] == classes) > 0.98
    shift = shapely.distance(theirs["nucleus"].centroid.to_numpy(), shapely.centroid(ours.nucleus[same]))
    assert np.median(shift) < 0.5


@pytest.mark.data
def test_real_tissue_gets_about_the_same_nuclei(data):
    path = data / "nuclei/monuseg/TCGA-CU-A0YN-01A-02-BSB.png"
    cells, ours, paired = by_both(path, "he", 0.25, shapely.box(0, 0, 1000, 1000))
    assert len(cells) == pytest.approx(len(ours.nucleus), rel=0.1)
    assert 2 * np.sum(paired >= 0) / (len(cells) + len(ours.nucleus)) > 0.88
    assert cells["nucleus"].area.median() == pytest.approx(np.median(shapely.area(ours.nucleus)), rel=0.1)
