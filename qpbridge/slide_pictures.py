"""Pictures of whole slides, their tiles and their maps."""

from collections.abc import Iterable, Sequence

import matplotlib
import numpy as np
import shapely
from PIL import Image, ImageDraw

from qpanalysis.arrays import Floats, Integers, Rgb
from qpanalysis.pixels import Bounds, PixelSource
from qpbridge.pictures import drawn
from qpbridge.report.palette import BLUE, GREEN, ORANGE

TISSUE, INK, BLUR = GREEN, ORANGE, BLUE
_SIDE_PX = 640
_GAP_PX = 3


def marked(source: PixelSource, bounds: Bounds, shapes: Iterable[tuple[shapely.Geometry, str]] = ()) -> Rgb:
    """What lies within the bounds, with each shape outlined in its colour."""
    return drawn(source, bounds, _downsample(bounds), [(*shape, "") for shape in shapes], line_px=4)


def tinted(source: PixelSource, bounds: Bounds, tiles: Floats, groups: Integers, ringed: Floats) -> Rgb:
    """Each tile in its group's colour, with a black line about those that are `ringed`."""
    downsample = _downsample(bounds)
    image = Image.fromarray(source.read(bounds, downsample))
    pen, corner = ImageDraw.Draw(image, "RGBA"), np.tile(bounds[:2], 2)
    colours = matplotlib.colormaps["tab20"]((2 * groups + groups // 10) % 20, 0.6, bytes=True)
    for tile, colour in zip((tiles - corner) / downsample, colours.tolist(), strict=True):
        pen.rectangle(tile.tolist(), tuple(colour), "white")
    for tile in (ringed - corner) / downsample:
        pen.rectangle(tile.tolist(), outline="black", width=2)
    return np.asarray(image)


def heat_map(values: Floats) -> Rgb:
    """From dark blue at 0 to yellow at 1; white where there is no value."""
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")(values, bytes=True)[..., :3]
    size = [max(1, round(extent * _SIDE_PX / max(values.shape))) for extent in values.shape[::-1]]
    return np.asarray(Image.fromarray(colours).resize(size, Image.Resampling.NEAREST))


def montage(tiles: Sequence[Rgb], columns: int = 4) -> Rgb:
    side = _SIDE_PX // columns
    sheet = Image.new("RGB", (_SIDE_PX, side * max(1, -(-len(tiles) // columns))), "white")
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(Image.fromarray(tile).resize((side - _GAP_PX,) * 2), (column * side, row * side))
    return np.asarray(sheet)


def _downsample(bounds: Bounds) -> float:
    """Under 1 for a small field, so that all pictures have one size."""
    return max(bounds[2] - bounds[0], bounds[3] - bounds[1]) / _SIDE_PX
