"""From a crop of H&E to its cracks, nuclei, nests, cytoplasm and stroma."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import filters, segmentation

from qpanalysis.arrays import Flags, Floats, Integers, Rgb
from qpanalysis.colour import grey
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.segmentation.stains import STANDARD_VECTORS, Stains

_STAINS = Stains(np.full(3, 255.0), STANDARD_VECTORS["he"])
_COARSE = 4  # wide blurs are made on a picture this many times smaller
_LIGHT_SPREAD_UM, _GLASS, _DIMMEST_GLASS, _MOST_GLASS_TINT, _LEAST_GLASS_SHARE = 150.0, 240, 150, 12, 0.005
_NEST_SPREAD_UM, _NUCLEUS_REACH_UM, _SEED_SPACING_UM = 15.0, 8.0, 2.5
_FAINTEST_NUCLEUS = 0.25  # optical density; without a floor, Otsu would split bare stroma in two
_TOUCHING = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Masks:
    """All lie within `inside`."""

    image: Rgb  # evenly lit
    stains: Floats  # haematoxylin and eosin, as optical densities
    inside: Flags
    white: Flags
    spaces: Flags
    cracks: Integers  # labelled
    nuclei: Integers  # labelled
    nests: Flags

    @property
    def tissue(self) -> Flags:
        return self.inside & ~self.white

    @property
    def cytoplasm(self) -> Flags:
        return np.asarray(self.nests & self.tissue & (self.nuclei == 0))

    @property
    def stroma(self) -> Flags:
        return self.tissue & ~self.nests


def find_masks(image: Rgb, inside: Flags, nests: Flags | None, settings: InvasionSettings) -> Masks:
    """`nests` are the user's, if they drew any."""
    um = settings.pixel_size_um
    image = evenly_lit(image, um) if settings.flatten else image
    stains, white = _STAINS.separate(image), grey(image) > settings.white
    spaces = _opened(white, settings.widest_crack_um / um / 2)
    cracks = _sized(
        ndimage.label(white & ~spaces & inside, _TOUCHING)[0], settings.least_crack_um2 / um**2, np.inf
    )
    nuclei = _nuclei(stains[0], inside & ~white, settings)
    if nests is None:
        large = _sized(nuclei, settings.least_tumour_nucleus_um2 / um**2, np.inf) > 0
        nests = _blurred(large, _NEST_SPREAD_UM / um) > settings.nest_cover * _blurred(
            inside & ~white, _NEST_SPREAD_UM / um
        )
        nests &= ~white
    return Masks(image, stains, inside, white & inside, spaces & inside, cracks, nuclei, nests & inside)


def evenly_lit(image: Rgb, um: float) -> Rgb:
    """Divided by a blur of its bare glass. An image with no glass to go by stays as it is."""
    red, green, blue = np.moveaxis(image, 2, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    neutral = np.maximum(np.maximum(red, green), blue) - darkest <= _MOST_GLASS_TINT
    glass = ndimage.minimum_filter(neutral & (darkest > _DIMMEST_GLASS), 3)
    if glass.mean() < _LEAST_GLASS_SHARE:
        return image
    level, usual = grey(image), grey(image)[glass].mean()
    total, weight = (_blurred(layer, _LIGHT_SPREAD_UM / um, 4 * _COARSE) for layer in (level * glass, glass))
    light = (total + 1e-4 * usual) / (weight + 1e-4)
    gain = max(light.max(), _GLASS) / light
    return np.asarray((image * gain[..., None] + 0.5).clip(0, 255).astype(np.uint8))


def _blurred(layer: Floats | Flags, sigma: float, coarse: int = _COARSE) -> Floats:
    small = np.asarray(Image.fromarray(layer.astype(np.float32)).reduce(coarse))
    box = 0, 0, layer.shape[1] / coarse, layer.shape[0] / coarse
    blurred = Image.fromarray(ndimage.gaussian_filter(small, sigma / coarse))
    return np.asarray(blurred.resize(layer.shape[::-1], Image.Resampling.BILINEAR, box))


def _opened(mask: Flags, radius: float) -> Flags:
    """What a disc of this radius can reach within the mask."""
    if not ndimage.minimum_filter(mask, int(radius * 1.4)).any():
        return np.zeros_like(mask)
    if mask.all() or not (centres := ndimage.distance_transform_edt(mask) > radius).any():
        return mask & mask.all()
    return np.asarray(ndimage.distance_transform_edt(~centres) <= radius)


def _sized(labels: Integers, least: float, most: float) -> Integers:
    """The objects of these sizes, numbered anew."""
    sizes = np.bincount(labels.ravel())
    kept = (sizes >= least) & (sizes <= most) & (np.arange(len(sizes)) > 0)
    return np.asarray((np.cumsum(kept) * kept).astype(np.int32)[labels])


def _nuclei(haematoxylin: Floats, tissue: Flags, settings: InvasionSettings) -> Integers:
    um, smooth = settings.pixel_size_um, ndimage.gaussian_filter(haematoxylin, 1)
    if not tissue.any():
        return np.zeros(tissue.shape, np.int32)
    dark = tissue & (smooth > max(filters.threshold_otsu(smooth[tissue]), _FAINTEST_NUCLEUS))
    # One threshold would join crowded nuclei to their cytoplasm, so each must also top its surroundings.
    dark &= smooth > _blurred(smooth, _NUCLEUS_REACH_UM / um, 2)
    holes = _sized(ndimage.label(~dark)[0], 0, settings.nucleus_um2[1] / um**2 / 4) > 0
    dark |= holes & tissue
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(dark).astype(np.float32), 1)
    summits = dark & (depth == ndimage.maximum_filter(depth, 2 * round(_SEED_SPACING_UM / um) + 1))
    labels = segmentation.watershed(-depth, ndimage.label(summits, _TOUCHING)[0], mask=dark)
    return _sized(labels, *(area / um**2 for area in settings.nucleus_um2))
