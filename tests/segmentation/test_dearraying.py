import json

import numpy as np
import pytest
from pictures import glass, section
from scipy.spatial import KDTree
from skimage import draw

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import estimate_background, find_cores
from qpanalysis.simulation import GLASS, Picture, simulate_array
from qpbridge.slides import Slide


def drawn(columns, rows, extra=(), radius=11):
    """Cores at these positions, in steps of 30 px."""
    points = 40 + 30 * np.array([*((x, y) for x in columns for y in rows), *extra])
    pixels = glass(int(points.max()) + 40, noise=1)
    for x, y in points:
        pixels[draw.disk((y, x), radius)] = (200, 160, 200)
    return pixels


def dearray(pixels):
    return find_cores(Picture(pixels), GLASS)


@pytest.mark.parametrize("seed", range(10))
def test_bent_arrays_with_empty_rows_get_the_right_labels(seed):
    array = simulate_array(seed)
    grid = dearray(array.image)
    assert grid.present.shape == array.present.shape
    assert np.mean(grid.present == array.present) > 0.96
    assert np.linalg.norm(grid.centres - array.centres, axis=2).max() < 10


@pytest.mark.parametrize(("columns", "rows"), [(2, 2), (5, 1), (1, 5), (6, 4)])
@pytest.mark.parametrize("radius", [8, 15])
def test_small_grids_of_spaced_or_touching_cores(columns, rows, radius):
    grid = dearray(drawn(range(columns), range(rows), radius=radius))
    assert grid.present.shape == (rows, columns)
    assert grid.present.all()
    assert not grid.doubts
    np.testing.assert_allclose(grid.centres[0, 0], 40.5, atol=1)
    assert 2 * radius - 0.5 <= grid.diameter <= 2.7 * radius


@pytest.mark.parametrize(("um", "positive_share"), [(1.0, None), (1.0, 0.3), (2.0, 0.3), (3.0, 0.3)])
def test_a_few_large_cores_are_not_broken_up_by_their_nuclei(um, positive_share):
    cores = [section(um, positive_share, 300, seed)[0].image for seed in range(3)]
    pitch = len(cores[0]) + 40
    pixels = glass(3 * pitch + 40, noise=1)
    for row, column in np.ndindex(3, 3):
        top, left = 40 + pitch * row, 40 + pitch * column
        pixels[top : top + pitch - 40, left : left + pitch - 40] = np.rot90(cores[row], column)
    grid = dearray(pixels)
    assert grid.present.tolist() == [[True] * 3] * 3
    assert not grid.doubts
    middles = 20 + pitch * (np.indices((3, 3)).T + 0.5)
    np.testing.assert_allclose(grid.centres, middles, atol=15 / um)
    assert 290 < grid.diameter * um < 360


def test_unscanned_black_and_the_coverslip_edge_are_not_cores():
    pixels = np.hstack([drawn(range(6), range(6)), glass(230, noise=1)])
    pixels[:, 400:], pixels[:, 300:312] = 0, 90
    assert dearray(pixels).present.tolist() == [[True] * 6] * 6


def test_an_aisle_of_odd_width_is_a_doubt_and_an_empty_column_is_not():
    aisle = dearray(drawn([0, 1, 2, 3.5, 4.5, 5.5], [0, 1, 2, 3.5, 4.5, 5.5]))
    assert aisle.present.tolist() == [[True] * 6] * 6
    assert "blocks" in aisle.doubts[0]
    empty = dearray(drawn([0, 1, 2, 4, 5, 6], range(5)))
    assert empty.present.all(axis=0).tolist() == [True] * 3 + [False] + [True] * 3
    assert not empty.doubts


def test_marker_cores_are_named_and_a_doubt_if_they_shift_the_labels():
    after = dearray(drawn(range(6), range(6), [(7, 0)]))
    assert np.argwhere(after.marker).tolist() == [[0, 7]]
    assert not after.doubts
    before = dearray(drawn(range(2, 8), range(6), [(0, 0)]))
    assert "marker" in before.doubts[0]


def test_what_is_not_an_array_is_refused():
    with pytest.raises(AnalysisError, match="no core-shaped tissue"):
        dearray(glass())
    with pytest.raises(AnalysisError, match="not an array"):
        dearray(drawn([1], [1], radius=40))


def test_scattered_pieces_are_never_passed_off_as_a_grid():
    try:
        doubts = dearray(drawn([], [], np.random.default_rng(0).uniform(0, 12, (40, 2)))).doubts
    except AnalysisError as error:
        doubts = [error]
    assert doubts


@pytest.mark.data
@pytest.mark.parametrize(("name", "shape"), [("158871", (7, 11)), ("ABC_096_1_009_1", (12, 13))])
def test_real_pale_arrays(data, name, shape):
    slide = Slide(data / f"tma-overviews/ihc/{name}.png")
    truth = [(core["x"], core["y"]) for core in json.loads(slide.path.with_suffix(".json").read_text())]
    grid = find_cores(slide, estimate_background(slide))
    hits = np.sum(KDTree(grid.centres[grid.present]).query(truth)[0] < 0.4 * grid.diameter)
    assert grid.present.shape == shape
    assert 2 * hits / (len(truth) + grid.present.sum()) > 0.96
