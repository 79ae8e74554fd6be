"""The one place where QuPath's pixels become µm."""

from typing import TypeVar, cast

import geopandas as gpd
import numpy as np
import shapely

from qpanalysis.arrays import Floats, Shapes
from qpbridge.objects.table import positions

_Shapes = TypeVar("_Shapes", shapely.Geometry, Shapes)


def in_um(shapes: _Shapes, pixel_size_um: float) -> _Shapes:
    return cast(_Shapes, shapely.transform(shapes, lambda xy: xy * pixel_size_um))


def positions_um(cells: gpd.GeoDataFrame, pixel_size_um: float) -> Floats:
    return np.asarray(positions(cells) * pixel_size_um)


def nuclei_um(cells: gpd.GeoDataFrame, pixel_size_um: float) -> Shapes:
    return np.asarray(in_um(nuclei_of(cells), pixel_size_um))


def nuclei_of(cells: gpd.GeoDataFrame) -> Shapes:
    """A detection is its own nucleus. A cell with no nucleus outline, or a point, gives None."""
    nuclei = np.where(
        cells["object_type"] == "detection", cells["outline"].to_numpy(), cells["nucleus"].to_numpy()
    )
    nuclei[shapely.get_dimensions(nuclei) < 2] = None
    return np.asarray(nuclei)
