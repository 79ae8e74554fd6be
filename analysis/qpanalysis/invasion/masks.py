"""From a crop of H&E to its cracks, nuclei, nests, cytoplasm and stroma."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import filters

from qpanalysis.arrays import Flags, Floats, Integers, Rgb
from qpanalysis.colour import grey
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.invasion.lighting import evenly_lit
from qpanalysis.segmentation.stains import STANDARD_VECTORS, Stains, blank_unscanned
from qpanalysis.segmentation.watershed import split_clumps

_STAINS = Stains(np.full(3, 255.0), STANDARD_VECTORS["he"])
_COARSE = 4  # wide blurs are made on a picture this many times smaller
_NEST_SPREAD_UM, _NUCLEUS_REACH_UM, _SEED_SPACING_UM = 15.0, 8.0, 2.5
# Optical densities, outright and over the surroundings. Without them, Otsu would split bare stroma in two.
_FAINTEST_NUCLEUS, _LEAST_CONTRAST = 0.12, 0.02
_LARGEST_DEBRIS_UM2 = 100.0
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

    @property
    def nest_edge(self) -> Flags:
        """Where nests meet stroma, directly or across white. Not at a lumen, nor at the crop's edge."""
        return self.nests & grown(_holding(self.inside & ~self.nests, self.stroma), 1)


def find_masks(image: Rgb, inside: Flags, nests: Flags | None, settings: InvasionSettings) -> Masks:
    """`nests` are the user's, if they drew any."""
    um = settings.pixel_size_um
    image = blank_unscanned(image, _STAINS.background, settings.widest_crack_um / um)
    image = evenly_lit(image, settings.white) if settings.flatten else image
    stains, white = _STAINS.separate(image), grey(image) > settings.white
    tissue, spaces = inside & ~white, _spaces(white, settings)
    cracks = pieces(white & ~spaces & inside, settings.least_crack_um2 / um**2, np.inf, _TOUCHING)
    nuclei = _nuclei(stains[0], tissue, settings)
    nests = _nests(nuclei, tissue, settings) if nests is None else nests & inside
    return Masks(image, stains, inside, white & inside, spaces & inside, cracks, nuclei, nests)


def grown(mask: Flags, reach: int) -> Flags:
    """Widened by a square."""
    return np.asarray(ndimage.maximum_filter(mask, 2 * reach + 1))


def pieces(mask: Flags, least: float, most: float, touching: Flags | None = None) -> Integers:
    """The connected parts with these numbers of pixels, labelled."""
    return _sized(ndimage.label(mask, touching)[0], least, most)


def _spaces(white: Flags, settings: InvasionSettings) -> Flags:
    """What a wide disc can reach, passing over debris, and the white within its radius of that.

    The disc alone would leave every notch in the tissue's edge as a crack.
    """
    um = settings.pixel_size_um
    radius = settings.widest_crack_um / um / 2
    if white.all() or not white.any():
        return white
    clear = pieces(~white, _LARGEST_DEBRIS_UM2 / um**2, np.inf, _TOUCHING) == 0
    reached = _opened(clear, radius)
    if reached.any():
        reached = ndimage.binary_dilation(reached, _TOUCHING, round(radius), clear)
    return np.asarray(reached & white)


def _nests(nuclei: Integers, tissue: Flags, settings: InvasionSettings) -> Flags:
    um = settings.pixel_size_um
    large = (np.bincount(nuclei.ravel()) >= settings.least_tumour_nucleus_um2 / um**2)[nuclei] & (nuclei > 0)
    cover, whole = (_blurred(mask, _NEST_SPREAD_UM / um) for mask in (large, tissue))
    # The blur carries across a cleft, to stroma that has no such nuclei of its own.
    return _holding(tissue & (cover > settings.nest_cover * whole), large)


def _holding(mask: Flags, marks: Flags) -> Flags:
    """The connected parts of the mask that have a mark."""
    labels, count = ndimage.label(mask)
    return np.asarray(mask & (np.bincount(labels[marks], minlength=count + 1) > 0)[labels])


def _blurred(layer: Floats | Flags, sigma: float, coarse: int = _COARSE) -> Floats:
    small = np.asarray(Image.fromarray(layer.astype(np.float32)).reduce(coarse))
    box = 0, 0, layer.shape[1] / coarse, layer.shape[0] / coarse
    blurred = Image.fromarray(ndimage.gaussian_filter(small, sigma / coarse))
    return np.asarray(blurred.resize(layer.shape[::-1], Image.Resampling.BILINEAR, box))


def _opened(mask: Flags, radius: float) -> Flags:
    """What a disc of this radius can reach within the mask."""
    if grown(~mask, int(radius * 0.7)).all():  # not even the square inside the disc fits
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
    dark &= smooth > _blurred(smooth, _NUCLEUS_REACH_UM / um, 2) + _LEAST_CONTRAST
    holes = pieces(~dark, 0, settings.nucleus_um2[1] / um**2 / 4) > 0
    dark |= holes & tissue
    labels = split_clumps(dark, 1, _SEED_SPACING_UM / um)
    return _sized(labels, *(area / um**2 for area in settings.nucleus_um2))
