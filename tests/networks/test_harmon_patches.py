from collections import Counter

import numpy as np
import pytest
import shapely
from PIL import Image

from qpanalysis import colour
from qpanalysis.errors import AnalysisError
from qpanalysis.patches import MAP_PIXELS, PatchSettings, cover, cut_square, lymphocyte_patches
from qpanalysis.tile_model import TileModel
from qpbridge.slides import Slide

SQUARE, NOTHING = (0, 0, 384, 384), shapely.Polygon()
WHOLE = shapely.box(*SQUARE)
SMALL = PatchSettings(square_um=192, patch_px=48)


def slide(folder, white_from=384):
    pixels = np.random.default_rng(0).integers(60, 170, (384, 384, 3), np.uint8)
    pixels[:, white_from:] = 250
    Image.fromarray(pixels).save(folder / "slide.png")
    return Slide(folder / "slide.png")


def cut(source, window=WHOLE, ink=NOTHING, settings=SMALL):
    return list(cut_square(source, SQUARE, settings, colour.REFERENCE_VECTORS, window, ink))


def counts(patches):
    return [Counter(patch.scale for patch in patches)[scale] for scale in range(4)]


@pytest.mark.parametrize("seed", range(12))
def test_squares_cover_every_outline_on_the_lattice(seed):
    generator = np.random.default_rng(seed)
    blobs = shapely.buffer(
        shapely.points(generator.uniform(-2e4, 2e4, (12, 2))), generator.uniform(20, 6e3, 12)
    )
    window, side = shapely.union_all(blobs[:9]) - shapely.union_all(blobs[9:]), generator.uniform(2000, 5000)
    squares = cover(window, side)
    shapes = shapely.box(*squares.T)
    assert (window - shapely.union_all(shapes)).area < 1
    assert (shapely.area(shapely.intersection(shapes, window)) > 0).all()
    np.testing.assert_allclose(squares[:, 2:] - squares[:, :2], side)
    steps = squares / (side / MAP_PIXELS)
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


def test_no_square_is_spare():
    side = 1200 / 0.2527
    assert len(cover(shapely.box(side, side, 4 * side, 3 * side), side)) == 6
    assert len(cover(shapely.box(0, 0, 480, 480) - shapely.box(240, 240, 480, 480), 240)) == 3
    assert len(cover(shapely.box(0, 0, 100, 100) | shapely.box(110, 0, 120, 10), 240)) == 1
    assert len(cover(shapely.Polygon([(0, 0), (960, 0), (480, 480)]), 240)) == 4 + 2
    assert cover(NOTHING, 240).shape == (0, 4)


def test_the_papers_sizes(tmp_path):
    source = slide(tmp_path)
    patches = cut(source, settings=PatchSettings())
    assert counts(patches) == [1, 4, 16, 64]
    assert {(p.pixels.shape, p.pixels.dtype.name) for p in patches} == {((300, 300, 3), "uint8")}
    assert all(p.bounds[2] - p.bounds[0] == 384 / 2**p.scale for p in patches)
    small = list(lymphocyte_patches(source, SQUARE, PatchSettings(), WHOLE))
    assert [pixels.shape for _, pixels in small] == [(100, 100, 3)] * 576


def test_a_patch_shows_what_lies_in_its_bounds(tmp_path):
    source = slide(tmp_path)
    for patch in cut(source, settings=SMALL.model_copy(update={"normalise": False})):
        seen = colour.grey(source.read(patch.bounds, 8 / 2**patch.scale))
        assert np.abs(patch.pixels[..., 0] - seen).max() < 3


@pytest.mark.parametrize(
    ("tissue_px", "expected"),
    [
        (14, [0, 0, 0, 0]),
        (16, [0, 0, 0, 8]),  # 67% of the smallest patch is white
        (28, [0, 0, 0, 8]),
        (30, [0, 0, 4, 8]),  # 69% of the next
        (38, [0, 0, 4, 8]),
        (40, [1, 2, 4, 8]),  # 79% of the next, and 89.6% of the whole
    ],
)
def test_white_limits(tmp_path, tissue_px, expected):
    assert counts(cut(slide(tmp_path, tissue_px))) == expected


@pytest.mark.parametrize(("tissue_px", "columns"), [(17, 1), (18, 2)])
def test_the_white_limit_of_lymphocyte_patches(tmp_path, tissue_px, columns):
    assert len(list(lymphocyte_patches(slide(tmp_path, tissue_px), SQUARE, SMALL, WHOLE))) == 24 * columns


def test_ink_and_what_lies_outside_the_window_give_no_patches(tmp_path):
    half = shapely.box(0, 0, 192, 384)
    assert (
        counts(cut(slide(tmp_path), window=half)) == counts(cut(slide(tmp_path), ink=half)) == [1, 2, 8, 32]
    )


def tile_model(path, shape, axes):
    """The mean of the pixels over these axes."""
    onnx = pytest.importorskip("onnx")
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [make.make_node("ReduceMean", ["x"], ["y"], axes=axes)],
        "mean",
        [make.make_tensor_value_info("x", floats, shape)],
        [make.make_tensor_value_info("y", floats, None)],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8), path)
    return TileModel(path)


@pytest.mark.parametrize("shape", [[1, 3, 20, 30], ["n", 3, "rows", "columns"]])
def test_a_users_model_gets_tiles_from_0_to_1_in_its_own_size(tmp_path, shape):
    model = tile_model(tmp_path / "model.onnx", shape, [1, 2, 3])
    tiles = [np.full((100, 100, 3), level, np.uint8) for level in (51, 255)]
    np.testing.assert_allclose(model.probabilities(tiles), [0.2, 1], atol=1e-3)


def test_unfit_models_are_refused_at_once(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(AnalysisError, match="cannot be read"):
        TileModel(path)
    with pytest.raises(AnalysisError, match=r"gave .* a probability"):
        tile_model(path, [1, 3, 20, 20], [2, 3])
    with pytest.raises(AnalysisError, match="did not run"):
        tile_model(path, [1, 20, 20, 3], [1, 2, 3])
