"""Nuclei, their cells and their stains, tile by tile."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Floats, Rgb, Shapes
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, clip
from qpanalysis.segmentation.intensities import (
    Compartment,
    intensity_names,
    measure_image,
    working_downsample,
)
from qpanalysis.segmentation.network import STRIDE_PX, Network, bundled_network, region_levels
from qpanalysis.segmentation.stains import StainKind, Stains, blank_unscanned
from qpanalysis.segmentation.stars import Stars
from qpanalysis.segmentation.watershed import watershed_stars
from qpanalysis.shapes import centres

Detector = Literal["network", "watershed"]

COARSEST_PIXEL_UM = 2.0
_WIDEST_NUCLEUS_UM = 20.0
_COARSEST_FOR_NETWORK_UM = 0.55  # scanners' "20×" reaches a little past 0.5


@dataclass(frozen=True)
class Nuclei:
    nucleus: Shapes  # in pixels
    cell: Shapes  # the nucleus, grown until it meets a neighbour
    intensities: pd.DataFrame  # as from `measure_stains`

    @property
    def stain_means(self) -> Floats:
        """Nuclei × 2: mean optical density of each stain in the nucleus."""
        return np.asarray(self.intensities.iloc[:, :2])


def default_detector(kind: StainKind, pixel_size_um: float, compartment: Compartment = "nucleus") -> Detector:
    """The network, unless the pixels are too coarse for it or a membrane stain hides the nuclei."""
    hidden = kind == "hdab" and compartment == "membrane"
    return "watershed" if hidden or pixel_size_um > _COARSEST_FOR_NETWORK_UM else "network"


def find_nuclei(
    source: PixelSource,
    region: shapely.Geometry,
    stains: Stains,
    kind: StainKind,
    pixel_size_um: float,
    *,
    detector: Detector | Network | None = None,
    compartment: Compartment = "nucleus",
    threshold: float = 0.1,
    min_area_um2: float = 5.0,
    max_area_um2: float = 400.0,
    expansion_um: float = 3.0,
    tile_px: int = 1024,
) -> Nuclei:
    """Nuclei whose centres lie in `region`, by `default_detector` unless another is given.

    `compartment` is where the DAB lies. `threshold` is watershed's optical density above the background.
    """
    if not 0 < pixel_size_um <= COARSEST_PIXEL_UM:
        raise AnalysisError(
            f"pixels of {pixel_size_um:g} µm are too coarse to show nuclei (the limit is "
            f"{COARSEST_PIXEL_UM:g} µm); check the pixel size"
        )
    detector = detector or default_detector(kind, pixel_size_um, compartment)
    if shapely.clip_by_rect(region, 0, 0, source.width, source.height).area == 0:
        return Nuclei(
            np.empty(0, object), np.empty(0, object), pd.DataFrame(columns=intensity_names(kind), dtype=float)
        )
    detect: Callable[[Rgb], Stars]
    if detector == "watershed":
        downsample = max(1.0, working_downsample(pixel_size_um))
        detect = functools.partial(
            watershed_stars,
            stains=stains,
            kind=kind,
            um=pixel_size_um * downsample,
            threshold=threshold,
            nuclear_dab=compartment == "nucleus",
        )
    else:
        network = detector if isinstance(detector, Network) else bundled_network()
        downsample = working_downsample(pixel_size_um, network.pixel_size_um)
        detect = functools.partial(
            network.stars, levels=region_levels(source, region, stains.background, downsample)
        )

    um = pixel_size_um * downsample
    shapely.prepare(region)
    tiles: list[tuple[Shapes, Shapes, Floats]] = []
    for tile in _tiles(region, source, tile_px, downsample):
        bounds = clip(tile.bounds, source, STRIDE_PX * downsample)
        image = blank_unscanned(source.read(bounds, downsample), stains.background, _WIDEST_NUCLEUS_UM / um)
        stars = detect(image)
        stars = stars[(stars.areas * um**2 >= min_area_um2) & (stars.areas * um**2 <= max_area_um2)]
        nucleus, cell = (s.polygons(bounds[:2], downsample) for s in (stars, stars.grown(expansion_um / um)))
        xy = centres(nucleus)
        own = ((xy >= tile.bounds[:2]) & (xy < tile.bounds[2:])).all(axis=1) & shapely.contains_xy(region, xy)
        nucleus, cell = nucleus[own], cell[own]
        tiles.append((nucleus, cell, measure_image(image, bounds[:2], downsample, nucleus, cell, stains)))
    nucleus, cell, values = (np.concatenate(column) for column in zip(*tiles, strict=True))
    return Nuclei(nucleus, cell, pd.DataFrame(values, columns=intensity_names(kind)))


def _tiles(
    region: shapely.Geometry, source: PixelSource, tile_px: int, downsample: float
) -> list[shapely.Geometry]:
    """Tiles on one lattice of working pixels, so that a nucleus looks the same from any of them."""
    stride = STRIDE_PX * downsample
    low, high = np.reshape(clip(region.bounds, source), (2, 2)) / stride
    step = max(1, round(tile_px / STRIDE_PX))
    edges = [
        np.r_[np.floor(a) : np.ceil(b) : step, np.ceil(b)] * stride for a, b in zip(low, high, strict=True)
    ]
    spans = itertools.product(*map(itertools.pairwise, edges))
    boxes = (shapely.box(left, top, right, bottom) for (left, right), (top, bottom) in spans)
    return [box for box in boxes if region.intersects(box)]
