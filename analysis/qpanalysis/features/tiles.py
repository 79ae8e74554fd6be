"""Grey tiles of a region's tissue, with the stains matched to a reference."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from qpanalysis.arrays import Flags, Floats, Rgb, Shapes
from qpanalysis.features.feature_set import Settings
from qpanalysis.features.level_counts import LEVELS, MASKED
from qpanalysis.features.sample import Sample
from qpanalysis.pixels import LUMA
from qpanalysis.shapes import covered_share

Colour = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]

_TILES_FOR_STRENGTH = 32
_WEAKEST_STAIN = 0.05  # optical density; a stain that is all but absent must not have its noise blown up


class TextureSettings(Settings):
    pixel_size_um: float = Field(0.5, ge=0.1, le=100)
    """Tiles are read at this pixel size. A scan more than 10% coarser is refused."""
    tile_px: int = Field(220, ge=16, le=2048)
    """The side of a tile."""
    min_tissue: float = Field(0.8, ge=0.1, le=1)
    """The least share of a tile that is in the window. Its other pixels take no part."""
    match_stains: bool = True
    """Redraw H&E in the reference colours, each stain scaled to the reference strength."""
    reference_vectors: tuple[Colour, Colour] = ((0.651, 0.701, 0.290), (0.216, 0.801, 0.558))
    """Red, green and blue optical density of a unit of haematoxylin and of eosin: QuPath's defaults."""
    reference_strengths: tuple[PositiveFloat, PositiveFloat] = (0.85, 0.45)
    """The optical density that each stain's 99th percentile in the region is brought to."""


def grey_tiles(sample: Sample, settings: TextureSettings) -> Iterator[NDArray[np.uint8]]:
    """Each tile as floor(32 × luma), with `MASKED` outside the window."""
    assert sample.pixels is not None and sample.pixel_size_um is not None
    pixels, scanned_um, side = sample.pixels, sample.pixel_size_um, settings.tile_px
    image = shapely.box(0, 0, pixels.width * scanned_um, pixels.height * scanned_um)
    window = sample.window_um.intersection(image)
    squares = _squares(window, side * settings.pixel_size_um, settings.min_tissue)

    def read(square: shapely.Polygon) -> tuple[Rgb, Flags]:
        # From a whole pixel, since a start between pixels blurs; and one to spare, for rounding.
        left, top = (round(edge / scanned_um) for edge in square.bounds[:2])
        downsample = settings.pixel_size_um / scanned_um
        span = (side + 1) * downsample
        rgb = pixels.read((left, top, left + span, top + span), downsample)
        return rgb[:side, :side], _mask(window, square, side)

    stains = sample.stains if settings.match_stains and len(squares) else None
    if stains is not None:
        spread = map(read, squares[:: -(-len(squares) // _TILES_FOR_STRENGTH)])
        amounts = np.concatenate([stains.separate(rgb)[:, inside] for rgb, inside in spread], axis=1)
        strengths = np.maximum(np.percentile(amounts, 99, axis=1), _WEAKEST_STAIN)
        gains = settings.reference_strengths / strengths
        absorption = (-np.log(10) * gains[:, None] * settings.reference_vectors).astype(np.float32)
    for rgb, inside in map(read, squares):
        light: Floats = rgb / np.float32(255)
        if stains is not None:
            light = np.exp(np.tensordot(stains.separate(rgb), absorption, axes=(0, 0)))
        levels = np.minimum(np.minimum(light, 1) @ LUMA * LEVELS, LEVELS - 1).astype(np.uint8)
        yield np.where(inside, levels, np.uint8(MASKED))


def _squares(window: shapely.Geometry, side_um: float, min_tissue: float) -> Shapes:
    """A grid from the window's top left, less the squares that hold too little of it."""
    if not window.area > 0:
        return np.empty(0, object)
    left, top, right, bottom = window.bounds
    x, y = (
        axis.ravel() for axis in np.meshgrid(np.arange(left, right, side_um), np.arange(top, bottom, side_um))
    )
    bounds = np.column_stack([x, y, x + side_um, y + side_um])
    return np.asarray(shapely.box(*bounds[covered_share(bounds, window) >= min_tissue * (1 - 1e-9)].T))


def _mask(window: shapely.Geometry, square: shapely.Polygon, side: int) -> Flags:
    if window.covers(square):
        return np.ones((side, side), bool)
    left, top, right, _ = square.bounds
    centres = (np.arange(side) + 0.5) * (right - left) / side
    return np.asarray(shapely.intersects_xy(window, left + centres, top + centres[:, None]))
