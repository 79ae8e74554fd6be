from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops

from qpanalysis.features import Sample, describe_tiles, find_feature_set
from qpanalysis.features.cooccurrence import Distributions, cooccurrence_statistics
from qpanalysis.features.level_counts import MASKED, count_levels
from qpanalysis.segmentation.stains import STANDARD_VECTORS, Stains

TEXTURE = find_feature_set("texture")
FIELD = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 192, 192)), (0, 4, 5))
AMOUNTS = np.clip(0.3 + 0.12 * FIELD / FIELD.std(), 0, None)
TILE = (AMOUNTS[0, :61, :47] * 40).astype(np.uint8) // 2 * 2  # every other level is absent
SMALL_TILES = {"tile_px": 32, "pixel_size_um": 1}


class Picture:
    """A PixelSource for whole downsamples."""

    def __init__(self, rgb):
        self.rgb, (self.height, self.width) = (
            np.pad(rgb, [(0, 80), (0, 80), (0, 0)], constant_values=255),
            rgb.shape[:2],
        )

    def read(self, bounds, downsample):
        left, top, right, bottom, step = map(round, (*bounds, downsample))
        part = self.rgb[top:bottom, left:right]
        return part.reshape(len(part) // step, step, -1, step, 3).mean(axis=(1, 3)).round().astype(np.uint8)


def stained(vectors=STANDARD_VECTORS["he"], strengths=(1, 1), glass=(250, 250, 250), zoom=1):
    amounts = AMOUNTS.repeat(zoom, axis=1).repeat(zoom, axis=2)
    rgb = (glass * 10 ** -(amounts.transpose(1, 2, 0) * strengths @ vectors)).round().astype(np.uint8)
    stains = Stains(np.array(glass, float), np.array(vectors))
    return Sample(shapely.box(0, 0, 192, 192), pixels=Picture(rgb), pixel_size_um=1 / zoom, stains=stains)


def skimage_matrices(tile, levels=32):
    offsets = [(d * (2**0.5 if a % 90 else 1), np.radians(a)) for d in (1, 3, 5) for a in (0, 45, 90, 135)]
    counts = np.array(
        [graycomatrix(tile, [d], [a], levels, symmetric=True)[:32, :32, 0, 0] for d, a in offsets]
    )
    return counts / counts.sum(axis=(1, 2), keepdims=True)


@pytest.mark.parametrize(
    "tile",
    [
        TILE,
        np.where(AMOUNTS[1, :61, :47] > 0.35, MASKED, TILE),
        *(np.random.default_rng(0).integers(33, size=shape) for shape in [(6, 6), (9, 11), (300, 420)]),
        np.full((400, 400), 31),
    ],
    ids=["plain", "masked", "tiny", "no spare margin", "large", "more alike than 16 bits hold"],
)
def test_matrices_agree_with_scikit_image(tile):
    tile = tile.astype(np.uint8)
    _, (histogram, matrices) = count_levels(np.array([np.zeros_like(tile), tile]))
    np.testing.assert_allclose(matrices, skimage_matrices(tile, 33), rtol=1e-14)
    np.testing.assert_array_equal(histogram, np.bincount(tile.ravel(), minlength=32)[:32])


def test_statistics_agree_with_scikit_image_and_their_formulas():
    p = skimage_matrices(TILE)[5]
    i, j = np.indices(p.shape)
    d, mean = abs(i - j), (i * p).sum()
    weights = {"autocorrelation": i * j, "homogeneity1": 1 / (1 + d), "sum_average": i + j}
    weights |= {
        "idmn": 1 / (1 + d**2 / 32**2),
        "idn": 1 / (1 + d / 32),
        "inverse_variance": (d > 0) / np.maximum(d, 1) ** 2,
    }
    powers = {"sum_variance": 2, "cluster_tendency": 2, "cluster_shade": 3, "cluster_prominence": 4}
    weights |= {name: (i + j - 2 * mean) ** power for name, power in powers.items()}
    expected = {name: (weight * p).sum() for name, weight in weights.items()} | {"max_probability": p.max()}
    for name, levels in {"entropy": 32 * i + j, "sum_entropy": i + j, "difference_entropy": d}.items():
        expected[name] = stats.entropy(np.bincount(levels.ravel(), p.ravel()), base=2)
    theirs = {name: name for name in ("mean", "variance", "contrast", "correlation", "dissimilarity")}
    for name, their_name in (theirs | {"energy": "ASM", "homogeneity2": "homogeneity"}).items():
        expected[name] = graycoprops(p[:, :, None, None], their_name).item()
    assert len(expected) == 21
    assert {
        k: v.item() for k, v in cooccurrence_statistics(Distributions.of(p[None])).items()
    } == pytest.approx(expected, rel=1e-9)
    assert describe_tiles(TILE[None])["glcm_contrast_d3_a45"] == pytest.approx(expected["contrast"])


@pytest.mark.parametrize("tile", [TILE, np.repeat([3, 9], 32).reshape(8, 8).astype(np.uint8)])
def test_first_order_statistics_follow_their_formulas(tile):
    x = tile.ravel().astype(float)
    shares, sd = np.bincount(tile.ravel()) / x.size, x.std(ddof=1)
    expected = {"energy": x @ x, "entropy": stats.entropy(shares, base=2), "uniformity": shares @ shares}
    expected |= {"kurtosis": stats.moment(x, 4) / sd**4 - 3, "skewness": stats.moment(x, 3) / sd**3}
    expected |= {"mean_deviation": abs(x - x.mean()).mean(), "mean": x.mean(), "median": np.median(x)}
    expected |= {"max": x.max(), "min": x.min(), "variance": sd**2, "sd": sd, "rms": np.mean(x**2) ** 0.5}
    described = describe_tiles(tile[None])
    assert {name: described[name].item() for name in expected} == pytest.approx(expected)


def test_what_a_flat_or_masked_tile_leaves_undefined_is_missing():
    described = describe_tiles(np.array([np.full((16, 16), 7), np.full((16, 16), MASKED)], np.uint8))
    missing = {name.split("_d")[0] for name, values in described.items() if np.isnan(values[0])}
    assert missing == {"kurtosis", "skewness", "glcm_correlation"}
    assert all(np.isnan(values[1]) for values in described.values())


def test_unmatched_tiles_are_the_images_luma():
    sample = stained()
    levels = np.floor(sample.pixels.rgb[:192, :192] @ [0.299, 0.587, 0.114] / 255 * 32)
    means = levels.reshape(6, 32, 6, 32).mean(axis=(1, 3))
    features = TEXTURE.compute(sample, SMALL_TILES | {"match_stains": False}).features
    assert len(features) == (13 + 21 * 12) * 4
    assert features["texture.mean.sd"] == pytest.approx(means.std(ddof=1), rel=1e-3)
    assert features["texture.mean.min"] == pytest.approx(means.min(), rel=1e-3)


def test_matching_removes_differences_of_staining_and_scanning():
    other = stained(np.array([[0.56, 0.72, 0.41], [0.1, 0.95, 0.3]]), (0.6, 1.3), (235, 240, 228), zoom=2)
    names = ["texture.mean.mean", "texture.sd.mean", "texture.glcm_contrast_d3_a0.mean"]
    for match in (True, False):
        first, second = (
            TEXTURE.compute(s, SMALL_TILES | {"match_stains": match}).features for s in (stained(), other)
        )
        assert ([first[n] for n in names] == pytest.approx([second[n] for n in names], rel=0.01)) == match


def test_pixels_outside_the_window_count_for_nothing():
    window = shapely.box(0, 0, 300, 300) - shapely.box(40, 40, 50, 50) - shapely.box(100, 0, 150, 192)
    clean, inked = (replace(stained(), window_um=window) for _ in range(2))
    inked.pixels.rgb[40:50, 40:50] = inked.pixels.rgb[:, 100:150] = inked.pixels.rgb[192:] = 0
    assert TEXTURE.compute(clean, SMALL_TILES).features == TEXTURE.compute(inked, SMALL_TILES).features


@pytest.mark.parametrize(
    "window", [shapely.Polygon(), shapely.box(0, 0, 9, 9), shapely.box(500, 0, 900, 400)]
)
def test_a_region_with_no_tile_is_missing(window):
    features = TEXTURE.compute(replace(stained(), window_um=window), SMALL_TILES).features
    assert len(features) == 1060 and np.isnan(list(features.values())).all()


def test_unsuitable_images_are_explained():
    assert "too coarse" in TEXTURE.why_not(stained())
    assert "needs the image's stains" in TEXTURE.why_not(replace(stained(), stains=None), SMALL_TILES)
    assert "use an H&E image" in TEXTURE.why_not(stained(STANDARD_VECTORS["hdab"]), SMALL_TILES)
    assert TEXTURE.why_not(replace(stained(), pixel_size_um=None)) == "it needs an image with its pixel size"
