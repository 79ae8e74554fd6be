import numpy as np
import pytest
import shapely
from spatial_cases import WINDOWS, scatter

from qpanalysis.errors import AnalysisError
from qpanalysis.spatial import PointPattern, cross_k, k_function

RADII = np.linspace(0, 20, 21)
CLASSES = np.arange(200) % 3 % 2


@pytest.mark.parametrize("correction", ["isotropic", "translation", "border", "none"])
def test_all_classes_at_once_are_each_pair_alone(correction):
    pattern = PointPattern(scatter(WINDOWS["concave"], 200), WINDOWS["concave"], CLASSES)
    k = cross_k(pattern.points, CLASSES, 2, pattern.window, RADII, correction=correction)
    for pair in np.ndindex(2, 2):
        assert k[pair] == pytest.approx(k_function(pattern, RADII, between=pair, correction=correction))


@pytest.mark.parametrize(
    ("centre", "share"), [((50, 50), 1), ((50, 0), 1 / 2), ((0, 0), 1 / 4), ((50, 5), 2 / 3)]
)
def test_a_pair_weighs_the_inverse_of_its_circles_share_in_the_window(centre, share):
    points = np.array([centre, np.add(centre, (6, 8))])
    k = cross_k(points, [0, 1], 2, WINDOWS["rectangle"], RADII)
    assert k[0, 1] == pytest.approx(np.where(RADII >= 10, 15000 / share, 0))
    assert np.isnan(k[0, 0]).all()


def test_no_points_give_nan():
    assert np.isnan(cross_k(np.empty((0, 2)), [], 2, shapely.Polygon(), RADII)).all()


def test_points_outside_are_refused():
    with pytest.raises(AnalysisError, match="outside the window"):
        cross_k([[-1, 0]], [0], 1, WINDOWS["rectangle"], RADII)


@pytest.mark.parametrize(
    ("name", "from_spatstat"),
    [
        ("rectangle", [81.556225254978, 1216.94881953716]),
        ("concave", [77.8431609681267, 1184.54486005582]),
        ("parts", [91.7713358537802, 1218.48423370055]),
    ],
)
def test_cross_k_gives_values_kept_from_spatstat(name, from_spatstat):
    k = cross_k(scatter(WINDOWS[name], 200), CLASSES, 2, WINDOWS[name], RADII)
    assert k[0, 1, [5, 20]] == pytest.approx(from_spatstat, rel=1e-6)
