"""Masks and object measurements in plain scikit-image, an object at a time. The benchmark uses them too."""

import numpy as np
import pandas as pd
import shapely
from scipy import ndimage
from skimage import feature, filters, measure, morphology, segmentation

from qpanalysis.features import Sample
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.simulation import Picture

UM = 0.74
_TEXTURES = {"energy": "ASM", "homogeneity2": "homogeneity"} | {
    name: name for name in ("contrast", "dissimilarity", "correlation", "mean", "variance", "entropy")
}


def field(image, um=UM, **known):
    window = known.pop("window_um", shapely.box(0, 0, image.shape[1] * um, image.shape[0] * um))
    return Sample(window, pixels=Picture(np.ascontiguousarray(image)), pixel_size_um=um, **known)


def plain_masks(image):
    """With the default settings, for an evenly lit image."""

    def sized(labels, least_um2, most_um2=np.inf):
        areas = np.bincount(labels.ravel())[labels] * UM**2
        return np.where((areas >= least_um2) & (areas <= most_um2), labels, 0)

    def blurred(layer, um):
        return filters.gaussian(layer.astype(float), um / UM, mode="reflect")

    grey = image @ [0.299, 0.587, 0.114]
    haematoxylin, eosin = (np.log10(255 / image.clip(1)) @ np.linalg.pinv(STANDARD_VECTORS["he"])).transpose(
        2, 0, 1
    )
    tissue = grey <= 220
    clear = sized(measure.label(tissue), 100) == 0
    spaces = ndimage.binary_dilation(morphology.isotropic_opening(clear, 15 / UM), np.ones((3, 3)), 20, clear)
    smooth = blurred(haematoxylin, UM)
    dark = (
        tissue
        & (smooth > max(filters.threshold_otsu(smooth[tissue]), 0.12))
        & (smooth > blurred(smooth, 8) + 0.02)
    )
    dark |= tissue & (sized(measure.label(~dark, connectivity=1), 0, 62.5) > 0)
    depth = blurred(ndimage.distance_transform_edt(dark), UM)
    seeds = measure.label(dark & (depth == ndimage.maximum_filter(depth, 7)))
    nuclei = sized(segmentation.watershed(-depth, seeds, mask=dark), 10, 250)
    large = sized(nuclei, 30) > 0
    parts = measure.label(tissue & (blurred(large, 15) > 0.15 * blurred(tissue, 15)), connectivity=1)
    nests = (parts > 0) & np.isin(parts, parts[large])
    labelled = {
        "cracks": sized(measure.label(~tissue & ~spaces), 2.7),
        "nuclei": nuclei,
        "stroma": sized(measure.label(tissue & ~nests, connectivity=1), 16),
    }
    return labelled, nests, {"haematoxylin": haematoxylin, "eosin": eosin, "grey": grey}


def plain_shapes(labels):
    return pd.DataFrame(
        {
            "area_um2": one.area * UM**2,
            "perimeter_um": one.perimeter_crofton * UM,
            "major_axis_um": one.axis_major_length * UM,
            "minor_axis_um": one.axis_minor_length * UM,
            "eccentricity": one.eccentricity,
            "solidity": one.solidity,
            "extent": one.extent,
            "form_factor": 4 * np.pi * one.area / one.perimeter_crofton**2,
            "feret_um": one.feret_diameter_max * UM,
        }
        for one in measure.regionprops(labels)
    )


def plain_appearance(labels, layers, zernike):
    """`zernike` takes an object's mask, a radius and a centre. Eight of the 21 textures are given."""
    rows = []
    for one in measure.regionprops(labels):
        row = {}
        for name, layer in layers.items():
            values = layer[one.slice][one.image].astype(float)
            row |= {f"{name}_mean": values.mean(), f"{name}_sd": values.std()}
        levels = np.where(one.image, layers["grey"][one.slice] // 32, 8).astype(np.uint8)
        straight = feature.graycomatrix(levels, [3], [0, np.pi / 2], 9, symmetric=True)
        slanted = feature.graycomatrix(levels, [3 * 2**0.5], [np.pi / 4, 3 * np.pi / 4], 9, symmetric=True)
        pairs = (straight + slanted)[:8, :8].sum(axis=3, keepdims=True)
        for ours, theirs in _TEXTURES.items():
            row[f"texture_{ours}"] = feature.graycoprops(pairs, theirs).item() if pairs.any() else np.nan
        row["texture_entropy"] /= np.log(2)
        if row["texture_variance"] < 1e-20:
            row["texture_correlation"] = np.nan
        radius = np.linalg.norm(one.coords - one.centroid, axis=1).max() * (1 + 1e-12)
        names = (f"zernike_{n}_{m}" for n in range(10) for m in range(n % 2, n + 1, 2))
        rows.append(row | dict(zip(names, zernike(one.image, radius, one.centroid_local), strict=True)))
    return pd.DataFrame(rows)
