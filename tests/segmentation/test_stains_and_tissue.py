import numpy as np
import pytest
import shapely
from pictures import glass, section
from skimage import color, draw

from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation import (
    Stains,
    estimate_background,
    estimate_stains,
    find_tissue,
    guess_stain_kind,
    stain_problems,
)
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.simulation import GLASS, Picture
from qpbridge.slides import Slide


def degrees_apart(first, second):
    cosine = np.sum(first * second, -1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
    return np.degrees(np.arccos(np.minimum(cosine, 1)))


def test_separation_agrees_with_scikit_image():
    image = np.random.default_rng(0).integers(30, 250, (20, 20, 3), np.uint8)
    vectors = STANDARD_VECTORS["hdab"]
    expected = color.separate_stains(image, np.linalg.inv([*vectors, np.cross(*vectors)]))[..., :2] * 6
    found = np.moveaxis(Stains(np.full(3, 255.0), vectors).separate(image), 0, 2)
    np.testing.assert_allclose(np.maximum(found, 0), expected, atol=1e-4)


def test_background_ignores_black_unscanned_areas():
    pixels = glass(noise=0.7)
    pixels[:, :250] = 0
    np.testing.assert_allclose(estimate_background(Picture(pixels)), GLASS, atol=1)


@pytest.mark.parametrize(("share", "kind"), [(None, "he"), (0.0, "hdab"), (0.05, "hdab"), (0.9, "hdab")])
def test_simulated_stains_are_recognised_and_recovered(share, kind):
    _, picture, _ = section(positive_share=share)
    stains = estimate_stains(picture, estimate_background(picture), kind, 0.5)
    assert guess_stain_kind(picture) == kind
    assert not stain_problems(stains.vectors, kind)
    assert degrees_apart(stains.vectors, STANDARD_VECTORS[kind])[0] < 3
    if kind == "hdab":
        assert degrees_apart(stains.vectors, STANDARD_VECTORS[kind])[1] < 2
        assert bool(stains.notes) == (share == 0)


def test_implausible_vectors_are_named():
    haematoxylin, dab = STANDARD_VECTORS["hdab"]
    assert len(stain_problems(np.array([dab, haematoxylin]), "hdab")) == 2
    assert "too alike" in stain_problems(np.array([haematoxylin, haematoxylin]), "he")[-1]
    assert "every channel" in stain_problems(np.array([haematoxylin, [-0.1, 0.6, 0.8]]), "hdab")[0]


def test_glass_has_no_stains_and_no_tissue():
    picture = Picture(glass())
    assert find_tissue(picture, picture.outline, GLASS, 1.0).is_empty
    with pytest.raises(AnalysisError, match="no stained tissue"):
        estimate_stains(picture, GLASS, "he", 1.0)


def test_tissue_keeps_its_hole_and_drops_a_speck():
    pixels = glass()
    pixels[draw.disk((200, 200), 150)] = (200, 150, 190)
    pixels[draw.disk((200, 220), 40)] = GLASS
    pixels[draw.disk((20, 20), 8)] = (200, 150, 190)
    picture = Picture(pixels)
    tissue = find_tissue(picture, picture.outline, GLASS, 1.0)
    assert len(tissue.interiors) == 1
    assert tissue.area == pytest.approx(np.pi * (150**2 - 40**2), rel=0.04)


@pytest.mark.data
@pytest.mark.parametrize("tile", ["04_3", "04_5", "09_1"])
def test_fat_and_pale_stroma_are_tissue(data, tile):
    slide = Slide(data / f"nuclei/tnbc/images/{tile}.png")
    tissue = find_tissue(slide, shapely.box(0, 0, 512, 512), estimate_background(slide), 0.25)
    assert tissue.area > 0.05 * 512**2


@pytest.mark.data
def test_real_stains_are_recognised(data):
    tiles = sorted(data.glob("nuclei/tnbc/images/*.png"))[::2]
    wrong = {path.stem for path in tiles if guess_stain_kind(Slide(path)) != "he"}
    assert wrong <= {"03_4"}  # faded stroma, with no pink left
    assert {guess_stain_kind(Slide(path)) for path in data.glob("tma-cores/*points/*.jpg")} == {"hdab"}


@pytest.mark.data
def test_weak_dab_does_not_lean_towards_haematoxylin(data):
    slide = Slide(data / "tma-cores/prostate-ki67/ZT76_17_A_1_8.jpg")
    stains = estimate_stains(slide, estimate_background(slide), "hdab", 0.23)
    assert degrees_apart(stains.vectors[1], STANDARD_VECTORS["hdab"][1]) < 4
