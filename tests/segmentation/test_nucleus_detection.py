import numpy as np
import pytest
import shapely
from pictures import Picture, glass, section
from scipy.spatial import KDTree

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import Stains, classify_by_dab, find_nuclei
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.shapes import centres
from qpanalysis.simulation import GLASS

HE, HDAB = (Stains(GLASS.astype(float), STANDARD_VECTORS[kind]) for kind in ("he", "hdab"))


def test_simulated_nuclei_are_found_with_their_dab():
    cut, picture, truth = section(positive_share=0.4)
    nuclei = find_nuclei(picture, picture.whole, HDAB, "hdab", 0.5)
    distance, nearest = KDTree(truth).query(centres(nuclei.nucleus))
    assert len(nuclei.nucleus) == pytest.approx(len(truth), rel=0.02)
    assert np.median(distance) < 0.5
    positive = classify_by_dab(nuclei.stain_means[:, 1], 0.2) == "Positive"
    assert np.mean(positive == cut.positive[nearest]) > 0.99
    assert shapely.is_valid(nuclei.cell).all()


def test_counts_hold_when_the_tile_size_changes():
    _, picture, _ = section()
    counts = [len(find_nuclei(picture, picture.whole, HE, "he", 0.5, tile_px=n).nucleus) for n in (200, 2048)]
    assert counts[0] == pytest.approx(counts[1], rel=0.005)


def test_glass_has_no_nuclei():
    picture = Picture(glass())
    assert len(find_nuclei(picture, picture.whole, HE, "he", 0.5).nucleus) == 0


def test_coarse_pixels_are_refused():
    picture = Picture(glass())
    with pytest.raises(AnalysisError, match="too coarse"):
        find_nuclei(picture, picture.whole, HE, "he", 4.0)
