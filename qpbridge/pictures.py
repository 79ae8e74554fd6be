"""Pictures to check a result by."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from PIL import Image, ImageDraw

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.pixels import Bounds, PixelSource, downsample_to_fit
from qpbridge.report.palette import BLUE, GREEN, ORANGE

Mark = tuple[shapely.Geometry, str, str]  # a shape, its colour and its label
Core = tuple[shapely.Geometry, bool, str]  # its outline, whether it is used, and its label

_SLIDE_PX = 1600
_LABEL_PX = 14, 30  # the least and the most, by the size of the core
_CELL_UM, _CELL_PX = 24.0, 64


def jpeg(pixels: Rgb) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=80)
    return content.getvalue()


def outlined(source: PixelSource, shape: shapely.Geometry, side_px: int = 512) -> Rgb:
    """What lies within a shape's bounds, with the shape drawn on it."""
    return drawn(source, shape.bounds, downsample_to_fit(shape.bounds, side_px), [(shape, BLUE, "")])


def grid_picture(source: PixelSource, cores: Iterable[Core], windows: Iterable[shapely.Geometry] = ()) -> Rgb:
    """The whole slide with each core's label. Cores that are not used are orange, and windows green."""
    marks = [(window, GREEN, "") for window in windows]
    marks += [(outline, BLUE if used else ORANGE, label) for outline, used, label in cores]
    bounds = 0, 0, source.width, source.height
    return drawn(source, bounds, downsample_to_fit(bounds, _SLIDE_PX), marks, line_px=2)


def cell_strip(source: PixelSource, centres: Floats, outlines: Sequence[object], pixel_size_um: float) -> Rgb:
    """Cells side by side, each with its outline."""
    reach = _CELL_UM / pixel_size_um / 2
    tiles = [np.zeros((_CELL_PX, 0, 3), np.uint8)]
    for (x, y), outline in zip(centres, outlines, strict=True):
        bounds = x - reach, y - reach, x + reach, y + reach
        tiles.append(drawn(source, bounds, (bounds[2] - bounds[0]) / _CELL_PX, [(outline, BLUE, "")]))
    return np.hstack(tiles)


def drawn(
    source: PixelSource, bounds: Bounds, downsample: float, marks: Iterable[Mark], line_px: int = 1
) -> Rgb:
    """What lies within the bounds, with each mark's outline and label."""
    image = Image.fromarray(source.read(bounds, downsample))
    pen = ImageDraw.Draw(image)
    for shape, colour, label in marks:
        placed = shapely.transform(shape, lambda xy: (xy - bounds[:2]) / downsample)
        for ring in shapely.get_rings(shapely.get_parts(placed)):
            if line_px > 2:  # on H&E, green alone is lost to colour-blind readers
                pen.line(list(ring.coords), "white", 2 * line_px)
            pen.line(list(ring.coords), colour, line_px)
        if label:
            centre = placed.centroid.x, placed.centroid.y
            size = round(np.clip(placed.area**0.5 / 4, *_LABEL_PX))
            pen.text(centre, label, "black", anchor="mm", font_size=size, stroke_width=2, stroke_fill="white")
    return np.asarray(image)
