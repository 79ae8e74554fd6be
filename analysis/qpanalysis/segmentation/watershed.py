"""Nuclei by threshold and watershed, for what the network does not cover."""

import numpy as np
from scipy import ndimage
from skimage import segmentation

from qpanalysis.arrays import Flags, Floats, Integers, Rgb, compiled
from qpanalysis.segmentation.stains import StainKind, Stains
from qpanalysis.segmentation.stars import Stars

_BACKGROUND_UM = 20.0  # wider than a nucleus
_SMOOTHING_UM = 0.7
_SEED_SPACING_UM = 2.0
_RAYS = 32


def watershed_stars(
    image: Rgb, stains: Stains, kind: StainKind, um: float, threshold: float, nuclear_dab: bool
) -> Stars:
    """Nuclei in an image with pixels of `um`. `threshold` is optical density above the local background."""
    densities = stains.separate(image)
    # DAB hides the haematoxylin of a positive nucleus.
    signal = densities[0] + np.maximum(densities[1], 0) if kind == "hdab" and nuclear_dab else densities[0]
    labels = _label_nuclei(signal, threshold, um)
    rows, columns = np.nonzero(labels)
    chosen, owners, areas = np.unique(labels[rows, columns], return_inverse=True, return_counts=True)
    origins = np.column_stack([np.bincount(owners, axis) / areas for axis in (columns, rows)])
    return Stars(origins + 0.5, _trace(labels, chosen, origins))


def _label_nuclei(signal: Floats, threshold: float, um: float) -> Integers:
    smooth = ndimage.gaussian_filter(signal, _SMOOTHING_UM / um)
    coarse = ndimage.gaussian_filter(signal, 2 * _SMOOTHING_UM / um)
    background = ndimage.grey_opening(coarse, size=int(_BACKGROUND_UM / um) | 1)
    height = smooth - background
    # An edge lies halfway up the nearby peak, so that dark and pale nuclei are outlined alike.
    peak = ndimage.maximum_filter(coarse - background, int(8 / um) | 1)
    inside = ndimage.binary_fill_holes((height > threshold) & (height > peak / 2))
    return split_clumps(inside, 0.5 / um, _SEED_SPACING_UM / um)


def split_clumps(mask: Flags, smoothing_px: float, spacing_px: float) -> Integers:
    """Labels for a mask of nuclei, with one for each summit of the distance from its edge."""
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask).astype(np.float32), smoothing_px)
    summits = mask & (depth == ndimage.maximum_filter(depth, 2 * round(spacing_px) + 1))
    seeds, _ = ndimage.label(summits, np.ones((3, 3)))
    return np.asarray(segmentation.watershed(-depth, seeds, mask=mask), np.int32)


@compiled
def _trace(labels: Integers, chosen: Integers, origins: Floats) -> Floats:
    """How far along each ray the interpolated mask falls through a half."""
    step = 0.5
    rays = np.empty((len(chosen), _RAYS))
    for ray in range(_RAYS):
        dx, dy = np.cos(2 * np.pi * ray / _RAYS), np.sin(2 * np.pi * ray / _RAYS)
        for index, label in enumerate(chosen):
            column, row = origins[index]
            reach, before, share = 0.0, 1.0, 1.0
            while share >= 0.5:
                reach, before, share = reach + step, share, 0.0
                x, y = column + reach * dx, row + reach * dy
                for r in range(max(int(np.floor(y)), 0), min(int(np.floor(y)) + 2, labels.shape[0])):
                    for c in range(max(int(np.floor(x)), 0), min(int(np.floor(x)) + 2, labels.shape[1])):
                        if labels[r, c] == label:
                            share += (1 - abs(y - r)) * (1 - abs(x - c))
            rays[index, ray] = reach - step * (0.5 - share) / (before - share)
    return rays
