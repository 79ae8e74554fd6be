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
STAIN_NAMES: dict[StainKind, tuple[str, str]] = {
    "he": ("Hematoxylin", "Eosin"),
    "hdab": ("Hematoxylin", "DAB"),
}
_UNSCANNED_BELOW = 8
_LEAST_BROWN_SHARE = 0.005
_LEAST_PINKNESS = 0.03
_FURTHEST_FROM_STANDARD_DEG = 25
_LEAST_SEPARATION_DEG = 15


@dataclass(frozen=True)
class Stains:
    background: Floats  # red, green and blue of bare glass
    vectors: Floats  # two unit rows, as in STANDARD_VECTORS
    notes: tuple[str, ...] = ()  # why a standard vector stands in for an estimate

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


def blank_unscanned(image: Rgb, background: Floats, narrowest_px: float) -> Rgb:
    """The image with its wide black areas as glass."""
    black = (image[..., 0] | image[..., 1] | image[..., 2]) < _UNSCANNED_BELOW
    side = int(narrowest_px) | 1
    if np.count_nonzero(black) < side**2:
        return image
    wide = ndimage.maximum_filter(ndimage.minimum_filter(black, side), side + 4)  # and its blurred edge
    return np.where(wide[..., None], background.astype(np.uint8), image)


def estimate_background(source: PixelSource) -> Floats:
    """The colour of bare glass: that of the flat, bright areas, or failing those the brightest pixels."""
    image, _ = overview(source)
    step = 1 + min(image.shape[:2]) // 500
    sample = image[::step, ::step]
    darkest = np.minimum(np.minimum(sample[..., 0], sample[..., 1]), sample[..., 2])
    scanned = (darkest > _UNSCANNED_BELOW) & (darkest < 255)
    if not scanned.any():
        return np.full(3, 255.0)
    flat = ndimage.maximum_filter(darkest, 5) - ndimage.minimum_filter(darkest, 5) <= 6
    glass = scanned & flat & (darkest >= np.percentile(darkest[scanned], 90) - 10)
    neutral = np.ptp(sample[glass], axis=1) <= 20
    if neutral.sum() >= 0.02 * darkest.size:
        return np.asarray(np.median(sample[glass][neutral], axis=0))
    # Tissue tints even its brightest pixels, and a tinted background would hide that much stain.
    brightness = ndimage.uniform_filter(image.mean(axis=2), 5)  # a scanner's sharpening outshines the glass
    return np.full(3, max(np.percentile(brightness, 99.9), 1))


def estimate_stains(source: PixelSource, background: Floats, kind: StainKind, pixel_size_um: float) -> Stains:
    """Macenko's estimate from patches across the tissue. An implausible vector gives way to the standard.

    So a slide with no DAB at all keeps the standard DAB vector, and its haematoxylin is not split in two.
    """
    standard = STANDARD_VECTORS[kind]
    density = _sample_tissue(source, background, max(1, 1 / pixel_size_um))
    plane = np.linalg.eigh(density.T @ density)[1][:, :0:-1]
    extremes = _extreme_vectors(density, plane)
    extremes = extremes[np.argsort(extremes @ (standard[1] - standard[0]))]
    notes = []
    if kind == "hdab":
        if np.mean(density[:, 2] > density[:, 1]) < _LEAST_BROWN_SHARE:
            extremes[1] = standard[1]
            notes.append("there is too little DAB to estimate its colour")
        else:
            # Haematoxylin lies under all DAB, so even the brownest pixels lean towards it.
            in_plane = standard[1] @ plane @ plane.T
            candidates = np.array([extremes[1], in_plane / np.linalg.norm(in_plane)])
            extremes[1] = candidates[np.argmin(candidates @ extremes[0])]
    for stain in range(2):
        if problem := _colour_problem(extremes[stain], stain, kind):
            extremes[stain] = standard[stain]
            notes.append(problem)
    if problems := stain_problems(extremes, kind):
        return Stains(background, standard, (*notes, *problems))
    return Stains(background, extremes, tuple(notes))


def _extreme_vectors(density: Floats, plane: Floats) -> Floats:
    """The two unit rows between which 98% of the densities lie, in a plane whose main axis is first."""
    plane = plane * np.sign(plane[:, 0].sum())
    along, across = (density @ plane).T
    limits = np.percentile(np.arctan2(across, along), [1, 99])
    return np.asarray(np.column_stack([np.cos(limits), np.sin(limits)]) @ plane.T)


def stain_problems(vectors: Floats, kind: StainKind) -> list[str]:
    """What is implausible about two stain vectors, from any source. Empty if nothing is."""
    problems = [_colour_problem(vectors[stain], stain, kind) for stain in range(2)]
    if (apart := _angle_deg(vectors[0], vectors[1])) < _LEAST_SEPARATION_DEG:
        problems.append(f"the two stains are only {apart:.0f}° apart, too alike to separate")
    return [problem for problem in problems if problem]


def guess_stain_kind(source: PixelSource) -> StainKind:
    """H&E if much of the tissue is pinker than any mixture of haematoxylin and DAB."""
    density = _sample_tissue(source, estimate_background(source), 1)
    towards_pink = np.cross(*STANDARD_VECTORS["hdab"][::-1])
    pinkness = density @ towards_pink / np.linalg.norm(density, axis=1) / np.linalg.norm(towards_pink)
    return "he" if np.percentile(pinkness, 90) > _LEAST_PINKNESS else "hdab"


def _colour_problem(vector: Floats, stain: int, kind: StainKind) -> str | None:
    name = STAIN_NAMES[kind][stain]
    if not (vector > 0).all():
        return f"the {name} vector does not absorb in every channel"
    own, other = (_angle_deg(vector, STANDARD_VECTORS[kind][index]) for index in (stain, 1 - stain))
    if own > min(other, _FURTHEST_FROM_STANDARD_DEG):
        return f"the {name} vector is {own:.0f}° from that stain's usual colour"
    return None


def _angle_deg(first: Floats, second: Floats) -> float:
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second)))


def _sample_tissue(source: PixelSource, background: Floats, downsample: float) -> Floats:
    small, scale = overview(source, 500)
    rows, columns = np.nonzero(mean_density(small, background) > 2 * TISSUE_DENSITY)
    patches = [np.empty((0, 3), np.float32)]
    for pick in np.linspace(0, len(rows) - 1, min(32, len(rows))).astype(int):
        x, y = float(columns[pick] * scale), float(rows[pick] * scale)
        patch = source.read(clip((x, y, x, y), source, 64 * downsample), downsample)
        strength = mean_density(patch, background)
        patches.append(optical_density(patch, background)[(strength > 0.12) & (strength < 1)])
    density = np.concatenate(patches).astype(float)
    if len(density) < 100:
        raise AnalysisError("no stained tissue was found; check that this is a brightfield scan")
    return density
