"""The colour of a slide's glass and of its two stains."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, clip, overview

StainKind = Literal["he", "hdab"]

# Optical density of red, green and blue: haematoxylin, then eosin or DAB. These are QuPath's defaults.
STANDARD_VECTORS: dict[StainKind, Floats] = {
    "he": np.array([[0.651, 0.701, 0.290], [0.216, 0.801, 0.558]]),
    "hdab": np.array([[0.651, 0.701, 0.290], [0.269, 0.568, 0.778]]),
}
TISSUE_DENSITY = 0.04  # mean optical density above which a pixel is not glass
_UNSCANNED_BELOW = 8
_FURTHEST_FROM_STANDARD_DEG = 25
_LEAST_SEPARATION_DEG = 15


@dataclass(frozen=True)
class Stains:
    background: Floats  # red, green and blue of bare glass
    vectors: Floats  # two unit rows, as in STANDARD_VECTORS

    def separate(self, image: Rgb) -> Floats:
        """Each stain's optical density, by Ruifrok and Johnston's method: 2 × rows × columns."""
        unmix = np.linalg.pinv(self.vectors).astype(np.float32)
        return np.tensordot(unmix, optical_density(image, self.background), axes=(0, 2))


def optical_density(image: Rgb, background: Floats) -> Floats:
    """log10(glass / value) for each channel."""
    density_of_level = -np.log10(np.maximum(np.arange(256, dtype=np.float32), 1))
    return density_of_level[image] + np.log10(background).astype(np.float32)


def mean_density(image: Rgb, background: Floats) -> Floats:
    """Optical density averaged over the channels, with black unscanned areas as glass."""
    density = optical_density(image, background) @ np.full(3, 1 / 3, np.float32)
    return np.where(density >= np.log10(background / _UNSCANNED_BELOW).mean(), 0, density)


def estimate_background(source: PixelSource) -> Floats:
    """The colour of bare glass: that of the flat, bright areas, or failing those the brightest pixels."""
    image, _ = overview(source)
    darkest = image.min(axis=2)
    scanned = (darkest > _UNSCANNED_BELOW) & (darkest < 255)
    if not scanned.any():
        return np.full(3, 255.0)
    flat = ndimage.maximum_filter(darkest, 5) - ndimage.minimum_filter(darkest, 5) <= 6
    glass = scanned & flat & (darkest >= np.percentile(darkest[scanned], 90) - 10)
    neutral = np.ptp(image[glass], axis=1) <= 20
    if neutral.sum() >= 0.02 * darkest.size:
        return np.asarray(np.median(image[glass][neutral], axis=0))
    return np.maximum(np.percentile(image.reshape(-1, 3), 99.9, axis=0), 1)


def estimate_stains(source: PixelSource, background: Floats, kind: StainKind, pixel_size_um: float) -> Stains:
    """Macenko's estimate from patches across the tissue. An implausible vector gives way to the standard.

    So a slide with no DAB at all keeps the standard DAB vector, and its haematoxylin is not split in two.
    """
    standard = STANDARD_VECTORS[kind]
    density = _sample_tissue(source, background, max(1, 1 / pixel_size_um))
    plane = np.linalg.eigh(density.T @ density)[1][:, :0:-1]
    plane *= np.sign(plane[:, 0].sum())
    along, across = (density @ plane).T
    limits = np.percentile(np.arctan2(across, along), [1, 99])
    extremes = np.column_stack([np.cos(limits), np.sin(limits)]) @ plane.T
    extremes = extremes[np.argsort(extremes @ (standard[1] - standard[0]))]
    likeness = extremes @ standard.T
    plausible = (likeness.argmax(axis=1) == [0, 1]) & (extremes > 0).all(axis=1)
    plausible &= likeness.diagonal() > np.cos(np.radians(_FURTHEST_FROM_STANDARD_DEG))
    vectors = np.where(plausible[:, None], extremes, standard)
    distinct = vectors[0] @ vectors[1] < np.cos(np.radians(_LEAST_SEPARATION_DEG))
    return Stains(background, vectors if distinct else standard)


def guess_stain_kind(source: PixelSource) -> StainKind:
    """H&E if the tissue is mostly pink or purple, which absorb green more than red and blue."""
    red, green, blue = _sample_tissue(source, estimate_background(source), 1).T
    return "he" if np.median(2 * green / (red + blue + 1e-6)) > 1.4 else "hdab"


def _sample_tissue(source: PixelSource, background: Floats, downsample: float) -> Floats:
    small, scale = overview(source, 500)
    rows, columns = np.nonzero(mean_density(small, background) > 2 * TISSUE_DENSITY)
    patches = [np.empty((0, 3), np.float32)]
    for pick in np.linspace(0, len(rows) - 1, min(32, len(rows))).astype(int):
        x, y = columns[pick] * scale, rows[pick] * scale
        patch = source.read(clip((x, y, x, y), source, 64 * downsample), downsample)
        strength = mean_density(patch, background)
        patches.append(optical_density(patch, background)[(strength > 0.12) & (strength < 1)])
    density = np.concatenate(patches).astype(float)
    if len(density) < 100:
        raise AnalysisError("no stained tissue was found; check that this is a brightfield scan")
    return density
