import json

import numpy as np
import pytest
import shapely

from qpanalysis.errors import AnalysisError
from qpanalysis.registration import Transform
from qpanalysis.registration.transforms import Warp, turn


def wild(seed):
    generator = np.random.default_rng(seed)
    warp = Warp(np.zeros(2), 10.0, generator.normal(0, 20, (12, 12, 2))).without_folds()
    return Transform(1.5 * turn(generator.uniform(-180, 180), seed % 2), generator.normal(50, 5, 2), warp)


@pytest.mark.parametrize("seed", range(6))
def test_is_invertible_and_free_of_folds(seed):
    transform, points = wild(seed), np.random.default_rng(seed).uniform(-20, 130, (5000, 2))
    moved = transform.to_moving(points)
    np.testing.assert_allclose(transform.to_fixed(moved), points, atol=1e-5)
    jacobians = np.stack([transform.to_moving(points + step) - moved for step in 1e-5 * np.eye(2)], -1)
    assert ((np.linalg.det(jacobians) < 0) == transform.mirrored).all()


def test_steepness_is_the_largest_singular_value():
    gradient = np.array([[0.1, 0.4], [-0.2, 0.3]])
    nodes = 5.0 * np.stack(np.indices((3, 3))[::-1], -1)
    np.testing.assert_allclose(
        Warp(np.zeros(2), 5.0, nodes @ gradient).steepness(), np.linalg.norm(gradient, 2)
    )


@pytest.mark.parametrize("mirrored", [False, True])
def test_tells_its_angle_face_and_scale(mirrored):
    transform = Transform(2 * turn(-140, mirrored), np.zeros(2))
    assert (transform.angle_deg, transform.mirrored, transform.scale) == pytest.approx((-140, mirrored, 2))


def test_shapes_bend_with_the_points_in_them():
    transform, box = wild(0), shapely.box(-20, -20, 20, 20)
    points = np.random.default_rng(0).uniform(-19, 19, (2000, 2))
    moved, empty, missing = transform.shapes_to_fixed(np.array([box, shapely.Polygon(), None]))
    assert shapely.contains_xy(moved, transform.to_fixed(points)).all()
    assert empty.is_empty
    assert missing is None
    assert transform.shapes_to_moving(moved).symmetric_difference(box).area < 0.01 * box.area


def test_missing_points_stay_missing():
    moved = wild(0).to_fixed(np.array([[np.nan, 1], [2, 3]]))
    assert np.isnan(moved).tolist() == [[True, True], [False, False]]
    assert wild(0).to_fixed(np.empty((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("transform", [wild(1), Transform(turn(30), np.ones(2))])
def test_survives_json(transform):
    points = np.random.default_rng(0).uniform(-50, 50, (20, 2))
    again = Transform.from_data(json.loads(json.dumps(transform.to_data())))
    np.testing.assert_array_equal(again.to_fixed(points), transform.to_fixed(points))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version is 2"),
        ({"linear": [[1, 1], [1, 1]]}, "no inverse"),
        ({"shift": "left"}, "cannot be read"),
        ({"warp": {"origin": [0, 0]}}, "cannot be read"),
        ({"warp": {"origin": [0, 0], "spacing": 1, "displacements": [[[0, 0], [-2, 0]]] * 2}}, "fold"),
        ({"warp": {"origin": [0, 0], "spacing": 1, "displacements": [[0, 0]]}}, "cannot be read"),
    ],
)
def test_bad_data_is_refused(change, message):
    with pytest.raises(AnalysisError, match=message):
        Transform.from_data(wild(0).to_data() | change)
