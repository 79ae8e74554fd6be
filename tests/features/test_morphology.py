import numpy as np
import pytest
import shapely
from shapely import affinity
from skimage import measure

from qpanalysis.features import Sample, describe_shapes, find_feature_set


def blob(radius, vertices=720):
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    return shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * radius(angles)[:, None])


CIRCLE = blob(lambda t: np.full_like(t, 5))
ELLIPSE = affinity.scale(CIRCLE, 1.6, 0.8)
CLOVER = blob(lambda t: 6 + 2 * np.cos(3 * t))
KIDNEY = shapely.Point(0, 0).buffer(5).difference(shapely.Point(5.5, 0).buffer(3)).buffer(-1).buffer(1)
CORNER = shapely.Polygon([(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)])


def random_shapes(count):
    generator = np.random.default_rng(0)
    return [
        blob(lambda t: 4 + generator.uniform(0, 2, len(t)), generator.integers(3, 40)) for _ in range(count)
    ]


def mask_of(shape, pixel_um):
    x, y = np.meshgrid(*[np.arange(-10, 10, pixel_um) + 0.113] * 2)
    return shapely.contains_xy(shape, x, y), x, y


def staircase(shape, pixel_um):
    inside, _x, _y = mask_of(shape, pixel_um)
    row, column = np.nonzero(inside)
    traced = shapely.union_all(shapely.box(column, row, column + 1, row + 1))
    return affinity.scale(traced, pixel_um, pixel_um)


def contour(shape, pixel_um):
    return shapely.Polygon(measure.find_contours(mask_of(shape, pixel_um)[0] * 1.0, 0.5)[0] * pixel_um)


@pytest.mark.parametrize(
    ("shape", "tolerance", "expected"),
    [
        (
            affinity.rotate(shapely.box(0, 0, 8, 6), 25),
            1e-9,
            {
                "area_um2": 48,
                "perimeter_um": 28,
                "solidity": 1,
                "convexity": 1,
                "max_diameter_um": 10,
                "min_diameter_um": 6,
            }
            | {
                "elongation": 4 / 3,
                "polar_moment_um4": 400,
                "orientation_deg": 25,
                "protrusions": 4,
                "indentations": 0,
            },
        ),
        (
            CORNER,
            1e-9,
            {
                "area_um2": 3,
                "perimeter_um": 8,
                "hull_area_um2": 3.5,
                "hull_perimeter_um": 6 + 2**0.5,
                "solidity": 6 / 7,
            }
            | {"convexity": (6 + 2**0.5) / 8, "circularity": 3 * np.pi / 16, "polar_moment_um4": 11 / 6},
        ),
        (
            CIRCLE,
            1e-3,
            {
                "circularity": 1,
                "elongation": 1,
                "polar_moment_um4": np.pi * 5**4 / 2,
                "orientation_deg": np.nan,
            }
            | {
                "curvature_mean_per_um": 0.2,
                "curvature_min_per_um": 0.2,
                "curvature_max_per_um": 0.2,
                "protrusions": 0,
            },
        ),
        (ELLIPSE, 1e-3, {"elongation": 2, "polar_moment_um4": np.pi * 32 * 80 / 4, "protrusions": 2}),
        (
            affinity.scale(ELLIPSE, 4, 4),
            0.05,  # smoothing blunts the tips
            {"curvature_max_per_um": 1 / 8, "curvature_min_per_um": 1 / 64},
        ),
        (CLOVER, 0, {"protrusions": 3, "indentations": 3}),
        (KIDNEY, 0, {"indentations": 1}),
    ],
)
def test_closed_forms(shape, tolerance, expected):
    row = describe_shapes([shape]).iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=tolerance, nan_ok=True)


def test_convex_shapes_agree_with_shapely():
    hulls = shapely.convex_hull(random_shapes(60))
    hulls = hulls[shapely.get_num_coordinates(hulls) > 6]  # fewer sides give rectangles that tie
    table = describe_shapes(hulls)
    corners = shapely.get_coordinates(shapely.oriented_envelope(hulls)).reshape(-1, 5, 2)
    sides = np.linalg.norm(np.diff(corners, axis=1), axis=2)
    np.testing.assert_allclose(table["perimeter_um"], shapely.length(hulls))
    np.testing.assert_allclose(table["hull_area_um2"], shapely.area(hulls))
    np.testing.assert_allclose(table["elongation"], sides.max(axis=1) / sides.min(axis=1))


@pytest.mark.parametrize("shape", [affinity.scale(s, 5, 5) for s in (CIRCLE, CLOVER, KIDNEY)])
def test_fractal_dimension_agrees_with_counting_boxes(shape):
    generator = np.random.default_rng(0)
    points = shapely.get_coordinates(shape.segmentize(0.1)) - shapely.get_coordinates(shape.centroid)
    points = points.view(complex).ravel() / (2 * np.hypot(*points.T).max()) * 46
    counts = []
    for side in (4, 16):
        turned = points / side * np.exp(2j * np.pi * generator.random((300, 1)))
        placed = turned + generator.random((300, 2)).view(complex)
        counts.append(np.mean([len(np.unique(np.floor(z.real) * 100 + np.floor(z.imag))) for z in placed]))
    expected = np.log(counts[0] / counts[1]) / np.log(4)
    assert describe_shapes([shape])["fractal_dimension"][0] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    "change",
    [
        lambda s: affinity.translate(s, 40_000, -9_000),
        lambda s: affinity.rotate(s, 37),
        lambda s: affinity.scale(s, -1, 1),
        lambda s: s.segmentize(0.11),
        lambda s: shapely.Polygon(np.roll(s.exterior.coords[:-1], 2, axis=0).repeat(2, axis=0)),
    ],
    ids=["position", "rotation", "mirror", "more vertices", "another start, and repeats"],
)
def test_descriptors_do_not_change_with(change):
    shapes = [*random_shapes(40), CORNER, staircase(KIDNEY, 0.5), contour(CLOVER, 0.5)]
    before, after = (describe_shapes(s).iloc[:, :18] for s in (shapes, [change(s) for s in shapes]))
    np.testing.assert_allclose(after, before, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("trace", [staircase, contour])
@pytest.mark.parametrize("pixel_um", [0.125, 0.25, 0.5])
@pytest.mark.parametrize("shape", [CIRCLE, affinity.rotate(ELLIPSE, 20), CLOVER, KIDNEY])
def test_traced_masks_measure_as_the_shape_they_show(shape, pixel_um, trace):
    table = describe_shapes([shape, trace(shape, pixel_um)])
    true, traced = table.iloc[0], table.iloc[1]
    close = ["perimeter_um", "solidity", "convexity", "max_diameter_um", "fractal_dimension"]
    close += ["curvature_mean_per_um", "indentations"]
    assert traced[close].to_dict() == pytest.approx(true[close].to_dict(), rel=max(0.03, pixel_um / 10))
    assert traced["circularity"] == pytest.approx(true["circularity"], rel=0.04)
    assert traced["curvature_sd_per_um"] == pytest.approx(true["curvature_sd_per_um"], abs=0.05)


def test_shapes_without_area_are_missing():
    flat = shapely.Polygon([(0, 0), (1, 1), (2, 2)])
    shapes = [None, shapely.Point(0, 0), shapely.Polygon(), flat, CIRCLE.exterior]
    assert describe_shapes(shapes).isna().all(axis=None)
    nothing = Sample(CIRCLE, np.empty((0, 2)), nuclei_um=[])
    assert np.isnan([*find_feature_set("morphology").compute(nothing).features.values()]).all()


def test_awkward_outlines_keep_their_area_and_describe_their_largest_part():
    bow_tie = shapely.Polygon([(0, 0), (4, 4), (4, 0), (0, 4)])
    square, speck = shapely.box(0, 0, 4, 4), shapely.box(1, 1, 2, 2)
    table = describe_shapes([bow_tie, square - speck, square | affinity.translate(speck, 9)])
    assert table["area_um2"].tolist() == [8, 15, 17]
    assert table["perimeter_um"].tolist() == pytest.approx([4 + 4 * 2**0.5, 16, 16])


def test_summaries_overall_and_by_class():
    squares = shapely.box(0, 0, [2, 4, 6], [2, 4, 6])
    sample = Sample(shapely.box(0, 0, 9, 9), np.ones((3, 2)), ["A", "A", "B"], ["A", "B", "C"], squares)
    features = find_feature_set("morphology").compute(sample).features
    assert len(features) == 18 * 4 * 4
    assert features["morphology.area_um2.max"] == 36
    assert features["morphology.area_um2.A.mean"] == 10
    assert features["morphology.area_um2.A.cov"] == pytest.approx(72**0.5 / 10)
    assert np.isnan([features["morphology.area_um2.B.cov"], features["morphology.area_um2.C.mean"]]).all()
