"""Nuclei by watershed, tile by tile."""

import itertools
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from skimage import segmentation

from qpanalysis.arrays import Floats, Integers, Shapes, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, clip
from qpanalysis.segmentation.stains import StainKind, Stains
from qpanalysis.shapes import centres

COARSEST_PIXEL_UM = 2.0
_PIXEL_SIZE_UM = 0.5
_BACKGROUND_UM = 20.0  # wider than a nucleus
_SMOOTHING_UM = 0.7
_SEED_SPACING_UM = 2.0
_OVERLAP_UM = 32.0
_RAYS = 32


@dataclass(frozen=True)
class Nuclei:
    nucleus: Shapes  # in pixels
    cell: Shapes  # the nucleus, grown until it meets a neighbour
    stain_means: Floats  # nuclei × 2: mean optical density of each stain in the nucleus


def find_nuclei(
    source: PixelSource,
    region: shapely.Geometry,
    stains: Stains,
    kind: StainKind,
    pixel_size_um: float,
    *,
    threshold: float = 0.1,
    min_area_um2: float = 8.0,
    max_area_um2: float = 400.0,
    expansion_um: float = 3.0,
    tile_px: int = 2048,
) -> Nuclei:
    """Nuclei whose centres lie in `region`. `threshold` is optical density above the local background."""
    if pixel_size_um > COARSEST_PIXEL_UM:
        raise AnalysisError(
            f"pixels of {pixel_size_um:g} µm are too coarse to show nuclei (the limit is "
            f"{COARSEST_PIXEL_UM:g} µm); check the pixel size"
        )
    downsample = max(1.0, _PIXEL_SIZE_UM / pixel_size_um)
    um = pixel_size_um * downsample
    shapely.prepare(region)
    tiles: list[tuple[Shapes, Shapes, Floats]] = [
        (np.empty(0, object), np.empty(0, object), np.empty((0, 2)))
    ]
    for tile in _tiles(region, tile_px, downsample):
        bounds = clip(tile.bounds, source, np.ceil(_OVERLAP_UM / um) * downsample)
        densities = stains.separate(source.read(bounds, downsample))
        # DAB hides the haematoxylin of a positive nucleus.
        signal = densities[0] + np.maximum(densities[1], 0) if kind == "hdab" else densities[0]
        labels = _label_nuclei(signal, threshold, um)
        areas, means = _label_means(labels, np.stack([*np.indices(labels.shape, np.float32), *densities]))
        chosen = np.flatnonzero((areas * um**2 >= min_area_um2) & (areas * um**2 <= max_area_um2))
        labels[~np.isin(labels, chosen)] = 0
        grown = segmentation.expand_labels(labels, expansion_um / um)
        nucleus, cell = (
            shapely.polygons(_trace(image, chosen, means[chosen, :2]) * downsample + bounds[:2])
            for image in (labels, grown)
        )
        xy = centres(nucleus)
        own = ((xy >= tile.bounds[:2]) & (xy < tile.bounds[2:])).all(axis=1) & shapely.contains_xy(region, xy)
        tiles.append((nucleus[own], cell[own], means[chosen[own], 2:]))
    return Nuclei(*(np.concatenate(column) for column in zip(*tiles, strict=True)))


def _tiles(region: shapely.Geometry, tile_px: int, downsample: float) -> list[shapely.Geometry]:
    """Tiles on one lattice of working pixels, so that a nucleus looks the same from any of them."""
    if region.is_empty:
        return []
    low, high = np.reshape(region.bounds, (2, 2)) / downsample
    edges = [
        np.r_[np.floor(a) : np.ceil(b) : tile_px, np.ceil(b)] * downsample
        for a, b in zip(low, high, strict=True)
    ]
    spans = itertools.product(*map(itertools.pairwise, edges))
    boxes = (shapely.box(left, top, right, bottom) for (left, right), (top, bottom) in spans)
    return [box for box in boxes if region.intersects(box)]


def _label_nuclei(signal: Floats, threshold: float, um: float) -> Integers:
    smooth = ndimage.gaussian_filter(signal, _SMOOTHING_UM / um)
    coarse = ndimage.gaussian_filter(signal, 2 * _SMOOTHING_UM / um)
    background = ndimage.grey_opening(coarse, size=int(_BACKGROUND_UM / um) | 1)
    height = smooth - background
    # An edge lies halfway up the nearby peak, so that dark and pale nuclei are outlined alike.
    peak = ndimage.maximum_filter(coarse - background, int(8 / um) | 1)
    inside = ndimage.binary_fill_holes((height > threshold) & (height > peak / 2))
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside).astype(np.float32), 0.5 / um)
    summits = inside & (depth == ndimage.maximum_filter(depth, 2 * round(_SEED_SPACING_UM / um) + 1))
    seeds, _ = ndimage.label(summits, np.ones((3, 3)))
    return np.asarray(segmentation.watershed(-depth, seeds, mask=inside), np.int32)


def _label_means(labels: Integers, layers: Floats) -> tuple[Integers, Floats]:
    """Each label's pixel count, and its mean in each layer. Label 0 is left empty."""
    inside = labels > 0
    areas = np.bincount(labels[inside], minlength=1)
    sums = [np.bincount(labels[inside], layer[inside], minlength=1) for layer in layers]
    return areas, np.column_stack(sums) / np.maximum(areas, 1)[:, None]


@compiled
def _trace(labels: Integers, chosen: Integers, origins: Floats) -> Floats:
    """Star-shaped outlines as x, y: along each ray, where the interpolated mask falls through a half."""
    step = 0.5
    outlines = np.empty((len(chosen), _RAYS, 2))
    for ray in range(_RAYS):
        dx, dy = np.cos(2 * np.pi * ray / _RAYS), np.sin(2 * np.pi * ray / _RAYS)
        for index, label in enumerate(chosen):
            row, column = origins[index]
            reach, before, share = 0.0, 1.0, 1.0
            while share >= 0.5:
                reach, before, share = reach + step, share, 0.0
                x, y = column + reach * dx, row + reach * dy
                for r in range(max(int(np.floor(y)), 0), min(int(np.floor(y)) + 2, labels.shape[0])):
                    for c in range(max(int(np.floor(x)), 0), min(int(np.floor(x)) + 2, labels.shape[1])):
                        if labels[r, c] == label:
                            share += (1 - abs(y - r)) * (1 - abs(x - c))
            reach -= step * (0.5 - share) / (before - share)
            outlines[index, ray, 0] = column + 0.5 + reach * dx
            outlines[index, ray, 1] = row + 0.5 + reach * dy
    return outlines
