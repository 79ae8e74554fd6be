"""The round pieces of tissue on an overview of a slide, of whatever size most of them are."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.spatial import KDTree
from skimage import feature, morphology

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.segmentation.stains import TISSUE_DENSITY

_NOTHING = "found no core-shaped tissue, so this is not an array of cores"
_FAINTEST = 0.01  # optical density
_DIRT_MARGIN = 6
_LEAST_COVER = 0.25
_LARGEST_DUST = 0.65
_LEAST_ROUNDNESS = 0.18
_LEAST_SHARPNESS = 0.55  # of the typical core's


@dataclass(frozen=True)
class Spots:
    centres: Floats  # rows of x, y
    cover: Floats  # the share of a whole core that each one fills
    diameter: float  # of a whole core
    stained: Flags  # the mask, with its specks and dust

    def cover_at(self, points: Floats, taken: Floats) -> Floats:
        """The stained share of a core at each point, less what dirt and the `taken` cores explain."""
        pixels = np.argwhere(self.stained)[:, ::-1]
        free = pixels[np.isinf(KDTree(taken).query(pixels, distance_upper_bound=0.6 * self.diameter)[0])]
        counts = KDTree(free).query_ball_point(points, self.diameter / 2, return_length=True)
        edges = [np.arange(0, side + 1, min(side, 2 * self.diameter)) for side in self.stained.shape[::-1]]
        dirt = np.percentile(np.histogram2d(free[:, 0], free[:, 1], edges)[0], 75) / (2 * self.diameter) ** 2
        return np.asarray(counts / (np.pi * self.diameter**2 / 4) - _DIRT_MARGIN * dirt)


def shrunk(image: Floats, factor: int) -> Floats:
    """The means of square blocks."""
    return np.asarray(Image.fromarray(image).reduce(factor))


def rough_core_diameter(density: Floats) -> float:
    return _blob_diameter(_tissue_mask(ndimage.gaussian_filter(density, 1.0), max(density.shape) / 3))


def find_spots(density: Floats, rough_diameter: float) -> Spots:
    smooth = ndimage.gaussian_filter(density, 1.0)
    stained = _tissue_mask(smooth, 2.5 * rough_diameter)
    tissue = _without_specks(stained, rough_diameter)
    peaks = _round_peaks(tissue, rough_diameter)
    if len(peaks) == 0:
        raise AnalysisError(_NOTHING)

    # Each pixel of tissue belongs to the nearest peak, if any is near.
    pixels = np.argwhere(tissue)
    _, owners = KDTree(peaks).query(pixels, distance_upper_bound=0.65 * rough_diameter)
    layers = np.ones(len(pixels)), *pixels.T, smooth[tissue], np.abs(density - smooth)[tissue]
    sums = np.array([np.bincount(owners, layer, len(peaks) + 1)[:-1] for layer in layers])
    areas, y, x, stain, detail = sums[:, sums[0] > 0]
    whole_area = np.quantile(areas, 0.6, weights=areas, method="inverted_cdf")
    cover, sharpness = areas / whole_area, detail / stain
    # Dust on the coverslip is out of focus, and smaller than a core.
    dust = (sharpness < _LEAST_SHARPNESS * np.median(sharpness[cover > 0.5])) & (cover < _LARGEST_DUST)
    kept = (cover >= _LEAST_COVER) & ~dust
    return Spots(
        np.column_stack([x, y])[kept] / areas[kept, None],
        cover[kept],
        float(2 * np.sqrt(whole_area / np.pi)),
        stained,
    )


def _round_peaks(tissue: Flags, diameter: float) -> Integers:
    """Row and column of each blob of about this size. A hair or the coverslip's edge is a ridge."""
    blobs = _blur(tissue, diameter / 4) - 0.6 * _blur(tissue, np.hypot(diameter / 4, diameter / 2))
    peaks = feature.peak_local_max(blobs, max(1, int(diameter / 6)), threshold_abs=0.02, exclude_border=False)
    peaks = peaks[_roundness(blobs, peaks, max(1, round(diameter / 5))) > _LEAST_ROUNDNESS]
    peaks = peaks[_far_apart(peaks, 0.7 * diameter)]
    # A ridge has peaks at its ends and its blots, but far fewer than a line of cores.
    pieces, count = ndimage.label(tissue)
    lengths = [0, *(max(side.stop - side.start for side in box) for box in ndimage.find_objects(pieces))]
    owners = pieces[tuple(peaks.T)]
    ridges = np.array(lengths) > diameter * (2 * np.bincount(owners, minlength=count + 1) + 2)
    return np.asarray(peaks[~ridges[owners]])


def _blur(mask: Flags, sigma: float) -> Floats:
    """A Gaussian filter whose cost does not grow with `sigma`."""
    shape = [fft.next_fast_len(side + int(4 * sigma), real=True) for side in mask.shape]
    spectrum = ndimage.fourier_gaussian(fft.rfft2(mask.astype(np.float32), shape), sigma, shape[1])
    return np.asarray(fft.irfft2(spectrum, shape)[: mask.shape[0], : mask.shape[1]])


def _far_apart(peaks: Integers, spacing: float) -> Flags:
    """Of peaks that are too close, the first stays."""
    kept = np.ones(len(peaks), bool)
    for first, second in sorted(KDTree(peaks).query_pairs(spacing)):
        kept[second] &= not kept[first]
    return kept


def _tissue_mask(smooth: Floats, widest: float) -> Flags:
    """What is darker than the glass around it, where glass is whatever is wider than `widest`."""
    above = smooth - ndimage.grey_opening(ndimage.uniform_filter(smooth, 3), int(widest) | 1)
    noise = 1.5 * np.median(np.abs(smooth - ndimage.uniform_filter(smooth, 9))[::2, ::2])
    stained = above[above > max(_FAINTEST, 6 * noise)]
    if len(stained) == 0:
        raise AnalysisError(_NOTHING)
    # The level follows pale slides down; the cap keeps pale cores beside dark ones.
    typical = np.median(stained)
    level = max(np.clip(typical / 4, _FAINTEST, TISSUE_DENSITY / 2), 6 * noise)
    # An edge lies partway up its own slope, so that blur neither joins cores nor swells specks.
    return np.asarray(
        above > np.maximum(level, 0.4 * np.minimum(ndimage.maximum_filter(above, 5), 2 * typical))
    )


def _blob_diameter(tissue: Flags) -> float:
    """The scale at which the mask looks most like many discs."""
    image, shrink = shrunk(ndimage.binary_opening(tissue, np.ones((3, 3))).astype(np.float32), 2), 2
    # Cores that touch look like one large blob, but no disc of that size fits in them.
    widest = 4 * np.max(ndimage.distance_transform_edt(tissue[::2, ::2]))
    scores: dict[float, float] = {}
    while min(image.shape) >= 8:
        for sigma in 2 * 2 ** (np.arange(0 if scores else -4, 4) / 4):
            if 2 * np.sqrt(2) * sigma * shrink > 1.6 * widest:
                break
            response = -(sigma**2) * ndimage.gaussian_laplace(image, sigma, mode="constant")
            peaks = response[
                (response > 0.2) & (response == ndimage.maximum_filter(response, int(2 * sigma) | 1))
            ]
            scores[sigma * shrink] = np.sum(peaks**6) * (sigma * shrink) ** 1.6
        image, shrink = shrunk(image, 2), 2 * shrink
    if not any(scores.values()):
        raise AnalysisError(_NOTHING)
    return float(2 * np.sqrt(2) * max(scores, key=scores.__getitem__))


def _without_specks(tissue: Flags, diameter: float) -> Flags:
    tissue = ndimage.binary_opening(tissue, morphology.disk(max(1, round(diameter / 30))))
    return np.asarray(morphology.remove_small_objects(tissue, max_size=0.02 * diameter**2))


def _roundness(blobs: Floats, peaks: Integers, step: int) -> Floats:
    """The lesser curvature of each peak over the greater: 1 for a disc, 0 for a line."""
    padded = np.pad(blobs, step, mode="edge")
    rows, columns = peaks.T + step
    bends = [
        (
            2 * padded[rows, columns]
            - padded[rows + down, columns + along]
            - padded[rows - down, columns - along]
        )
        / (down**2 + along**2)
        for down, along in step * np.array([[0, 1], [1, 0], [1, 1], [1, -1]])
    ]
    return np.asarray(np.min(bends, axis=0) / np.max(bends, axis=0))
