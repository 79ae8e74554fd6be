"""Where a region's probability maps lie on its slide."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from qpanalysis import maps
from qpanalysis.arrays import Flags, Floats
from qpanalysis.patches import MAP_PIXELS, PatchSettings
from qpbridge.pipeline.sections import Section
from qpbridge.pipeline.state import State
from qpbridge.study.loading import section_of


@dataclass(frozen=True)
class MapFrame:
    """The map's pixels are `step` slide pixels wide, on a lattice that starts at the slide's corner."""

    window: shapely.Geometry
    step: float

    @classmethod
    def of(cls, state: State, section: Section) -> Self:
        square_um = section_of(state.study, "patches", PatchSettings).square_um
        return cls(section.window, square_um / section.image.pixel_size_um / MAP_PIXELS)

    @property
    def corner(self) -> Floats:
        return np.asarray(np.floor(np.array(self.window.bounds[:2]) / self.step))

    @property
    def shape(self) -> tuple[int, int]:
        right, bottom = np.array(self.window.bounds[2:]) / self.step - self.corner
        return math.ceil(bottom), math.ceil(right)

    def boxes(self) -> Floats:
        """Each map pixel's bounds on the slide, as rows × columns × 4."""
        corners = np.moveaxis(np.indices(self.shape)[::-1], 0, -1) + self.corner
        return np.asarray(np.concatenate([corners, corners + 1], axis=-1) * self.step)

    def inside(self) -> Flags:
        shapely.prepare(self.window)
        return np.asarray(shapely.intersects_xy(self.window, *(self.boxes()[..., :2] + self.step / 2).T).T)

    def place(self, points: Floats) -> Floats:
        return points / self.step - self.corner

    def paint(self, bounds: Floats, values: Floats, inside: Flags) -> Floats:
        boxes = np.rint(bounds / self.step - np.tile(self.corner, 2)).astype(int)
        return np.where(inside, maps.paint(self.shape, boxes, values), np.nan)
