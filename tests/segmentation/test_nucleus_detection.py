import numpy as np
import onnx
import pytest
import shapely
from onnx import helper, numpy_helper
from pictures import HDAB, HE, glass, section
from scipy.spatial import KDTree

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import (
    Network,
    bundled_network,
    dab_grades,
    default_detector,
    estimate_background,
    estimate_stains,
    find_nuclei,
    measure_stains,
)
from qpanalysis.shapes import centres
from qpanalysis.simulation import Picture
from qpbridge.slides import Slide

both_detectors = pytest.mark.parametrize("detector", ["network", "watershed"])


@both_detectors
@pytest.mark.parametrize("um", [0.5, 0.35])
def test_simulated_nuclei_are_found_with_their_size_and_dab(detector, um):
    cut, picture, truth = section(um, positive_share=0.4)
    nuclei = find_nuclei(picture, picture.outline, HDAB, "hdab", um, detector=detector)
    distance, nearest = KDTree(truth).query(centres(nuclei.nucleus))
    assert len(nuclei.nucleus) == pytest.approx(len(truth), rel=0.03)
    assert np.median(distance) * um < 0.3
    areas = np.bincount(cut.labels.ravel())[1:]
    assert np.median(shapely.area(nuclei.nucleus) / areas[nearest]) == pytest.approx(1, abs=0.12)
    positive = dab_grades(nuclei.stain_means[:, 1], [0.2]) == 1
    assert np.mean(positive == cut.positive[nearest]) > 0.98
    assert shapely.is_valid([nuclei.nucleus, nuclei.cell]).all()
    assert shapely.covers(shapely.buffer(nuclei.cell, 1e-6), nuclei.nucleus).all()


def test_cells_hardly_overlap_and_are_measured_as_a_users_would_be():
    _, picture, _ = section()
    nuclei = find_nuclei(picture, picture.outline, HE, "he", 0.5, expansion_um=5)
    assert shapely.union_all(nuclei.cell).area == pytest.approx(shapely.area(nuclei.cell).sum(), rel=0.01)
    again = measure_stains(picture, nuclei.nucleus, nuclei.cell, HE, "he", 0.5)
    np.testing.assert_allclose(again, nuclei.intensities, atol=1e-6)


@both_detectors
@pytest.mark.data
def test_counts_hold_when_the_tile_size_changes(data, detector):
    slide = Slide(data / "tiles/bladder/TCGA-BL-A3JM-01Z-00-DX10002.png")
    stains = estimate_stains(slide, estimate_background(slide), "he", 0.5)
    small, large = (
        len(
            find_nuclei(
                slide, shapely.box(9, 7, 700, 700), stains, "he", 0.5, detector=detector, tile_px=n
            ).nucleus
        )
        for n in (200, 2048)
    )
    assert large > 300
    assert small == pytest.approx(large, rel=0.005)


@both_detectors
@pytest.mark.parametrize("noise", [0, 4])
def test_glass_has_no_nuclei_even_beside_unscanned_black(detector, noise):
    pixels = glass(noise=noise)
    pixels[:150, :150] = 0
    picture = Picture(pixels)
    nuclei = find_nuclei(picture, picture.outline, HE, "he", 0.5, detector=detector)
    assert nuclei.intensities.shape == (0, 10)


@pytest.mark.parametrize("region", [shapely.Polygon(), shapely.box(-50, 0, 0, 50)])
def test_a_region_outside_the_image_has_no_nuclei(region):
    assert find_nuclei(section()[1], region, HE, "he", 0.5).stain_means.shape == (0, 2)


def test_coarse_pixels_are_refused():
    picture = Picture(glass())
    with pytest.raises(AnalysisError, match="too coarse"):
        find_nuclei(picture, picture.outline, HE, "he", 4.0)


def test_the_default_detector():
    assert {default_detector(kind, um) for kind in ("he", "hdab") for um in (0.2, 0.504)} == {"network"}
    assert default_detector("he", 1.0) == default_detector("hdab", 0.25, "membrane") == "watershed"


def test_the_bundled_network_is_small_and_has_only_layers_that_opencv_runs():
    model = onnx.load_from_string(bundled_network().onnx)
    assert model.ByteSize() < 5e6
    assert {node.op_type for node in model.graph.node} <= {
        "Conv",
        "Relu",
        "Resize",
        "Concat",
        "Sigmoid",
        "Constant",
    }


def model_of_one_layer(weights, biases):
    """Its channels are linear in each pixel's colour, on a grid of 1."""
    constants = [
        numpy_helper.from_array(np.float32(a), n) for a, n in ((weights[..., None, None], "w"), (biases, "b"))
    ]
    source, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w", "b"], ["y"])], "g", [source], [result], constants
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7
    ).SerializeToString()


def test_a_users_model_is_read_as_qupath_reads_it():
    pixels = glass(noise=0)
    pixels[100, 60] = (60, 60, 60)
    weights = np.zeros((7, 3))
    weights[0, 0] = -0.2
    model = Network(model_of_one_layer(weights, [0.45, 8, 6, 4, 2, 50, 50]), classes=2)
    picture = Picture(pixels)
    (nucleus,) = find_nuclei(picture, picture.outline, HE, "he", 0.5, detector=model).nucleus
    np.testing.assert_allclose(nucleus.bounds, (60 - 4, 100 - 2, 60 + 8, 100 + 6), atol=0.01)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a model", "does not run"),
        (model_of_one_layer(np.zeros((2, 3)), [0, 0]), "turns"),
        (model_of_one_layer(np.zeros((9, 3)), [-3] * 9), "not a probability"),
    ],
    ids=["text", "no rays", "logits"],
)
def test_a_model_of_another_kind_is_refused(content, message):
    picture = Picture(glass())
    with pytest.raises(AnalysisError, match=message):
        find_nuclei(picture, picture.outline, HE, "he", 0.5, detector=Network(content))
