"""Dearraying: the cores of a tissue microarray, each with its row and column."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph
from scipy.spatial import distance_matrix
from skimage import feature, filters

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, overview
from qpanalysis.segmentation.stains import TISSUE_DENSITY, mean_density

MOST_CORES = 3000
_LEAST_COVER = 0.15
_MARGIN = 1.15  # of the circle over the typical core


@dataclass(frozen=True)
class CoreGrid:
    centres: Floats  # rows × columns × (x, y), in pixels
    present: Flags  # rows × columns
    diameter: float


def find_cores(source: PixelSource, background: Floats) -> CoreGrid:
    """Find one block of cores on a grid that may be turned by up to 45°, bent a little, and have gaps."""
    image, downsample = overview(source)
    tissue = _tissue_mask(mean_density(image, background))
    diameter = _typical_diameter(tissue)
    found, cover = _core_centres(tissue, diameter)
    if not 4 <= len(found) <= MOST_CORES:
        raise AnalysisError(f"found {len(found)} pieces of tissue, which is not an array of cores")
    places, on_grid, pitch = _grid_places(found)
    if on_grid.mean() < 0.9:
        raise AnalysisError("the pieces of tissue do not lie on one grid")

    kept = np.flatnonzero(on_grid)[np.argsort(cover[on_grid])]  # of two in one place, the larger wins
    found, places = found[kept], places[kept] - places[kept].min(axis=0)
    columns, rows = places.max(axis=0) + 1
    plane = np.linalg.lstsq(np.column_stack([places, np.ones(len(places))]), found)[0]
    centres = np.dstack([*np.meshgrid(range(columns), range(rows)), np.ones((rows, columns))]) @ plane
    present = np.zeros((rows, columns), bool)
    centres[places[:, 1], places[:, 0]] = found
    present[places[:, 1], places[:, 0]] = True
    return CoreGrid((centres + 0.5) * downsample, present, min(diameter * _MARGIN, pitch) * downsample)


def _tissue_mask(density: Floats) -> Flags:
    smooth = ndimage.gaussian_filter(density, 1.5)
    # Half of Otsu's level follows pale slides down; the cap keeps pale cores beside dark ones.
    level = np.clip(filters.threshold_otsu(np.minimum(smooth, 0.3)) / 2, 0.01, TISSUE_DENSITY)
    return np.asarray(ndimage.binary_opening(smooth > level, iterations=2))


def _typical_diameter(tissue: Flags) -> float:
    pieces, count = ndimage.label(ndimage.binary_fill_holes(tissue))
    if count == 0:
        raise AnalysisError("found no tissue")
    areas = np.bincount(pieces.ravel())[1:]
    # Weighted by size, so that neither many specks nor one long smear decides.
    typical = np.quantile(areas, 0.5, weights=np.sqrt(areas), method="inverted_cdf")
    return float(2 * np.sqrt(typical / np.pi))


def _core_centres(tissue: Flags, diameter: float) -> tuple[Floats, Floats]:
    cover = ndimage.gaussian_filter(tissue.astype(np.float32), diameter / 3.5, mode="constant")
    peaks = feature.peak_local_max(
        cover,
        min_distance=max(1, int(0.75 * diameter)),
        threshold_abs=_LEAST_COVER,
        exclude_border=False,
        p_norm=2,
    )
    return peaks[:, ::-1].astype(float), cover[tuple(peaks.T)]


def _grid_places(centres: Floats) -> tuple[Integers, Flags, float]:
    """Each centre's column and row, whether it sits on the grid, and the smaller pitch.

    Places are counted from neighbour to neighbour, so that a bend does not add up across the array.
    """
    distances = distance_matrix(centres, centres)
    tree = csgraph.minimum_spanning_tree(distances)
    steps = np.subtract(*centres[np.array(tree.nonzero())]) @ [1, 1j]
    turn = np.angle(np.sum(np.exp(4j * np.angle(steps)))) / 4
    upright = centres @ [1, 1j] * np.exp(-1j * turn)
    upright = np.column_stack([upright.real, upright.imag])
    pitch = np.array([_pitch(upright), _pitch(upright[:, ::-1])])
    pitch = np.where(np.isnan(pitch), np.median(np.abs(steps)), pitch)
    position = upright / pitch

    # Start from the centre whose neighbours agree best with it.
    to_neighbours = position[np.argsort(distances, axis=1)[:, :9]] - position[:, None]
    start = np.abs(to_neighbours - to_neighbours.round()).sum(axis=(1, 2)).argmin()
    order, parents = csgraph.breadth_first_order(tree, start, directed=False)
    places, error = np.zeros(centres.shape, int), np.zeros(len(centres))
    for core in order[1:]:
        anchor = parents[core]
        while error[anchor] > 0.25:  # a fragment lies off centre, and would mislead its neighbours
            anchor = parents[anchor]
        step = position[core] - position[anchor]
        places[core], error[core] = places[anchor] + step.round(), np.abs(step - step.round()).max()
    return places, error < 0.4, float(pitch.min())


def _pitch(upright: Floats) -> float:
    """The usual distance to the next centre along the first axis; NaN if none has one."""
    along, across = np.moveaxis(upright[None] - upright[:, None], 2, 0)
    following = np.where(along > 3 * np.abs(across), along, np.inf).min(axis=1)
    following = following[np.isfinite(following)]
    return float(np.percentile(following, 40)) if len(following) else np.nan
