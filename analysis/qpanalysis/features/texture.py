"""Grey-level texture of the tissue."""

import itertools

import numpy as np
from numpy.typing import NDArray

from qpanalysis.arrays import Floats
from qpanalysis.features.cooccurrence import (
    Distributions,
    central_moment,
    cooccurrence_statistics,
    entropy_nats,
    mean_level,
)
from qpanalysis.features.feature_set import Feature, FeatureSet, Result
from qpanalysis.features.level_counts import LEVELS, OFFSETS, count_levels
from qpanalysis.features.sample import Sample
from qpanalysis.features.summaries import WITH_SD, summarise
from qpanalysis.features.tiles import TextureSettings, grey_tiles

_FIRST_ORDER = {  # unit and definition
    "energy": ("level²", "Σx², scaled to a whole tile."),
    "entropy": ("bits", "−Σp log₂ p over the 32 levels."),
    "uniformity": ("", "Σp² over the 32 levels."),
    "kurtosis": ("", "m₄ / s⁴ − 3, where m₄ is the fourth central moment and s the sample SD."),
    "skewness": ("", "m₃ / s³."),
    "mean_deviation": ("level", "The mean absolute deviation from the mean."),
    "mean": ("level", "The mean grey level."),
    "median": ("level", "The median."),
    "max": ("level", "The lightest level."),
    "min": ("level", "The darkest level."),
    "variance": ("level²", "The sample variance."),
    "sd": ("level", "The sample standard deviation."),
    "rms": ("level", "The root mean square."),
}
_SECOND_ORDER = {
    "mean": ("level", "μ = Σ i p."),
    "variance": ("level²", "σ² = Σ (i − μ)² p."),
    "autocorrelation": ("level²", "Σ i j p."),
    "cluster_tendency": ("level²", "Σ (i + j − 2μ)² p."),
    "cluster_shade": ("level³", "Σ (i + j − 2μ)³ p."),
    "cluster_prominence": ("level⁴", "Σ (i + j − 2μ)⁴ p."),
    "contrast": ("level²", "Σ d² p."),
    "correlation": ("", "Σ (i − μ)(j − μ) p / σ²; missing for a flat tile."),
    "difference_entropy": ("bits", "The entropy of d."),
    "dissimilarity": ("level", "Σ d p."),
    "energy": ("", "Σ p², which scikit-image calls ASM."),
    "entropy": ("bits", "−Σ p log₂ p."),
    "homogeneity1": ("", "Σ p / (1 + d)."),
    "homogeneity2": ("", "Σ p / (1 + d²)."),
    "idmn": ("", "Σ p / (1 + d² / 32²)."),
    "idn": ("", "Σ p / (1 + d / 32)."),
    "inverse_variance": ("1/level²", "Σ p / d² off the diagonal."),
    "max_probability": ("", "The largest p."),
    "sum_average": ("level", "The mean of i + j, which is 2μ."),
    "sum_entropy": ("bits", "The entropy of i + j."),
    "sum_variance": ("level²", "The variance of i + j, which equals the cluster tendency."),
}
_PIXELS_AT_ONCE = 1_000_000


def describe_tiles(tiles: NDArray[np.uint8]) -> dict[str, Floats]:
    """13 first-order and 12 × 21 co-occurrence statistics for each tile of a stack, in 32 grey levels."""
    histograms, parts = (
        np.empty((len(tiles), LEVELS)),
        Distributions.zeros((len(tiles), len(OFFSETS)), LEVELS),
    )
    for row, (histogram, matrices) in enumerate(count_levels(tiles)):
        histograms[row] = histogram
        parts.fill(row, matrices)
    second_order = cooccurrence_statistics(parts)
    return _first_order(histograms, tiles.shape[1] * tiles.shape[2]) | {
        f"glcm_{name}_{offset}": values[:, column]
        for name, values in second_order.items()
        for column, offset in enumerate(OFFSETS)
    }


def _first_order(counts: Floats, whole_tile: int) -> dict[str, Floats]:
    counts[counts.sum(axis=1) < 2] = np.nan
    pixels, levels, below = counts.sum(axis=1), np.arange(LEVELS), counts.cumsum(axis=1)
    shares = counts / pixels[:, None]
    mean, mean_square = mean_level(shares), shares @ levels**2
    variance = central_moment(shares, 2) * pixels / (pixels - 1)
    spread = np.sqrt(np.where(variance > 0, variance, np.nan))

    def level_at(rank: Floats | int) -> Floats:
        return np.where(np.isnan(pixels), np.nan, (rank >= below.T).sum(axis=0))

    return {
        "energy": mean_square * whole_tile,
        "entropy": entropy_nats(shares) / np.log(2),
        "uniformity": (shares**2).sum(axis=1),
        "kurtosis": central_moment(shares, 4) / spread**4 - 3,
        "skewness": central_moment(shares, 3) / spread**3,
        "mean_deviation": (shares * np.abs(levels - mean[:, None])).sum(axis=1),
        "mean": mean,
        "median": (level_at(np.floor((pixels - 1) / 2)) + level_at(np.floor(pixels / 2))) / 2,
        "max": level_at(pixels - 1),
        "min": level_at(0),
        "variance": variance,
        "sd": np.sqrt(variance),
        "rms": np.sqrt(mean_square),
    }


def _objection(sample: Sample, settings: TextureSettings) -> str | None:
    if sample.pixel_size_um and sample.pixel_size_um > 1.1 * settings.pixel_size_um:
        return (
            f"the image has {sample.pixel_size_um:g} µm pixels, too coarse for texture at "
            f"{settings.pixel_size_um:g} µm; raise the setting pixel_size_um"
        )
    if not settings.match_stains:
        return None
    if sample.stains is None:
        return "it needs the image's stains; estimate them, or turn off match_stains"
    _, green, blue = sample.stains.vectors[1]
    if blue > green:
        return (
            "the second stain is brown, and the reference is H&E; use an H&E image, or turn off match_stains"
        )
    return None


def _texture(sample: Sample, settings: TextureSettings) -> Result:
    tiles, side = grey_tiles(sample, settings), settings.tile_px
    batches = [describe_tiles(np.empty((0, side, side), np.uint8))]
    while batch := list(itertools.islice(tiles, min(1 + _PIXELS_AT_ONCE // side**2, 100))):
        batches.append(describe_tiles(np.array(batch)))
    features: dict[str, float] = {}
    for name in batches[0]:
        features |= summarise(name, np.concatenate([described[name] for described in batches]), WITH_SD)
    return Result(features)


TEXTURE = FeatureSet(
    name="texture",
    summary="Statistics of square tiles of tissue, as `mean`, `min`, `max` and `sd` over the tiles. A region "
    "too small for one tile has none. Stains are matched using the region's own pixels and the reference in "
    "the settings, so no region's values depend on another's. A pixel's level x is floor(32 × luma), from "
    "0 to 31.\n\n"
    "`glcm` features are of the symmetric co-occurrence matrix p over levels i and j, with d = |i − j|. "
    "`<offset>` is `d1`, `d3` or `d5` for the distance in pixels, then `_a0`, `_a45`, `_a90` or `_a135` for "
    "the angle from x towards y. A diagonal offset moves the whole distance along both axes, which is √2 "
    "times that distance in scikit-image.",
    needs=("pixels",),
    features=(
        *(Feature(f"{name}.<summary>", unit, 0, text) for name, (unit, text) in _FIRST_ORDER.items()),
        *(
            Feature(f"glcm_{name}_<offset>.<summary>", unit, 0, text)
            for name, (unit, text) in _SECOND_ORDER.items()
        ),
    ),
    function=_texture,
    settings=TextureSettings,
    objection=_objection,
)
