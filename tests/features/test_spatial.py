"""The spatial statistics against closed forms and Shapely, and on awkward input. None of this needs R."""

import numpy as np
import pytest
import shapely
from scipy.spatial.distance import cdist
from shapely import affinity
from spatial_cases import WINDOWS, scatter

from qpanalysis.errors import AnalysisError
from qpanalysis.spatial import (
    PointPattern,
    colocalisation,
    envelope,
    find_clusters,
    g_function,
    k_function,
    kernel_intensity,
    l_function,
    make_window,
    mean_neighbour_counts,
    overlap,
    pair_correlation,
    random_points,
    spatial_entropy,
)
from qpanalysis.spatial.boundary import Boundary

RADII = np.arange(1.0, 21)
BOX, CONCAVE = WINDOWS["rectangle"], WINDOWS["concave"]
BOW_TIE = shapely.Polygon([(0, 0), (100, 100), (100, 0), (0, 100)])
CORRECTED = [
    *(
        (function, correction)
        for function in (k_function, l_function, pair_correlation)
        for correction in ("isotropic", "translation", "border", "none")
    ),
    *((g_function, correction) for correction in ("kaplan_meier", "border", "none")),
]
every_statistic = pytest.mark.parametrize(("function", "correction"), CORRECTED)


@every_statistic
@pytest.mark.parametrize(("points", "window"), [([], BOX), ([], shapely.Polygon()), ([(50, 50)], BOX)])
def test_without_a_pair_everything_is_missing(function, correction, points, window):
    assert np.isnan(function(PointPattern(points, window), RADII, correction=correction)).all()


@every_statistic
@pytest.mark.parametrize("between", [("a", "absent"), ("absent", "a"), ("lone", "lone")])
def test_a_class_without_a_pair_is_missing(function, correction, between):
    pattern = PointPattern(scatter(BOX, 30), BOX, ["lone"] + ["a"] * 29)
    assert np.isnan(function(pattern, RADII, between=between, correction=correction)).all()


@every_statistic
def test_turning_and_moving_the_section_changes_nothing(function, correction):
    points = scatter(CONCAVE, 100)
    points_there, window_there = (
        affinity.translate(affinity.rotate(shape, 37, origin=(0, 0)), 9e4, -4e4)
        for shape in (shapely.multipoints(points), CONCAVE)
    )
    here, there = (
        function(PointPattern(*pattern), RADII, correction=correction)
        for pattern in ((points, CONCAVE), (shapely.get_coordinates(points_there), window_there))
    )
    assert there == pytest.approx(here, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("correction", ["isotropic", "translation", "border"])
def test_random_points_give_the_theoretical_values(correction):
    patterns = [PointPattern(random_points(CONCAVE, 300, seed=seed), CONCAVE) for seed in range(20)]

    def mean(function):
        return np.mean([function(p, [5, 10], correction=correction) for p in patterns], axis=0)

    assert mean(l_function) == pytest.approx([5, 10], rel=0.02)
    assert mean(pair_correlation) == pytest.approx([1, 1], rel=0.05)


def test_the_inhomogeneous_k_discounts_a_trend():
    x, y = np.random.default_rng(0).random((2, 3000))
    pattern = PointPattern(np.c_[150 * np.sqrt(x), 100 * y], BOX)
    random = 25 * np.pi
    assert k_function(pattern, [5]) > 1.25 * random
    assert k_function(pattern, [5], intensity=kernel_intensity(pattern, 10)) == pytest.approx(random, rel=0.1)


def test_the_kernel_is_divided_by_its_mass_in_the_window():
    window = WINDOWS["parts"]
    points, grid = scatter(window, 12), np.mgrid[0.1:150:0.2, 0.1:100:0.2].reshape(2, -1).T
    masses = np.exp(-cdist(points, grid[shapely.contains_xy(window, grid)], "sqeuclidean") / 800).sum(axis=1)
    others = np.exp(-cdist(points, points, "sqeuclidean") / 800).sum(axis=1) - 1
    assert kernel_intensity(PointPattern(points, window), 20) == pytest.approx(
        others / masses / 0.04, rel=2e-3
    )


def test_duplicates_are_neighbours_at_every_distance():
    pattern = PointPattern([(70, 50)] * 4, BOX)
    assert k_function(pattern, [0, 5]) == pytest.approx([BOX.area] * 2)
    assert g_function(pattern, [0, 5]) == pytest.approx([1, 1])
    assert np.isfinite(pair_correlation(pattern, RADII)).all()
    assert np.isnan(spatial_entropy(pattern.points, [0, 0, 1, 1]))


def test_collinear_points_have_their_closed_forms():
    pattern = PointPattern([(x, 50) for x in range(30, 130, 10)], BOX)
    assert k_function(pattern, [9, 10, 20]) == pytest.approx(np.array([0, 18, 34]) * BOX.area / 90)
    assert g_function(pattern, [9, 10]) == pytest.approx([0, 1])


@pytest.mark.parametrize("count", [0, 1])
def test_the_other_functions_take_no_point_or_one(count):
    points, codes = np.full((count, 2), 50.0), np.zeros(count, int)
    assert np.isnan(colocalisation(points, codes, 2, window=BOX)).sum() == 2 * count
    assert np.isnan(mean_neighbour_counts(points, codes, 2, 20)[1]).all()
    assert kernel_intensity(PointPattern(points, BOX), 10).tolist() == [0] * count
    assert find_clusters(points).labels.tolist() == [-1] * count
    nothing = envelope(PointPattern(points, BOX), lambda p: k_function(p, RADII), null="random_positions")
    assert np.isnan([nothing.p_value, *nothing.low, *nothing.high]).all()


@pytest.mark.parametrize("name", WINDOWS)
def test_shares_of_circles_and_discs_agree_with_shapely(name):
    """Also from vertices and from the middle of edges."""
    window = WINDOWS[name]
    vertices = shapely.get_coordinates(window)[:4]
    points = np.concatenate([scatter(window, 20), vertices, (vertices[1:] + vertices[:-1]) / 2])
    boundary, discs = Boundary(window, points, 17), shapely.buffer(shapely.points(points), 17, quad_segs=256)
    rims = shapely.boundary(discs)
    assert boundary.rim_shares(np.arange(len(points)), np.full(len(points), 17.0)) == pytest.approx(
        shapely.length(rims & window) / shapely.length(rims), abs=1e-4
    )
    assert boundary.disc_shares(np.array([17.0]))[:, 0] == pytest.approx(
        shapely.area(discs & window) / shapely.area(discs), abs=1e-4
    )


@pytest.mark.parametrize("name", WINDOWS)
def test_overlaps_agree_with_shapely(name):
    window = WINDOWS[name]
    shifts = np.r_[np.random.default_rng(0).uniform(-14, 14, (30, 2)), [[0, 0], [0, 5], [-20, 0]]]
    areas = [window.intersection(affinity.translate(window, *shift)).area for shift in shifts]
    assert overlap.overlap_areas(window, shifts, 20.0, len(shifts)) == pytest.approx(areas, rel=1e-9)
    assert overlap.overlap_areas(window, shifts, 20.0, 10**9) == pytest.approx(areas, rel=1e-3)


@pytest.mark.parametrize("null", ["random_labels", "random_positions"])
def test_envelopes_keep_the_counts_and_see_attraction(null):
    points = scatter(CONCAVE.buffer(-2), 20)
    pattern = PointPattern(np.r_[points, points + 1, scatter(CONCAVE, 30, 1)], CONCAVE, np.arange(70) // 20)

    def statistic(simulated):
        assert np.bincount(simulated.classes).tolist() == [20, 20, 20, 10]
        return k_function(simulated, [3, 6, 9], between=(0, 1))

    found = envelope(pattern, statistic, null=null, simulations=39)
    assert found.p_value == 1 / 40
    assert found.observed[0] > found.high[0]


def test_envelopes_raise_few_false_alarms():
    patterns = (PointPattern(random_points(BOX, 40, seed=seed + 1), BOX) for seed in range(40))
    p = [
        envelope(
            each,
            lambda s: g_function(s, RADII, correction="none"),
            null="random_positions",
            simulations=39,
            seed=n + 100,
        ).p_value
        for n, each in enumerate(patterns)
    ]
    assert np.mean(p) == pytest.approx(0.5, abs=0.12)
    assert np.mean(np.less_equal(p, 0.05)) <= 0.125


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda _: PointPattern([], BOW_TIE), "mend it with make_window"),
        (lambda _: PointPattern([], BOX.boundary), "must be a Shapely Polygon"),
        (lambda _: PointPattern([(30, 30)], CONCAVE), "1 points lie outside"),
        (lambda _: PointPattern([(np.nan, 1)], BOX), "finite x, y"),
        (lambda _: PointPattern([(1, 2, 3)], BOX), "finite x, y"),
        (lambda _: PointPattern([(1, 2)], BOX, ["a", "b"]), "one class"),
        (lambda p: k_function(p, [5, 2]), "ascend"),
        (lambda p: k_function(p, RADII, correction="ripley"), "use isotropic"),
        (lambda p: k_function(p, RADII, between=("a", "b")), "no classes"),
        (lambda p: k_function(p, RADII, intensity=np.zeros(10)), "positive intensity"),
        (lambda p: g_function(p, RADII, correction="isotropic"), "use kaplan_meier"),
        (lambda p: pair_correlation(p, RADII, half_width=0), "positive distance"),
        (lambda p: envelope(p, lambda _: RADII, null="random_labels"), "no classes to shuffle"),
        (lambda p: envelope(p, lambda _: RADII, null="random_positions", simulations=19), "39 or more"),
        (lambda _: make_window(BOX, band_um=(5, -5)), "the lesser first"),
    ],
)
def test_bad_input_is_explained(misuse, message):
    with pytest.raises(AnalysisError, match=message):
        misuse(PointPattern(scatter(BOX, 10), BOX))


TUMOUR = shapely.box(0, 0, 60, 100)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, BOX),
        ({"include": []}, shapely.Polygon()),
        ({"include": [TUMOUR, shapely.box(40, -9, 80, 200)]}, shapely.box(0, 0, 80, 100)),
        ({"include": [TUMOUR], "ignore": [shapely.box(0, 0, 20, 100)]}, shapely.box(20, 0, 60, 100)),
        ({"include": [TUMOUR], "band_um": (-10, 20)}, shapely.box(50, 0, 80, 100)),
        ({"include": [TUMOUR], "band_um": (10, 20)}, shapely.box(70, 0, 80, 100)),
        ({"include": [TUMOUR], "band_um": (-30, -10)}, shapely.box(30, 0, 50, 100)),
        ({"include": [BOX.buffer(-0.5)], "band_um": (-10, 10)}, shapely.Polygon()),
        ({"band_um": (-10, 0)}, BOX - shapely.box(10, 10, 140, 90)),
    ],
)
def test_windows_and_margins(options, expected):
    window = make_window(BOX, **options)
    assert window.is_valid
    assert window.symmetric_difference(expected).area < 1
    assert len(shapely.get_parts(window)) <= 1


def test_an_invalid_outline_is_mended():
    assert PointPattern([(10, 50), (90, 50)], make_window(BOW_TIE)).window.area == 5000
