"""A section, and its pixels as registration sees them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from PIL import Image, ImageDraw

from qpanalysis.arrays import Flags, Floats
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource
from qpanalysis.registration.rasters import sampled
from qpanalysis.registration.similarity import describe
from qpanalysis.registration.transforms import Transform
from qpanalysis.segmentation.stains import TISSUE_DENSITY, estimate_background, mean_density, optical_density
from qpanalysis.segmentation.tissue import find_tissue

COARSEST_SIDE = 64
_FINEST_UM = 2.0
_MOST_DOUBLINGS = 5
_MARGIN = 1.1
_RIM = 0.03  # of a frame's span


@dataclass(frozen=True)
class TissueSection:
    source: PixelSource
    tissue: shapely.Geometry  # in pixels
    background: Floats
    pixel_size_um: float | None

    @classmethod
    def of_image(cls, source: PixelSource, pixel_size_um: float | None = None) -> Self:
        """All the tissue of an image that has no outline, with its small gaps closed."""
        background, side = estimate_background(source), max(source.width, source.height)
        # The outline's detail follows the image's size, so it is the same with or without a pixel size.
        tissue = find_tissue(source, _field(source), background, 1000 / side).simplify(side / 500)
        closed = tissue.buffer(side / 25, quad_segs=4).buffer(-side / 25, quad_segs=4)
        return cls(source, closed, background, pixel_size_um)

    @property
    def field(self) -> shapely.Geometry:
        """What the image shows."""
        return _field(self.source)


def _field(source: PixelSource) -> shapely.Geometry:
    return shapely.box(0, 0, source.width, source.height)


@dataclass(frozen=True, eq=False)
class Frame:
    """A square raster laid over an image."""

    centre: Floats
    span: float  # in the image's pixels
    side: int

    @property
    def spacing(self) -> float:
        return self.span / self.side

    def points(self) -> Floats:
        """The centre of each of its pixels: rows × columns × (x, y)."""
        offsets = (np.arange(self.side) + 0.5) * self.spacing - self.span / 2
        return np.stack(np.meshgrid(offsets + self.centre[0], offsets + self.centre[1]), -1)

    def indices(self, points: Floats) -> Floats:
        """Column and row of points, whole at the centres of its pixels."""
        return (points - self.centre) / self.spacing + (self.side - 1) / 2

    def cover(self, shape: shapely.Geometry) -> Flags:
        """Its pixels within the shape's convex hull."""
        mask = Image.new("1", (self.side, self.side))
        if shape.area > 0:
            corners = self.indices(shapely.get_coordinates(shape.convex_hull)) + 0.5
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=1)
        return np.asarray(mask) > 0

    def interior(self, hull: shapely.Geometry) -> Flags:
        """Its pixels well within a convex shape."""
        return self.cover(hull.buffer(-_RIM * self.span))


class Portrait:
    """A section's tissue at several resolutions, with whatever lies around it shown as glass.

    Its two channels are the mean optical density, and that of red light, which is mostly haematoxylin's.
    """

    def __init__(self, section: TissueSection) -> None:
        if not section.tissue.intersection(section.field).area > 0:
            raise AnalysisError("a section with no tissue cannot be registered; check that it is brightfield")
        if section.pixel_size_um is not None and not 0 < section.pixel_size_um < np.inf:
            raise AnalysisError(f"the pixel size must be above 0, not {section.pixel_size_um}")
        self.section, self.hull = section, section.tissue.intersection(section.field).convex_hull
        low, high = np.reshape(self.hull.bounds, (2, 2))
        centre, span = (low + high) / 2, _MARGIN * float(max(high - low))
        finest = max(1.0, _FINEST_UM / section.pixel_size_um if section.pixel_size_um else span / 1024)
        doublings = int(np.clip(np.log2(span / finest / COARSEST_SIDE), 1, _MOST_DOUBLINGS))
        self.frames = [Frame(centre, span, COARSEST_SIDE << level) for level in range(doublings + 1)]
        self._levels = [self._read(self.frames[-1])]
        for _ in range(doublings):
            self._levels.insert(0, halved(self._levels[0]))
        self._features: dict[Frame, Floats] = {}

    def features(self, frame: Frame) -> Floats:
        """Its structure in a frame, as `describe` gives it."""
        if frame not in self._features:
            self._features[frame] = describe(*self.view(frame))
        return self._features[frame]

    def _read(self, frame: Frame) -> Floats:
        (left, top), (right, bottom) = frame.centre - frame.span / 2, frame.centre + frame.span / 2
        image = self.section.source.read((left, top, right, bottom), frame.spacing)
        mean = mean_density(image, self.section.background)
        red = optical_density(image, self.section.background)[..., 0]
        inside = frame.cover(self.hull.buffer(frame.span / 100)) & (mean > 0)
        channels = np.maximum([mean, red], 0) * inside
        stained = inside & (mean > TISSUE_DENSITY / 2)
        typical = np.median(channels[:, stained], axis=1) if stained.any() else np.ones(2)
        # Pale and dark stains come out alike, and strong DAB does not drown the counterstain.
        return np.asarray(np.log1p(channels / np.maximum(typical, 0.01)[:, None, None]), float)

    def view(self, frame: Frame, transform: Transform | None = None) -> tuple[Floats, Flags]:
        """The channels in a frame, and which of its pixels the scan covers.

        With a transform, the frame lies on the fixed image and this is the moving section.
        """
        points, spacing = frame.points(), frame.spacing
        if transform:
            points, spacing = transform.to_moving(points), spacing / transform.scale
        x, y, source = points[..., 0], points[..., 1], self.section.source
        scanned = (x > 0) & (x < source.width) & (y > 0) & (y < source.height)
        if frame in self.frames and not transform:
            return self._levels[self.frames.index(frame)], scanned
        level = min(sum(own.spacing > 1.2 * spacing for own in self.frames), len(self.frames) - 1)
        return sampled(self._levels[level], self.frames[level].indices(points)), scanned


def halved(channels: Floats) -> Floats:
    """At half the resolution."""
    rows = channels[:, ::2] + channels[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def known_scale(fixed: TissueSection, moving: TissueSection) -> float | None:
    """Fixed pixels for each moving pixel, if both pixel sizes are known."""
    if fixed.pixel_size_um is None or moving.pixel_size_um is None:
        return None
    return moving.pixel_size_um / fixed.pixel_size_um
