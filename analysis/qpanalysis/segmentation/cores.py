"""Dearraying: the cores of a tissue microarray, each with its row and column."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats, Integers
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, overview
from qpanalysis.segmentation.lattice import Lattice, expected_points, fit_lattice
from qpanalysis.segmentation.spots import Spots, find_spots, rough_core_diameter, shrunk
from qpanalysis.segmentation.stains import mean_density

MOST_CORES = 3000
_LARGEST_CORE_PX = 60  # above this, resolved nuclei make a core seem smaller than it is
_WHOLE_COVER = 0.55
_LEAST_COVER_OUTSIDE = 0.45  # for a piece that would add a row or column
_LEAST_COVER_IN_PLACE = 0.08
_MARGIN = 1.15  # of the circle over the typical core
_MOST_MARKERS = 6


@dataclass(frozen=True)
class CoreGrid:
    centres: Floats  # rows × columns × (x, y), in pixels
    present: Flags  # rows × columns
    diameter: float
    marker: Flags  # rows × columns: a few cores set apart from the array, to show which way up it is
    doubts: tuple[str, ...] = ()  # why rows and columns need checking against the map; empty if they do not


def find_cores(source: PixelSource, background: Floats) -> CoreGrid:
    """Find cores of any size on a grid that may be turned, bent, split into blocks and have gaps."""
    spots, downsample = _spots(source, background)
    if not 4 <= len(spots.centres) <= MOST_CORES:
        raise AnalysisError(f"found {len(spots.centres)} pieces of tissue, which is not an array of cores")
    whole = spots.cover >= _WHOLE_COVER
    lattice = fit_lattice(spots.centres, whole)
    kept = _choose_cores(spots, lattice)
    if kept[whole].mean() < 0.75:
        raise AnalysisError("the pieces of tissue do not lie on one grid")

    places = lattice.places[kept] - lattice.places[kept].min(axis=0)
    columns, rows = places.max(axis=0) + 1
    if rows * columns > 4 * MOST_CORES:
        raise AnalysisError("the pieces of tissue lie too far apart to be an array of cores")
    everywhere = np.indices((rows, columns))[::-1].reshape(2, -1).T
    centres = expected_points(places, spots.centres[kept], whole[kept], everywhere).reshape(rows, columns, 2)
    at = places[:, 1], places[:, 0]
    # A fragment's circle leans towards its place in the grid, so as to stay clear of the neighbours.
    slack = spots.diameter / 4 * np.clip(1 - spots.cover[kept] / _WHOLE_COVER, 0, 1)[:, None]
    pull = centres[at] - spots.centres[kept]
    centres[at] = spots.centres[kept] + pull * np.minimum(
        1, slack / (np.linalg.norm(pull, axis=1, keepdims=True) + 1e-9)
    )
    present = np.zeros((rows, columns), bool)
    present[at] = True
    # Less tissue makes a core where the grid expects one, beside another.
    inside = np.outer(present.any(axis=1), present.any(axis=0)) & ndimage.binary_dilation(present) & ~present
    present[inside] = spots.cover_at(centres[inside], centres[at]) >= _LEAST_COVER_IN_PLACE
    marker = _markers(present)
    diameter = min(spots.diameter * _MARGIN, lattice.pitch)
    doubts = _doubts(lattice, whole, kept, places, marker)
    return CoreGrid((centres + 0.5) * downsample, present, diameter * downsample, marker, doubts)


def _spots(source: PixelSource, background: Floats) -> tuple[Spots, float]:
    """Large cores are sought on a smaller picture, where their nuclei and glands no longer break them up."""
    image, downsample = overview(source)
    density = mean_density(image, background)
    while (diameter := rough_core_diameter(density)) > _LARGEST_CORE_PX:
        shrink = math.ceil(1.5 * diameter / _LARGEST_CORE_PX)
        density, downsample = shrunk(density, shrink), shrink * downsample
    return find_spots(density, diameter), downsample


def _choose_cores(spots: Spots, lattice: Lattice) -> Flags:
    """One spot for each place, and no debris from beyond the array."""
    solid = lattice.places[lattice.on_grid & (spots.cover >= _LEAST_COVER_OUTSIDE)]
    inside = ((lattice.places >= solid.min(axis=0)) & (lattice.places <= solid.max(axis=0))).all(axis=1)
    largest_first = np.argsort(-spots.cover, kind="stable")
    largest_first = largest_first[(lattice.on_grid & inside)[largest_first]]
    kept = np.zeros(len(inside), bool)
    kept[largest_first[np.unique(lattice.places[largest_first], axis=0, return_index=True)[1]]] = True
    return kept


def _markers(present: Flags) -> Flags:
    """The few cores, if any, that empty lines cut off from one side of the array."""
    marker = np.zeros_like(present)
    for lines, marks in ((present, marker), (present.T, marker.T)):
        bands, count = ndimage.label(lines.any(axis=1))
        for band in {1, count}:
            cores = lines[bands == band].sum()
            if cores <= min(_MOST_MARKERS, 0.1 * lines.sum(), 0.4 * lines.sum(axis=1).max()):
                marks[bands == band] = lines[bands == band]
    return marker


def _doubts(lattice: Lattice, whole: Flags, kept: Flags, places: Integers, marker: Flags) -> tuple[str, ...]:
    is_marker = marker[places[:, 1], places[:, 0]]
    array = places[~is_marker]
    unsure, lost = np.sum(lattice.unsure[kept] & whole[kept] & ~is_marker), np.sum(whole & ~kept)
    first, across = np.sum(places[whole[kept]] == array.min(axis=0), axis=0), np.ptp(array, axis=0)[::-1]
    doubts = {
        "the array is turned so far that its rows might be its columns": not lattice.upright,
        "the blocks are not a whole number of rows or columns apart": lattice.beyond_aisle[kept][
            ~is_marker
        ].any(),
        f"{unsure} of the cores might belong in the next row or column": unsure > 0,
        f"{lost} core-sized pieces of tissue lie off the grid, and were left out": lost > 0,
        "marker cores come before the first row or column, and were counted": array.min(axis=0).any(),
        "the first row or column holds so little that it might be debris": (
            first < np.where(across > 5, 2, 1)
        ).any(),
    }
    return tuple(doubt for doubt, applies in doubts.items() if applies)
