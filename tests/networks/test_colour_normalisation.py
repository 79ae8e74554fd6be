import numpy as np
import pytest
import shapely
from PIL import Image
from skimage.color import combine_stains

from qpanalysis import colour
from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpbridge.slides import Slide

VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


def stained(seed, strength=1.0, vectors=colour.REFERENCE_VECTORS):
    amounts = np.random.default_rng(seed).gamma(0.8, 0.4 * strength, (96, 80, 2))
    return (240 * np.exp(-amounts @ vectors)).astype(np.uint8)


def assert_as_torchstain(tile, white=240):
    theirs = pytest.importorskip("torchstain").normalizers.MacenkoNormalizer(backend="numpy")
    ours = colour.normalise_macenko(tile, colour.estimate_macenko(tile, white=white), white=white)
    difference = np.abs(ours.astype(int) - theirs.normalize(tile, Io=white, stains=False)[0])
    assert difference.max() <= 1
    assert difference.mean() < 1e-3


@pytest.mark.parametrize(("seed", "white"), [(0, 240), (1, 255)])
def test_simulated_tiles_match_torchstain(seed, white):
    assert_as_torchstain(stained(seed, vectors=VECTORS), white)


@pytest.mark.data
def test_real_tiles_match_torchstain(data):
    for path in sorted((data / "tiles" / "bladder").iterdir()):
        assert_as_torchstain(np.asarray(Image.open(path).convert("RGB"))[:400, :400])


def test_the_stains_are_recovered_and_their_strength_is_undone():
    found = colour.estimate_macenko(stained(0))
    np.testing.assert_allclose(found, colour.REFERENCE_VECTORS, atol=0.01)
    pale, dark = (colour.normalise_macenko(stained(0, strength), found) for strength in (0.6, 1.2))
    assert np.abs(pale.astype(int) - dark).mean() < 2


@pytest.mark.parametrize("level", [225, 240, 252])
@pytest.mark.parametrize("white", [240, 255])
def test_glass_stays_glass(level, white):
    tile = np.random.default_rng(0).normal(level, 1.5, (64, 64, 3)).clip(0, 255).astype(np.uint8)
    result = colour.normalise_macenko(tile, VECTORS, white=white)
    assert abs(result.mean() - level) < 6
    assert result.std(axis=(0, 1)).max() < 3


@pytest.mark.parametrize("level", [0, 255])
def test_flat_tiles_stay_flat(level):
    tile = np.full((8, 8, 3), level, np.uint8)
    for result in colour.normalise_macenko(tile, VECTORS), colour.match_reinhard(tile, tile):
        assert np.ptp(result, axis=(0, 1)).max() == 0
        assert abs(result.mean() - level) < 128


def test_no_stains_are_found_in_glass_or_in_grey():
    with pytest.raises(AnalysisError, match="too little stained"):
        colour.estimate_macenko(np.full((50, 50, 3), 245, np.uint8))
    with pytest.raises(AnalysisError, match="one colour"):
        colour.estimate_macenko(stained(0)[..., :1].repeat(3, axis=2))


@pytest.mark.parametrize(
    "tile", [np.dstack([stained(0), np.full((96, 80), 255, np.uint8)]), stained(0) / 255]
)
def test_only_rgb_bytes_are_taken(tile):
    for use in (
        colour.estimate_macenko,
        colour.stain_greys,
        lambda own: colour.normalise_macenko(own, VECTORS),
        lambda own: colour.match_reinhard(own, stained(1)),
    ):
        with pytest.raises(AnalysisError, match="8-bit RGB"):
            use(tile)


def test_a_slides_stains_come_from_inside_its_window(tmp_path):
    Image.fromarray(np.hstack([stained(0), stained(1, vectors=VECTORS[:, ::-1])])).save(tmp_path / "a.png")
    found = colour.slide_macenko(Slide(tmp_path / "a.png"), 0.5, shapely.box(0, 0, 80, 96))
    np.testing.assert_allclose(found, colour.estimate_macenko(stained(0)), atol=0.01)


def test_reinhard_undoes_a_change_of_light():
    tile = stained(0, 0.4)
    assert np.abs(colour.match_reinhard((tile * 0.8).astype(np.uint8), tile).astype(int) - tile).mean() < 1


@pytest.mark.parametrize("stain", [0, 1])
def test_each_stain_shows_in_its_own_grey(stain):
    amounts = np.zeros((1, 20, 3))
    amounts[..., stain] = np.linspace(0, 0.1, 20)
    mixing = np.vstack([STANDARD_VECTORS["he"], np.zeros(3)])
    image = (combine_stains(amounts, mixing) * 255).round().astype(np.uint8)
    greys = colour.stain_greys(image).astype(int)
    assert np.abs(greys[..., 0] - Image.fromarray(image).convert("L")).max() <= 1
    assert np.abs(greys[..., 1 + stain] - greys[..., 0]).max() <= 2
    assert greys[..., 2 - stain].min() >= 250
