"""Grids of tiles, as rows of left, top, right, bottom."""

from collections.abc import Iterator

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource
from qpanalysis.shapes import covered_share

MOST_TILES = 5_000_000
_GOLDEN = (5**0.5 - 1) / 2


def tile_grid(window: shapely.Geometry, side_px: float, least_share: float = 0.5) -> Floats:
    """The tiles over the window's bounding box that lie more than this share inside it, row by row."""
    if window.is_empty:
        return np.empty((0, 4))
    corner, far = np.reshape(window.bounds, (2, 2))
    tiles = boxes(np.floor(corner), np.ceil((far - np.floor(corner)) / side_px), side_px)
    return tiles[covered_share(tiles, window) > least_share]


def centred_grid(window: shapely.Geometry, side_px: float) -> Floats:
    """As many whole tiles as fit the window's box, about its centre, at least half as full as the fullest.

    So a band too narrow to fill any tile is still sampled all along.
    """
    if window.is_empty:
        return np.empty((0, 4))
    corner, far = np.reshape(window.bounds, (2, 2))
    counts = np.maximum(np.floor((far - corner) / side_px + 0.02), 1)
    tiles = boxes(np.rint((corner + far - counts * side_px) / 2), counts, side_px)
    shares = covered_share(tiles, window)
    return tiles[shares >= shares.max() / 2] if shares.any() else tile_grid(window, side_px, 0)


def boxes(corner: Floats, counts: Floats, side_px: float) -> Floats:
    """`counts` are of columns and rows."""
    if counts.prod() > MOST_TILES:
        raise AnalysisError(
            f"there would be over {MOST_TILES:,} tiles; check the pixel size and the tile size"
        )
    corners = np.indices((int(counts[1]), int(counts[0]))).reshape(2, -1).T[:, ::-1] * side_px + corner
    return np.hstack([corners, corners + side_px])


def evenly(bounds: Floats, most: int) -> Floats:
    """At most this many, spread through them all. Steps of the golden ratio never line up in columns."""
    turns = (np.arange(len(bounds)) - len(bounds) // 2) * _GOLDEN % 1
    return bounds[np.sort(np.argsort(turns, kind="stable")[:most])]


def read_tiles(source: PixelSource, bounds: Floats, tile_px: int) -> Iterator[Rgb]:
    for left, top, right, bottom in np.asarray(bounds).tolist():
        yield source.read((left, top, right, bottom), (right - left) / tile_px)
