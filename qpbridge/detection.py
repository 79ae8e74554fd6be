"""The built-in engine's cores and cells, as object tables with QuPath's names."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpanalysis import segmentation
from qpanalysis.arrays import Flags
from qpanalysis.pixels import PixelSource
from qpanalysis.segmentation import Compartment, StainKind, Stains
from qpanalysis.shapes import ellipses
from qpbridge.digests import file_digest
from qpbridge.errors import InputError
from qpbridge.objects.table import object_table
from qpbridge.study.maps import core_label
from qpbridge.study.settings import Detector


@dataclass(frozen=True)
class CellMethod:
    detector: Detector
    compartment: Compartment = "nucleus"  # where any DAB lies
    model: Path | None = None  # in place of the bundled network
    model_pixel_size_um: float = 0.5

    @functools.cached_property
    def fingerprint(self) -> list[object]:
        return [
            self.detector,
            self.compartment,
            self.model and file_digest(self.model),
            self.model_pixel_size_um,
        ]

    def builtin(self) -> segmentation.Detector | segmentation.Network:
        if self.detector == "watershed":
            return "watershed"
        if self.model is None:
            return "network"
        if self.model.suffix.lower() != ".onnx" or not self.model.is_file():
            raise InputError(
                f"{self.model} is not an ONNX file, and the built-in engine runs no other kind. "
                'Correct the path, convert the model, or use engine = "qupath".'
            )
        return segmentation.Network(self.model.read_bytes(), self.model_pixel_size_um)


def usual_detector(kind: StainKind, pixel_size_um: float, compartment: Compartment) -> Detector:
    usual = segmentation.default_detector(kind, pixel_size_um, compartment)
    return "watershed" if usual == "watershed" else "stardist"


def cores_table(slide: PixelSource) -> tuple[gpd.GeoDataFrame, Flags, tuple[str, ...]]:
    """The grid row by row, which of its cores are markers, and any doubts about its rows and columns."""
    grid = segmentation.find_cores(slide, segmentation.estimate_background(slide))
    rows, columns = np.indices(grid.present.shape).reshape(2, -1)
    centres, labels = grid.centres.reshape(-1, 2), [*map(core_label, rows, columns)]
    outlines = ellipses(np.hstack([centres - grid.diameter / 2, centres + grid.diameter / 2]))
    places = {"name": labels, "core": labels, "grid_row": rows, "grid_column": columns}
    table = object_table(
        {"object_type": "tmaCore", "outline": outlines, "missing": ~grid.present.ravel(), **places}
    )
    return table, grid.marker.ravel(), grid.doubts


def cells_table(
    slide: PixelSource,
    window: shapely.Geometry,
    stains: Stains,
    kind: StainKind,
    pixel_size_um: float,
    method: CellMethod,
) -> gpd.GeoDataFrame:
    found = segmentation.find_nuclei(
        slide, window, stains, kind, pixel_size_um, detector=method.builtin(), compartment=method.compartment
    )
    measured = found.intensities.copy()
    measured.insert(0, "Nucleus: Area µm^2", shapely.area(found.nucleus) * pixel_size_um**2)
    return object_table({"object_type": "cell", "outline": found.cell, "nucleus": found.nucleus}, measured)


def dab_classes(dab: pd.Series, thresholds: Sequence[float]) -> pd.Series:
    """As QuPath names them. A cell that was not measured has none."""
    names = ["Negative", *(["Positive"] if len(thresholds) == 1 else ["1+", "2+", "3+"])]
    grades = pd.Series(segmentation.dab_grades(dab.to_numpy(float), thresholds), dab.index)
    return grades.map(dict(enumerate(names))).astype("str")
