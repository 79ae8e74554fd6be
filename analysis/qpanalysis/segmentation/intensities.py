"""How much of each stain lies in a cell's nucleus, cytoplasm and membrane."""

from typing import Literal

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Flags, Floats, Integers, Rgb, Shapes, compiled
from qpanalysis.pixels import PixelSource, clip
from qpanalysis.segmentation.stains import STAIN_NAMES, StainKind, Stains
from qpanalysis.shapes import centres

Compartment = Literal["nucleus", "cytoplasm", "membrane", "cell"]

_PIXEL_SIZE_UM = 0.5
_TILE_PX = 1024
_LARGEST_CELL_UM = 200.0
_STATISTICS = [
    *((part, "mean") for part in ("Nucleus", "Cytoplasm", "Membrane", "Cell")),
    ("Nucleus", "std dev"),
]


def intensity_names(kind: StainKind) -> list[str]:
    """The measurements' names, as QuPath's cell detection gives them: `Nucleus: DAB OD mean`."""
    return [
        f"{part}: {stain} OD {statistic}" for part, statistic in _STATISTICS for stain in STAIN_NAMES[kind]
    ]


def dab_column(compartment: Compartment) -> str:
    return f"{compartment.capitalize()}: DAB OD mean"


def working_downsample(pixel_size_um: float, wanted_um: float = _PIXEL_SIZE_UM) -> float:
    """A whole number where one is near, since that reads faster and stays sharp."""
    exact = wanted_um / pixel_size_um
    return float(round(exact)) if abs(round(exact) / exact - 1) <= 0.1 else exact


def measure_stains(
    source: PixelSource, nuclei: Shapes, cells: Shapes, stains: Stains, kind: StainKind, pixel_size_um: float
) -> pd.DataFrame:
    """One row a cell, for outlines of any origin, in pixels. The membrane is the cell's outermost 0.5 µm.

    A compartment is NaN if its outline is missing, covers no pixel, or is over 200 µm wide.
    """
    downsample = max(1.0, working_downsample(pixel_size_um))
    outlines = np.array([nuclei, cells], object)
    boxes = shapely.bounds(outlines)
    too_wide = (boxes[..., 2:] - boxes[..., :2]).max(axis=2) * pixel_size_um > _LARGEST_CELL_UM
    outlines[too_wide], boxes[too_wide] = None, np.nan
    low, high = np.fmin(*boxes[..., :2]), np.fmax(*boxes[..., 2:])
    seen = np.flatnonzero(((high > 0) & (low < [source.width, source.height])).all(axis=1))
    tiles = pd.DataFrame(low[seen] // (_TILE_PX * downsample)).groupby([0, 1]).indices
    values = np.full((len(nuclei), 2 * len(_STATISTICS)), np.nan)
    for members in tiles.values():
        rows = seen[members]
        left, top = np.floor(low[rows].min(axis=0) / downsample) * downsample
        right, bottom = np.ceil(high[rows].max(axis=0) / downsample) * downsample
        bounds = clip((left, top, right, bottom), source)
        image = source.read(bounds, downsample)
        values[rows] = measure_image(
            image, bounds[:2], downsample, outlines[0, rows], outlines[1, rows], stains
        )
    return pd.DataFrame(values, columns=intensity_names(kind))


def grow_cells(nuclei: Shapes, distance: float) -> Shapes:
    """Cell outlines for nuclei that have none: grown by `distance`, but not into a neighbour's half."""
    cells = np.asarray(shapely.buffer(nuclei, distance, quad_segs=4))
    known = np.flatnonzero(shapely.area(nuclei) > 0)
    points, owners = np.unique(centres(nuclei[known]), axis=0, return_inverse=True)
    if len(points) > 1:
        extent = shapely.box(*shapely.total_bounds(cells))
        halves = shapely.voronoi_polygons(shapely.multipoints(points), extend_to=extent, ordered=True)
        clipped = shapely.intersection(cells[known], shapely.make_valid(shapely.get_parts(halves))[owners])
        cells[known] = shapely.union(clipped, shapely.make_valid(nuclei[known]))
    return cells


def measure_image(
    image: Rgb, origin: tuple[float, float], downsample: float, nuclei: Shapes, cells: Shapes, stains: Stains
) -> Floats:
    """The columns of `intensity_names`, from pixels already read."""
    outlines = np.column_stack([nuclei, cells]).ravel()
    vertices = (shapely.get_coordinates(outlines) - origin) / downsample
    ends = np.r_[0, np.cumsum(shapely.get_num_coordinates(outlines))]
    # Separation is linear in density, so each level of each channel adds a fixed amount of each stain.
    density = np.log10(stains.background[:, None] / np.maximum(np.arange(256), 1))
    amounts = density[..., None] * np.linalg.pinv(stains.vectors)[:, None]
    return _measure(image, amounts, vertices, ends).reshape(len(nuclei), 2 * len(_STATISTICS))


@compiled
def fill(mask: Flags, rings: Floats, left: int, top: int) -> None:
    """Set the pixels whose centres lie inside closed rings, given one after another as rows of x, y."""
    if len(rings) == 0:
        return
    first, last = int(np.ceil(rings[:, 1].min() - top - 0.5)), int(np.ceil(rings[:, 1].max() - top - 0.5))
    crossings = np.empty(len(rings))
    for row in range(max(first, 0), min(last, len(mask))):
        y, count, start = top + row + 0.5, 0, 0
        for end in range(1, len(rings)):
            if end == start:
                continue
            x0, y0, x1, y1 = rings[end - 1, 0], rings[end - 1, 1], rings[end, 0], rings[end, 1]
            if (y0 <= y) != (y1 <= y):
                x, place = x0 + (y - y0) * (x1 - x0) / (y1 - y0), count
                while place > 0 and crossings[place - 1] > x:
                    crossings[place], place = crossings[place - 1], place - 1
                crossings[place], count = x, count + 1
            if end > start + 2 and x1 == rings[start, 0] and y1 == rings[start, 1]:
                start = end + 1
        for pair in range(0, count - 1, 2):
            begin, stop = (
                int(np.ceil(crossings[pair] - left - 0.5)),
                int(np.ceil(crossings[pair + 1] - left - 0.5)),
            )
            for column in range(max(begin, 0), min(stop, mask.shape[1])):
                mask[row, column] = True


@compiled
def _measure(image: Rgb, amounts: Floats, vertices: Floats, ends: Integers) -> Floats:
    result = np.full((len(ends) // 2, 5, 2), np.nan)
    for index in range(len(result)):
        start, middle, end = ends[2 * index : 2 * index + 3]
        if start == end:
            continue
        x, y = vertices[start:end, 0], vertices[start:end, 1]
        left, top = int(np.floor(x.min())) - 1, int(np.floor(y.min())) - 1
        nucleus = np.zeros((int(y.max()) + 2 - top, int(x.max()) + 2 - left), np.bool_)
        cell = np.zeros_like(nucleus)
        fill(nucleus, vertices[start:middle], left, top)
        fill(cell, vertices[middle:end], left, top)
        sums, counts = np.zeros((5, 2)), np.zeros(4)
        for row in range(max(1, -top), min(len(cell) - 1, image.shape[0] - top)):
            for column in range(max(1, -left), min(cell.shape[1] - 1, image.shape[1] - left)):
                in_nucleus, in_cell = nucleus[row, column], cell[row, column]
                if not (in_nucleus or in_cell):
                    continue
                red, green, blue = (
                    image[top + row, left + column, 0],
                    image[top + row, left + column, 1],
                    image[top + row, left + column, 2],
                )
                first = amounts[0, red, 0] + amounts[1, green, 0] + amounts[2, blue, 0]
                second = amounts[0, red, 1] + amounts[1, green, 1] + amounts[2, blue, 1]
                inner = (
                    cell[row - 1, column]
                    & cell[row + 1, column]
                    & cell[row, column - 1]
                    & cell[row, column + 1]
                )
                in_cytoplasm = in_cell and not in_nucleus and middle > start
                for part, inside in enumerate((in_nucleus, in_cytoplasm, in_cell and not inner, in_cell)):
                    if inside:
                        sums[part, 0] += first
                        sums[part, 1] += second
                        counts[part] += 1
                if in_nucleus:
                    sums[4, 0] += first**2
                    sums[4, 1] += second**2
        for stain in range(2):
            for part in range(4):
                result[index, part, stain] = sums[part, stain] / counts[part]
            if counts[0] > 1:
                squares = sums[4, stain] - sums[0, stain] ** 2 / counts[0]
                result[index, 4, stain] = np.sqrt(max(squares, 0) / (counts[0] - 1))
    return result
