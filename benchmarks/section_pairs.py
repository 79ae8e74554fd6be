"""Real sections, and copies of them with known changes, for registration.py."""

import functools
import itertools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy import ndimage

from qpanalysis.registration import TissueSection, dice
from qpanalysis.registration.transforms import turn
from qpanalysis.segmentation import Stains, estimate_background, find_tissue
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.shapes import area_of
from qpanalysis.simulation import Picture

DATA = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""))
CORE_FIELD_UM = 713.0  # 3100 px of 0.23 µm; the renal cores record no pixel size, and are taken to match
CORE_UM = 0.92
LUNG_UM = 3.5


def section_of(pixels, um, glass):
    source = Picture(pixels)
    return TissueSection(source, find_tissue(source, source.outline, glass, um), glass, um)


@functools.cache
def real_cores(um=CORE_UM):
    """The pixels of each core, and the colour of its glass."""
    paths = [p for name in ("prostate-ki67", "zt135") for p in sorted(DATA.glob(f"tma-cores/{name}/*.jpg"))]
    size = (round(CORE_FIELD_UM / um),) * 2
    images = [np.asarray(Image.open(path).resize(size, Image.Resampling.BOX)) for path in paths]
    return [(pixels, estimate_background(Picture(pixels))) for pixels in images]


def lung_pairs(*, he_fixed=True):
    for folder in sorted(DATA.glob("serial-sections/lung-*")):
        fixed, *others = sorted(folder.glob("*.jpg"), key=lambda p: ("he" not in p.stem.lower(), p))
        yield from ((fixed, moving) for moving in others) if he_fixed else itertools.combinations(others, 2)


def landmarks_of(path):
    return pd.read_csv(path.with_suffix(".csv"))[["X", "Y"]].to_numpy(float)


def centres_of(pixels):
    return np.stack(np.indices(pixels.shape[:2])[::-1], -1) + 0.5


def sampled(pixels, points, glass):
    indices = np.moveaxis(points - 0.5, -1, 0)[::-1]
    planes = [ndimage.map_coordinates(pixels[..., c], indices, order=1, cval=glass[c]) for c in range(3)]
    return np.dstack(planes)


def recoloured(pixels, glass, generator):
    """H-DAB as if it were H&E: DAB counts as haematoxylin, and eosin is strongest between the nuclei."""
    haematoxylin, dab = Stains(glass, STANDARD_VECTORS["hdab"]).separate(pixels).clip(0)
    nuclear = haematoxylin + generator.uniform(0, 0.5) * dab
    usual = np.median(nuclear[nuclear > 0.05])
    eosin = 0.5 * np.minimum(nuclear / usual * 2, 1) / (1 + nuclear / usual)
    stains = np.dstack([usual * (nuclear / usual) ** generator.uniform(0.7, 1.5), eosin])
    light = glass * 10 ** -(stains * generator.uniform(0.5, 1.5, 2) @ STANDARD_VECTORS["he"])
    return (light + generator.normal(0, 2, light.shape)).round().clip(0, 255).astype(np.uint8)


def torn(pixels, glass, generator):
    """Without a slice of the rim and up to three holes; and the shape of what was taken."""
    side = len(pixels)
    edge = shapely.box(generator.uniform(0.15, 0.35) * side, -side, side, side)
    way = turn(generator.uniform(0, 360))
    holes = shapely.buffer(
        shapely.points(generator.uniform(0.2, 0.8, (generator.integers(4), 2)) * side),
        generator.uniform(0.04, 0.1) * side,
    )
    gone = shapely.union_all([shapely.transform(edge, lambda p: p @ way + side / 2), *holes])
    shapely.prepare(gone)
    bare = shapely.contains_xy(gone, *centres_of(pixels).T).T
    return np.where(bare[..., None], glass.astype(np.uint8), pixels), gone


class Warped:
    """A real core, and a copy that is turned, stretched, bent, recoloured and torn."""

    def __init__(self, case, seed, *, gentle=False):
        """A `gentle` copy is only turned by up to 10° and shifted, as the paper's method needs."""
        generator = np.random.default_rng([seed, case])
        pixels, glass = real_cores()[case % len(real_cores())]
        self._middle = len(pixels) / 2
        self._shift = self._middle + generator.uniform(-20, 20, 2) / CORE_UM
        self._waves = generator.normal(0, 2 * np.pi * CORE_UM / 700, (2, 4)), generator.uniform(0, 7, 4)
        if gentle:
            self._linear, self._bends = turn(generator.uniform(-10, 10)), np.zeros((4, 2))
        else:
            stretch = np.eye(2) + generator.uniform(-0.04, 0.04, (2, 2))
            self._linear = turn(generator.uniform(0, 360), generator.random() < 0.5) @ stretch
            self._bends = generator.normal(0, 4 / CORE_UM, (4, 2))
        copy = recoloured(sampled(pixels, self.to_fixed(centres_of(pixels)), glass), glass, generator)
        self.pixels, self._gone = [pixels, copy], shapely.Polygon()
        if not gentle:
            self.pixels[1], gone = torn(copy, glass, generator)
            self._gone = area_of(shapely.transform(shapely.segmentize(gone, 10), self.to_fixed))
            if case % 2:
                self.pixels[0], gone = torn(pixels, glass, generator)
                self._gone = self._gone.union(gone)
        self.fixed, self.moving = (section_of(p, CORE_UM, glass) for p in self.pixels)
        points = centres_of(pixels)[::12, ::12].reshape(-1, 2)
        self.points = points[
            shapely.contains_xy(self.moving.tissue, points)
            & shapely.contains_xy(self.fixed.tissue, self.to_fixed(points))
        ]

    def to_fixed(self, points):
        directions, phases = self._waves
        bend = np.sin(points @ directions + phases) @ self._bends
        return (points - self._middle) @ self._linear.T + self._shift + bend

    def errors_um(self, to_fixed):
        return np.linalg.norm(to_fixed(self.points) - self.to_fixed(self.points), axis=1) * CORE_UM

    def shared_dice(self, transform):
        """Of the two tissue outlines, where both images show and nothing was taken away."""
        shown = shapely.transform(shapely.segmentize(self.moving.field, 10), self.to_fixed)
        kept = shown.intersection(self.fixed.field).difference(self._gone)
        moved = area_of(transform.shapes_to_fixed(self.moving.tissue))
        return dice(self.fixed.tissue.intersection(kept), moved.intersection(kept))
