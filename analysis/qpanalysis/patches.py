"""Harmon's patches: squares over the tumour, each cut at four scales, and small ones for lymphocytes."""

import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
import shapely
from PIL import Image
from pydantic import Field

from qpanalysis.arrays import Flags, Floats, Rgb
from qpanalysis.colour import grey, match_reinhard, normalise_macenko, stain_greys
from qpanalysis.features import Settings
from qpanalysis.pixels import Bounds, PixelSource
from qpanalysis.shapes import mask_of
from qpanalysis.tiling.grid import boxes

SCALES = "2_5x", "5x", "10x", "20x"
MAP_PIXELS = 24  # along a square's side
WHITE = 255
_WHITE_GREY = 0.8 * 255
_MOST_WHITE = 0.9, 0.8, 0.7, 0.7  # by scale
_SMALL_PIXEL_UM = 0.5
_ROUNDING = 1e-6
_INWARDS = np.array([1, 1, -1, -1]) * _ROUNDING


class PatchSettings(Settings):
    square_um: Annotated[float, Field(ge=192, le=2400)] = 1200
    patch_px: Annotated[int, Field(ge=32, le=600, multiple_of=2)] = 300
    normalise: bool = True


class Patch(NamedTuple):
    scale: int  # a place in SCALES
    bounds: Bounds
    pixels: Rgb


def cover(window: shapely.Geometry, side_px: float) -> Floats:
    """Squares over each outline, with their corners on one lattice of map pixels.

    Each row is laid by itself, which takes fewer than a grid. Outlines that are already covered get none.
    """
    squares: list[Floats] = [np.empty((0, 4))]
    covered = shapely.Polygon()
    for part in sorted(shapely.get_parts(window), key=lambda part: -part.area):
        if (bare := part - covered).area < 1:  # of a pixel
            continue
        rows, (left, top, right, bottom) = len(squares), bare.bounds
        first, count = _span(top, bottom, side_px)
        for band in boxes(np.array([left, first]), np.array([1, count]), side_px):
            pieces = shapely.get_parts(bare & shapely.box(left, band[1], right, band[3]))
            if len(pieces := pieces[shapely.area(pieces) > 0]):
                strip = shapely.multipolygons(pieces)
                start, across = _span(strip.bounds[0], strip.bounds[2], side_px)
                own = boxes(np.array([start, band[1]]), np.array([across, 1]), side_px)
                squares.append(own[_overlapping(strip, own)])
        laid = shapely.buffer(shapely.box(*np.vstack(squares[rows:]).T), _ROUNDING, join_style="mitre")
        covered = shapely.union_all([covered, *laid])
    return np.vstack(squares)


def cut_square(
    source: PixelSource,
    bounds: Bounds,
    settings: PatchSettings,
    vectors: Floats,
    window: shapely.Geometry,
    ink: shapely.Geometry,
) -> Iterator[Patch]:
    """The square's 1, 4, 16 and 64 patches, less those that are too white or miss the window."""
    step = (bounds[2] - bounds[0]) / (8 * settings.patch_px)
    finest = source.read(bounds, step).copy()
    if ink.intersects(shapely.box(*bounds)):
        finest[mask_of(ink, bounds[:2], step, finest.shape[:2])] = WHITE
    parent = _reduced(finest, 2)
    white = grey(parent) > _WHITE_GREY
    parent = normalise_macenko(parent, vectors, white=WHITE) if settings.normalise else parent
    for scale, image in enumerate([_reduced(parent, 4), _reduced(parent, 2), parent, finest]):
        for place, part in _parts(bounds, 2**scale, window):
            if part(white).mean() < _MOST_WHITE[scale]:
                matched = image is finest and settings.normalise
                yield Patch(
                    scale,
                    place,
                    stain_greys(match_reinhard(part(image), part(parent)) if matched else part(image)),
                )


def lymphocyte_patches(
    source: PixelSource, bounds: Bounds, settings: PatchSettings, window: shapely.Geometry
) -> Iterator[tuple[Bounds, Rgb]]:
    """One for each map pixel, as scanned."""
    side = MAP_PIXELS * round(settings.square_um / MAP_PIXELS / _SMALL_PIXEL_UM)
    image = source.read(bounds, (bounds[2] - bounds[0]) / side)
    white = grey(image) > _WHITE_GREY
    for place, part in _parts(bounds, MAP_PIXELS, window):
        if part(white).mean() < _MOST_WHITE[0]:
            yield place, part(image)


class _Part(NamedTuple):
    """Cuts one place of a grid out of a picture of the whole, at any resolution."""

    row: int
    column: int
    across: int

    def __call__(self, image: np.ndarray) -> np.ndarray:
        side = len(image) // self.across
        return image[self.row * side :, self.column * side :][:side, :side]


def _parts(bounds: Bounds, across: int, window: shapely.Geometry) -> Iterator[tuple[Bounds, _Part]]:
    places = boxes(np.array(bounds[:2]), np.full(2, across), (bounds[2] - bounds[0]) / across)
    for number in np.flatnonzero(_overlapping(window, places)).tolist():
        yield tuple(places[number].tolist()), _Part(*divmod(number, across), across)


def _span(low: float, high: float, side_px: float) -> tuple[float, int]:
    """Where the fewest squares over this range start, about its middle and on the lattice; and how many."""
    step = side_px / MAP_PIXELS
    first = math.floor(low / step + _ROUNDING)
    extent = max(1, math.ceil(high / step - _ROUNDING) - first)
    count = math.ceil(extent / MAP_PIXELS)
    return (first - (count * MAP_PIXELS - extent) // 2) * step, count


def _overlapping(shape: shapely.Geometry, bounds: Floats) -> Flags:
    """To touch is not enough."""
    shapely.prepare(shape)
    return np.asarray(shapely.intersects(shape, shapely.box(*(bounds + _INWARDS).T)))


def _reduced(image: Rgb, factor: int) -> Rgb:
    return np.asarray(Image.fromarray(image).reduce(factor))
