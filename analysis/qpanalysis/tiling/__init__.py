"""Whole slides as tiles: their tissue, grids, textures, classes and exemplars. Shapes are in pixels."""

from qpanalysis.shapes import covered_share
from qpanalysis.tiling.classifier import TileClassifier, fit_tile_classifier, patient_folds, tile_scores
from qpanalysis.tiling.exemplars import Exemplars, find_exemplars
from qpanalysis.tiling.grid import centred_grid, evenly, read_tiles, tile_grid
from qpanalysis.tiling.patterns import lbp_histograms
from qpanalysis.tiling.tissue import SlideTissue, find_slide_tissue, require_brightfield

__all__ = [
    "Exemplars",
    "SlideTissue",
    "TileClassifier",
    "centred_grid",
    "covered_share",
    "evenly",
    "find_exemplars",
    "find_slide_tissue",
    "fit_tile_classifier",
    "lbp_histograms",
    "patient_folds",
    "read_tiles",
    "require_brightfield",
    "tile_grid",
    "tile_scores",
]
