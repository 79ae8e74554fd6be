"""The built-in engine's cores and cells, as object tables with QuPath's names."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.pixels import PixelSource
from qpanalysis.segmentation import StainKind, Stains
from qpanalysis.segmentation.stains import STAIN_NAMES
from qpanalysis.shapes import ellipses
from qpbridge.objects.table import object_table
from qpbridge.study.maps import core_label


def cores_table(slide: PixelSource) -> gpd.GeoDataFrame:
    grid = segmentation.find_cores(slide, segmentation.estimate_background(slide))
    rows, columns = np.indices(grid.present.shape).reshape(2, -1)
    centres, labels = grid.centres.reshape(-1, 2), [*map(core_label, rows, columns)]
    outlines = ellipses(np.hstack([centres - grid.diameter / 2, centres + grid.diameter / 2]))
    places = {"name": labels, "core": labels, "grid_row": rows, "grid_column": columns}
    return object_table(
        {"object_type": "tmaCore", "outline": outlines, "missing": ~grid.present.ravel(), **places}
    )


def cells_table(
    slide: PixelSource, window: shapely.Geometry, stains: Stains, kind: StainKind, pixel_size_um: float
) -> gpd.GeoDataFrame:
    found = segmentation.find_nuclei(slide, window, stains, kind, pixel_size_um)
    means = pd.DataFrame(
        found.stain_means, columns=[f"Nucleus: {name} OD mean" for name in STAIN_NAMES[kind]]
    )
    means.insert(0, "Nucleus: Area µm^2", shapely.area(found.nucleus) * pixel_size_um**2)
    return object_table({"object_type": "cell", "outline": found.cell, "nucleus": found.nucleus}, means)
