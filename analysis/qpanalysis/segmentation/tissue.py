"""Outlines of the tissue within a region."""

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.arrays import Floats
from qpanalysis.pixels import PixelSource, clip, downsample_to_fit
from qpanalysis.segmentation.stains import TISSUE_DENSITY, mean_density
from qpanalysis.shapes import area_of, contoured

_PIXEL_SIZE_UM = 2.0
_SMOOTHING_UM = 2.0
_WIDEST_GAP_UM = 14.0
_SMALLEST_UM2 = 1000.0  # of a fragment or a hole


def find_tissue(
    source: PixelSource, region: shapely.Geometry, background: Floats, pixel_size_um: float
) -> shapely.Geometry:
    """The part of `region` that holds tissue, with its holes, in pixels. Empty for bare glass."""
    region = region.intersection(shapely.box(0, 0, source.width, source.height))
    if region.area == 0:
        return shapely.Polygon()
    bounds = clip(region.bounds, source, 2 * _WIDEST_GAP_UM / pixel_size_um)
    downsample = max(_PIXEL_SIZE_UM / pixel_size_um, downsample_to_fit(bounds, 4096))
    density = mean_density(source.read(bounds, downsample), background)
    um = pixel_size_um * downsample
    # Capped, so that smoothing leaves the edge of dark tissue where it is; closed, so that it spares
    # loose stroma and the thin walls of fat.
    density = ndimage.grey_closing(np.minimum(density, 3 * TISSUE_DENSITY), int(_WIDEST_GAP_UM / um) | 1)
    density = ndimage.gaussian_filter(density, _SMOOTHING_UM / um)

    smallest = _SMALLEST_UM2 / pixel_size_um**2
    pieces = [
        shapely.Polygon(piece.exterior, [h for h in piece.interiors if shapely.Polygon(h).area >= smallest])
        for piece in contoured(density, TISSUE_DENSITY, bounds[:2], downsample)
        if piece.convex_hull.area >= smallest  # lace has extent, but little area
    ]
    tissue = shapely.union_all(shapely.make_valid(shapely.simplify(pieces, downsample / 4)))
    return area_of(tissue.intersection(region))
