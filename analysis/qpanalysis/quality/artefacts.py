"""Folds and blur, from the pixels of one section."""

import numpy as np
import shapely
from scipy import ndimage
from skimage import measure

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import downsample_to_fit
from qpanalysis.registration.sections import TissueSection
from qpanalysis.segmentation.stains import mean_density, optical_density
from qpanalysis.shapes import mask_of

_FOLD_PIXEL_UM = 4.0
_FOLD_DENSITY = 1.5  # times the usual; two layers give 2, and three 3
_FOLD_HUE_SPREAD = 1.35  # between the channels' ratios to their usual
_SHORTEST_FOLD_UM = 150.0
_FOLD_ELONGATION = 3.0
_FOLD_FILL = 0.65  # of its axes' product: 0.75 for a straight band, less for winding nests of tumour

FOCUS_TILE_PX = 48  # at 1 µm each
_MOST_TILES = 64
COARSEST_FOR_BLUR_UM = 1.25
_LEAST_SHARPNESS = 1.45  # one sharp edge gives 1.5, and sharp nuclei more


def measure_section(section: TissueSection) -> dict[str, float]:
    """The measures that `judge_sections` needs, except the number of cells."""
    return {
        "area_um2": section.tissue.area * _pixel_size_um(section) ** 2,
        "folded_share": folded_share(section),
        "blurred_share": blurred_share(section),
    }


def folded_share(section: TissueSection) -> float:
    """The share of the tissue in straight bands that are much denser than the rest, and of the same hue.

    The hue tells a second layer of tissue from DAB, or from a strip of epithelium. NaN with no tissue.
    """
    if section.tissue.area == 0:
        return np.nan
    bounds = section.tissue.bounds
    downsample = max(_FOLD_PIXEL_UM / _pixel_size_um(section), downsample_to_fit(bounds, 2048))
    density = optical_density(section.source.read(bounds, downsample), section.background)
    tissue = mask_of(section.tissue, bounds[:2], downsample, density.shape[:2])
    if not tissue.any():
        return np.nan
    # Both ranks pass over single nuclei, while a fold darkens everything. The lower, smoothed more, also
    # passes over crowds of DAB-stained nuclei and the gaps of loose tissue.
    smoothed = (
        ndimage.gaussian_filter(ndimage.percentile_filter(density, rank, 5, axes=(0, 1)), sigma, axes=(0, 1))
        for rank, sigma in ((50, 1), (20, 2.5))
    )
    shortest = _SHORTEST_FOLD_UM / _pixel_size_um(section) / downsample
    folded = np.any([_dense_bands(own, tissue, shortest) for own in smoothed], axis=0)
    return float(folded[tissue].mean())


def _dense_bands(density: Floats, tissue: Flags, shortest_px: float) -> Flags:
    ratios = density / np.maximum(np.median(density[tissue], axis=0), 0.01)
    least, most = ratios.min(axis=2), ratios.max(axis=2)
    dense = tissue & (least > _FOLD_DENSITY) & (most < _FOLD_HUE_SPREAD * least)
    patches = measure.label(ndimage.binary_opening(ndimage.binary_closing(dense, iterations=2), iterations=2))
    bands = [
        patch.label
        for patch in measure.regionprops(patches)
        if patch.axis_major_length > max(shortest_px, _FOLD_ELONGATION * patch.axis_minor_length)
        and patch.area > _FOLD_FILL * patch.axis_major_length * patch.axis_minor_length
    ]
    return np.isin(patches, bands)


def blurred_share(section: TissueSection) -> float:
    """The share of the tissue where nothing has a sharp edge. Areas with no contrast do not count.

    NaN with no tissue, or where pixels are too large to show focus.
    """
    downsample = max(1, 1 / _pixel_size_um(section))
    if section.tissue.area == 0 or _pixel_size_um(section) > COARSEST_FOR_BLUR_UM:
        return np.nan
    (left, top, right, bottom), side = section.tissue.bounds, FOCUS_TILE_PX * downsample
    step = max(side, np.sqrt(section.tissue.area / _MOST_TILES))
    x, y = np.mgrid[left:right:step, top:bottom:step].reshape(2, -1).round()
    within = shapely.contains_xy(section.tissue, x + side / 2, y + side / 2)
    boxes = shapely.box(x, y, x + side, y + side)
    boxes = boxes[within & shapely.covers(section.field, boxes)]
    if len(boxes) == 0:
        return np.nan
    images = [section.source.read(tuple(bounds), downsample) for bounds in shapely.bounds(boxes)]
    blurred, telling = judge_focus(mean_density(np.array(images), section.background))
    return float(np.average(blurred, weights=telling)) if telling.any() else np.nan


def judge_focus(tiles: Floats) -> tuple[Flags, Flags]:
    """Whether each tile of densities at 1 µm/px is blurred, and whether it has the contrast to tell."""
    fine, coarse = _slope(tiles, 0.7), _slope(tiles, 2.0)
    # Smoothing flattens sharp edges, and changes blurred ones little, whatever the stain.
    return fine < _LEAST_SHARPNESS * coarse, coarse > np.median(coarse) / 4


def _slope(tiles: Floats, sigma: float) -> Floats:
    down, right = np.gradient(ndimage.gaussian_filter(tiles, sigma, axes=(1, 2)), axis=(1, 2))
    return np.asarray(np.sqrt((down**2 + right**2)[:, 3:-3, 3:-3].mean(axis=(1, 2))))


def _pixel_size_um(section: TissueSection) -> float:
    if not (section.pixel_size_um and section.pixel_size_um > 0):
        raise AnalysisError("quality is measured in µm; give the image's pixel size")
    return section.pixel_size_um
