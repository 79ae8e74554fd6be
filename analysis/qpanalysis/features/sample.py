"""What is known of one region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import shapely

from qpanalysis.arrays import Flags, Floats, Integers, Shapes, ratio
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource
from qpanalysis.shapes import area_of

if TYPE_CHECKING:  # segmentation itself measures shapes with this package
    from qpanalysis.segmentation.stains import Stains


@dataclass(frozen=True, eq=False)
class MarkerSection:
    points_um: Floats  # of the cells known to be positive or negative
    positive: Flags
    window_um: shapely.Geometry


@dataclass(frozen=True, eq=False)
class Sample:
    """One region. All geometry is in µm from the image's top left, and None means "not known".

    `points_um`, `classes`, `nuclei_um` and `measurements` have one row a cell. No rows means that
    cells were looked for and there are none.
    """

    window_um: shapely.Geometry
    points_um: Floats | None = None
    classes: Sequence[str | None] | None = None
    class_names: Sequence[str] = ()  # the cohort's, so that every region gives the same columns
    nuclei_um: Shapes | None = None
    measurements: pd.DataFrame | None = None
    sections: Mapping[str, MarkerSection] = field(default_factory=dict)  # by marker, in this frame
    pixels: PixelSource | None = None
    pixel_size_um: float | None = None
    stains: "Stains | None" = None
    tumour_um: shapely.Geometry | None = None  # the nests, if someone drew them

    def __post_init__(self) -> None:
        if not (self.window_um.is_valid and self.window_um.geom_type in ("Polygon", "MultiPolygon")):
            object.__setattr__(self, "window_um", area_of(self.window_um))
        if self.points_um is not None:
            points = np.asarray(self.points_um, float)
            if points.size and points.shape[1:] != (2,):
                raise AnalysisError(f"points_um has the shape {points.shape}; give rows of x, y")
            object.__setattr__(self, "points_um", points.reshape(-1, 2))
        for name in ("classes", "nuclei_um", "measurements"):
            if (rows := getattr(self, name)) is not None and len(rows) != self.cell_count:
                raise AnalysisError(
                    f"{name} has {len(rows)} rows and points_um {self.cell_count}; give each one row a cell"
                )
        if self.pixel_size_um is not None and not 0 < self.pixel_size_um < np.inf:
            raise AnalysisError(f"the pixel size is {self.pixel_size_um}; give a positive number of µm")

    @property
    def cell_count(self) -> int:
        return 0 if self.points_um is None else len(self.points_um)

    def class_codes(self) -> Integers:
        """Each cell's place in `class_names`, or -1."""
        if self.classes is None:
            return np.full(self.cell_count, -1)
        return np.asarray(pd.Index(self.class_names, dtype=object).get_indexer(self.classes), np.int64)

    def rows_in_window(self) -> Integers:
        if self.points_um is None:
            return np.arange(0)
        shapely.prepare(self.window_um)
        return np.flatnonzero(shapely.intersects_xy(self.window_um, self.points_um))

    def take(self, rows: Integers) -> Self:
        """The same region with only these cells."""
        return replace(
            self,
            points_um=None if self.points_um is None else self.points_um[rows],
            classes=None if self.classes is None else np.asarray(self.classes, object)[rows].tolist(),
            nuclei_um=None if self.nuclei_um is None else np.asarray(self.nuclei_um, object)[rows],
            measurements=None if self.measurements is None else self.measurements.iloc[rows],
        )


def density_per_mm2(count: float, window_um: shapely.Geometry) -> float:
    return ratio(count, window_um.area) * 1e6
