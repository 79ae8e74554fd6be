import numpy as np
import pytest
import shapely
from spatial_cases import WINDOWS, r_pattern, scatter

from qpanalysis.errors import AnalysisError
from qpanalysis.spatial import cross_k

RADII = np.linspace(0, 20, 21)
CLASSES = np.arange(200) % 3 % 2


@pytest.mark.r
@pytest.mark.parametrize("name", WINDOWS)
def test_cross_k_agrees_with_spatstat(rscript, name):
    points = scatter(WINDOWS[name], 200)
    code = (
        'for (i in c("0", "1")) for (j in c("0", "1")) cat(Kcross(X, i, j, r=0:20, correction="iso")$iso, "")'
    )
    expected = np.array(rscript(r_pattern(points, CLASSES, WINDOWS[name]) + code).split(), float)
    assert cross_k(points, CLASSES, 2, WINDOWS[name], RADII).ravel() == pytest.approx(expected, rel=1e-6)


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
