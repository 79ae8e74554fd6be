"""The tissue of a whole slide, less pen marks and blur."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.arrays import Flags, Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, clip, downsample_to_fit, overview
from qpanalysis.quality.artefacts import COARSEST_FOR_BLUR_UM, FOCUS_TILE_PX, judge_focus
from qpanalysis.segmentation.stains import mean_density
from qpanalysis.shapes import area_of, mask_outline
from qpanalysis.tiling.grid import boxes, read_tiles

_PIXEL_SIZE_UM = 4.0
_LARGEST_MASK_PX, _ROWS_AT_ONCE = 6144, 512
_WIDEST_GAP_PX = 5
_LEAST_COLOUR = 8  # between the channels; shadows and dim glass have less
_NARROWEST_STROKE_UM = 28.0
_FOCUS_STEP_UM, _MOST_PROBES, _FEWEST_BLURRED = 200.0, 1500, 3
_WHITE = np.full(3, 255.0)


@dataclass(frozen=True)
class SlideTissue:
    tissue: shapely.Geometry  # less the other two
    pen: shapely.Geometry
    blur: shapely.Geometry


def require_brightfield(source: PixelSource) -> None:
    """Glass and stained tissue pass light of every colour. A fluorescent scan is black, or of few colours."""
    image, _ = overview(source, 256)
    if (image.min(axis=2) > 60).mean() < 0.05:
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
    """Fragments under `least_area_um2` are dropped, and holes under it are filled."""
    require_brightfield(source)
    left, top, right, bottom = bounds = clip(within.bounds, source)
    step = max(_PIXEL_SIZE_UM / pixel_size_um, downsample_to_fit(bounds, _LARGEST_MASK_PX))
    strips = [
        _classify(source.read((left, y, right, min(y + _ROWS_AT_ONCE * step, bottom)), step), palest)
        for y in np.arange(top, bottom, _ROWS_AT_ONCE * step)
    ]
    stained, inked = (np.vstack(masks) for masks in zip(*strips, strict=True))
    stroke = max(3, int(_NARROWEST_STROKE_UM / pixel_size_um / step) | 1)
    inked = ndimage.maximum_filter(ndimage.minimum_filter(inked & pen, stroke), 2 * stroke + 1)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(stained, _WIDEST_GAP_PX), _WIDEST_GAP_PX)
    least_px = least_area_um2 / (pixel_size_um * step) ** 2
    solid = _without_small(~_without_small(~closed, least_px, keep_edge=True) & ~inked, least_px)
    tissue, ink = (area_of(mask_outline(mask, (left, top), step) & within) for mask in (solid, inked))
    blurred = _blurred(source, pixel_size_um, tissue) if blur else shapely.Polygon()
    return SlideTissue(area_of(tissue - blurred), ink, blurred)


def _classify(image: Rgb, palest: float) -> tuple[Flags, Flags]:
    """Stain, and ink. Haematoxylin and eosin both absorb green most, which green and blue ink do not."""
    red, green, blue = np.moveaxis(image, 2, 0).astype(np.int16)
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    grey, colour = (
        np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue,
        brightest - darkest,
    )
    green_or_blue = (green - red > 18) | ((np.maximum(red, green) < 35) & (blue - green > 50))
    black = (brightest > 8) & (colour < 22) & (grey < 110)  # what was never scanned is darker still
    return (grey <= palest) & (colour >= _LEAST_COLOUR), green_or_blue | black


def _without_small(mask: Flags, least_px: float, *, keep_edge: bool = False) -> Flags:
    labels, _ = ndimage.label(mask)
    kept = np.bincount(labels.ravel()) >= least_px
    if keep_edge:
        kept[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = True
    kept[0] = False
    return np.asarray(kept[labels])


def _blurred(source: PixelSource, pixel_size_um: float, tissue: shapely.Geometry) -> shapely.Geometry:
    """Focus is probed on a lattice. A cell of it is blurred if most of the probes about it are."""
    if tissue.is_empty or pixel_size_um > COARSEST_FOR_BLUR_UM:
        return shapely.Polygon()
    step = max(_FOCUS_STEP_UM / pixel_size_um, np.sqrt(tissue.area / _MOST_PROBES))
    corner, far = np.reshape(tissue.bounds, (2, 2))
    counts = np.ceil((far - corner) / step)
    cells = boxes(corner, counts, step)
    side = FOCUS_TILE_PX * max(1, 1 / pixel_size_um)
    corners = np.rint((cells[:, :2] + cells[:, 2:] - side) / 2)
    probes = np.hstack([corners, corners + side])
    shapely.prepare(tissue)
    if not (probed := shapely.covers(tissue, shapely.box(*probes.T))).any():
        return shapely.Polygon()
    tiles = np.array([*read_tiles(source, probes[probed], FOCUS_TILE_PX)])
    soft, telling = judge_focus(mean_density(tiles, _WHITE))
    votes = np.zeros((2, len(cells)))
    votes[:, probed] = soft & telling, telling
    near = ndimage.convolve(votes.reshape(2, *counts[::-1].astype(int)), np.ones((1, 3, 3)), mode="constant")
    blurred = (near[0] >= _FEWEST_BLURRED) & (2 * near[0] > near[1])
    return area_of(shapely.union_all(shapely.box(*cells[blurred.ravel()].round(3).T)) & tissue)
