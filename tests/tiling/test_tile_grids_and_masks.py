import numpy as np
import pytest
import shapely
from scipy import ndimage

from qpanalysis import shapes, tiling
from qpanalysis.errors import AnalysisError
from qpanalysis.shapes import mask_of, mask_outline

SEEDS = range(12)


def awkward_shape(seed):
    """With holes and islands. For odd seeds its edges lie on those of the tiles."""
    generator = np.random.default_rng(seed)
    if seed % 2:
        corners = generator.integers(-3, 12, (14, 2)) * 10
        parts = shapely.box(*corners.T, *(corners + generator.integers(1, 6, (14, 2)) * 10).T)
    else:
        parts = shapely.buffer(
            shapely.points(generator.uniform(-30, 130, (14, 2))), generator.uniform(3, 40, 14)
        )
    return shapely.union_all(parts[:10]) - shapely.union_all(parts[10:])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mask_holds_the_pixels_whose_centres_are_inside(seed):
    shape, corner, step = awkward_shape(seed), (-7.31, 4.17), 0.7 + seed / 7
    y, x = (np.indices((70, 90)) + 0.5) * step
    expected = shapely.contains_xy(shape, x + corner[0], y + corner[1])
    assert np.array_equal(mask_of(shape, corner, step, (70, 90)), expected)


@pytest.mark.parametrize("shape", [shapely.Polygon(), shapely.box(50, 50, 60, 60), shapely.box(-5, 0, 0, 5)])
def test_a_shape_elsewhere_masks_nothing(shape):
    assert not mask_of(shape, (0, 0), 1, (5, 8)).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_an_outline_follows_its_mask_in_bands_or_whole(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(shapes, "_CONTOURED_AT_ONCE", 700)
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(60, 80)), 1 + seed // 2) > 0
    outline = mask_outline(mask, (10.3, -5.1), 2.7)
    assert outline.is_valid
    assert outline.geom_type in ("Polygon", "MultiPolygon")
    y, x = (np.indices(mask.shape) + 0.5) * 2.7
    wrong = shapely.contains_xy(outline, x + 10.3, y - 5.1) != mask
    assert not (wrong & (ndimage.minimum_filter(mask, 3) == ndimage.maximum_filter(mask, 3))).any()
    assert outline.area == pytest.approx(mask.sum() * 2.7**2, rel=0.05)


def test_outlines_of_all_and_nothing():
    assert mask_outline(np.ones((4, 6), bool), (1, 2), 2).equals(shapely.box(1, 2, 13, 10))
    assert mask_outline(np.zeros((4, 6), bool), (1, 2), 2).is_empty


@pytest.mark.parametrize("seed", SEEDS)
def test_a_grid_keeps_the_tiles_that_are_covered_enough(seed):
    shape, side = awkward_shape(seed), 10 if seed % 2 else 12.7
    left, top = np.floor(shape.bounds[:2])
    corners = np.array([(left + x * side, top + y * side) for y in range(21) for x in range(21)])
    every = np.hstack([corners, corners + side])
    shares = shapely.area(shapely.intersection(shapely.box(*every.T), shape)) / side**2
    for least in 0, 0.5, 0.8:
        assert tiling.tile_grid(shape, side, least) == pytest.approx(every[shares > least])
    order = np.random.default_rng(seed).permutation(len(every))
    assert tiling.covered_share(every[order], shape) == pytest.approx(shares[order], abs=1e-9)


def test_grids_of_nothing_and_of_too_much():
    assert tiling.tile_grid(shapely.Polygon(), 10).shape == (0, 4)
    with pytest.raises(AnalysisError, match="check the pixel size"):
        tiling.tile_grid(shapely.box(0, 0, 1e5, 1e5), 2)


def test_a_centred_grid_always_has_a_tile():
    assert tiling.centred_grid(shapely.box(0, 0, 26, 14), 10).tolist() == [[3, 2, 13, 12], [13, 2, 23, 12]]
    assert tiling.centred_grid(shapely.box(0, 0, 4, 4), 10).tolist() == [[-3, -3, 7, 7]]


def test_a_centred_grid_follows_a_narrow_band_all_along():
    margin = shapely.Point(0, 0).buffer(5050) - shapely.Point(0, 0).buffer(4950)
    tiles = tiling.centred_grid(margin, 518)
    assert tiling.covered_share(tiles, margin).sum() * 518**2 > margin.area / 2


def test_a_sample_of_tiles_is_spread_over_the_grid():
    sample = tiling.evenly(tiling.tile_grid(shapely.box(0, 0, 400, 400), 10), 100)
    counts = np.histogram2d(*sample[:, :2].T, 2, [(0, 400)] * 2)[0]
    assert counts.sum() == 100
    assert counts.min() >= 20
