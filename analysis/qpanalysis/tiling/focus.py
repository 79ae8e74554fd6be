"""Where a whole slide is out of focus."""

import numpy as np
import shapely
from scipy import ndimage

from qpanalysis.pixels import PixelSource
from qpanalysis.quality.artefacts import COARSEST_FOR_BLUR_UM, FOCUS_TILE_PX, judge_focus
from qpanalysis.segmentation.stains import mean_density
from qpanalysis.shapes import area_of
from qpanalysis.tiling.grid import boxes, read_tiles

_FOCUS_STEP_UM, _MOST_PROBES, _FEWEST_BLURRED = 200.0, 1500, 3
_WHITE = np.full(3, 255.0)


def find_blur(source: PixelSource, pixel_size_um: float, tissue: shapely.Geometry) -> shapely.Geometry:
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
    # Its rim too: blurred probes, and cells at the tissue's edge that have no sharp probe about them.
    rim = (votes[0] > 0).reshape(blurred.shape) | (near[0] == near[1])
    blurred |= ndimage.maximum_filter(blurred, 3) & rim & (near[0] > 0)
    return area_of(shapely.union_all(shapely.box(*cells[blurred.ravel()].round(3).T)) & tissue)
