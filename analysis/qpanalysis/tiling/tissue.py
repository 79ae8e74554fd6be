"""The tissue of a whole slide, less pen marks and blur."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats, Integers, Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import LUMA, PixelSource, downsample_to_fit, overview
from qpanalysis.shapes import area_of, mask_outline
from qpanalysis.tiling.focus import find_blur

_PIXEL_SIZE_UM = 4.0
_LARGEST_MASK_PX, _ROWS_AT_ONCE = 6144, 512
_WIDEST_GAP_PX = 5
_VOID, _LEAST_LIGHT = 7, 25  # these and the next two lines are levels of 255
_LEAST_COLOUR, _LEAST_TINT = 6, 8  # between the channels; shadows and dim glass have less
_LEAST_ROUGHNESS, _PALER_WITH_TEXTURE = 4, 25
_NARROWEST_STROKE_UM, _WIDEST_STROKE_UM = 28.0, 1500.0
_RED_UNDER_INK = 0.5  # of the tissue's usual
_LEAST_CERTAIN = 0.2  # of a stroke that is followed


@dataclass(frozen=True)
class SlideTissue:
    tissue: shapely.Geometry  # less the other two
    pen: shapely.Geometry
    blur: shapely.Geometry


def require_brightfield(source: PixelSource) -> None:
    """Glass and stained tissue, however dim, pass both red and blue light. A fluorescent scan is mostly dark.

    Pure black and white say little, since scanners fill what they skipped with either.
    """
    red, green, blue = np.moveaxis(overview(source, 256)[0], 2, 0)
    lit = np.minimum(red, blue) > _LEAST_LIGHT
    scanned = ((red | green | blue) > _VOID) & ((red & green & blue) < 255)
    if lit.mean() < 0.02 or (scanned.mean() > 0.1 and lit[scanned].mean() < 0.5):
        raise AnalysisError("it is dark, like a fluorescence scan, and this method needs brightfield H&E")


def find_slide_tissue(
    source: PixelSource,
    pixel_size_um: float,
    within: shapely.Geometry,
    *,
    least_area_um2: float = 250_000,
    palest: float = 210,
    pen: bool = True,
    blur: bool = True,
) -> SlideTissue:
    """Fragments under `least_area_um2` are dropped, and holes under it are filled.

    `palest` is a grey level. Stain with some texture may be a little paler, as loose stroma is.
    """
    require_brightfield(source)
    within = area_of(within & shapely.box(0, 0, source.width, source.height))
    if within.is_empty:
        return SlideTissue(within, within, within)
    left, top, right, bottom = bounds = within.bounds
    step = max(_PIXEL_SIZE_UM / pixel_size_um, downsample_to_fit(bounds, _LARGEST_MASK_PX))
    strips = [
        _classify(source.read((left, y, right, min(y + _ROWS_AT_ONCE * step, bottom)), step), palest)
        for y in np.arange(top, bottom, _ROWS_AT_ONCE * step)
    ]
    # One more row and column, for the fraction of a pixel that rounding may have left out.
    stained, inked, void, red = (np.pad(np.vstack(own), (0, 1), "edge") for own in zip(*strips, strict=True))
    um = pixel_size_um * step
    stroke, least_px = max(3, int(_NARROWEST_STROKE_UM / um) | 1), least_area_um2 / um**2
    widest = int(_WIDEST_STROKE_UM / um) | 1
    if (inked := _wide_parts(inked & pen, stroke)).any():
        inked = _followed(inked, stained, red, stroke, widest)
        inked = ndimage.maximum_filter(inked, stroke + 2)  # and its faint edge
    closed = ~_wide_parts(~stained, _WIDEST_GAP_PX)
    solid = _without_small(~_without_small(~closed, least_px, keep_edge=True) & ~inked, least_px)
    inked &= ~_wide_parts(void, widest, margin=2 * stroke)
    tissue, ink = (area_of(mask_outline(mask, (left, top), step) & within) for mask in (solid, inked))
    blurred = find_blur(source, pixel_size_um, tissue) if blur else shapely.Polygon()
    return SlideTissue(area_of(tissue - blurred), ink, blurred)


def _classify(image: Rgb, palest: float) -> tuple[Flags, Flags, Flags, Integers]:
    """Stain, ink, the pure black that is either ink or was never scanned, and the smoothed red."""
    red, green, blue = np.moveaxis(image, 2, 0).astype(np.float32, order="C")
    brightest = np.maximum(np.maximum(red, green), blue)
    colour = brightest - np.minimum(np.minimum(red, green), blue)
    grey = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    # Haematoxylin and eosin both absorb green most, which green ink, blue ink and yellowed glass do not.
    tint = (red + blue) / 2 - green
    textured = (_roughness(grey) >= _LEAST_ROUGHNESS) & (colour >= _LEAST_COLOUR) & (green < brightest)
    stained = (tint >= _LEAST_TINT) | textured
    stained &= grey <= np.where(textured & (tint > 0), np.float32(palest + _PALER_WITH_TEXTURE), palest)
    green_ink = (green > 1.15 * red + 4) & (green > 0.8 * blue)
    blue_ink = (blue > 2.2 * red + 10 * (red > 40)) & (green > 0.75 * red)
    black_ink = (brightest < 45) | (np.maximum(red, green) < 28) | ((colour < 10) & (grey < 110))
    smooth_red = ndimage.uniform_filter(red, 3).astype(np.uint8)
    return stained, green_ink | blue_ink | black_ink, brightest <= _VOID, smooth_red


def _followed(inked: Flags, stained: Flags, red: Integers, narrowest: int, widest: int) -> Flags:
    """The strokes, followed onto tissue, where thin ink has the colour of haematoxylin.

    A narrow band that is short of red counts as ink if it joins a stroke, and is not much the larger.
    """
    if not (clear := stained & ~inked).any():
        return inked
    dim = _wide_parts(inked | (red < _RED_UNDER_INK * np.median(red[clear])), 2 * narrowest + 1)
    labels, count = ndimage.label(dim & ~_wide_parts(dim, widest, margin=widest))
    certain, whole = (np.bincount(labels[own], minlength=count + 1) for own in (inked, dim))
    kept = certain > _LEAST_CERTAIN * whole
    kept[0] = False
    return np.asarray(inked | kept[labels])


def _roughness(grey: Floats) -> Floats:
    """The larger of the steps to the pixels above and to the left."""
    down, across = (np.abs(np.diff(grey, axis=axis, prepend=grey.take([0], axis))) for axis in (0, 1))
    return np.asarray(np.maximum(down, across))


def _wide_parts(mask: Flags, side: int, margin: int = 0) -> Flags:
    """Where a square of this side fits, grown by half the margin."""
    if not (mask.any() and (cores := ndimage.minimum_filter(mask, side)).any()):
        return np.zeros_like(mask)
    return np.asarray(ndimage.maximum_filter(cores, side + margin))


def _without_small(mask: Flags, least_px: float, *, keep_edge: bool = False) -> Flags:
    labels, _ = ndimage.label(mask)
    kept = np.bincount(labels.ravel()) >= least_px
    if keep_edge:
        kept[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = True
    kept[0] = False
    return np.asarray(kept[labels])
