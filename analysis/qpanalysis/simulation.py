"""Simulated tissue cores: tumour nests in stroma, with lymphocytes, cut into serial sections."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import draw

from qpanalysis.arrays import Flags, Floats, Integers, Rgb
from qpanalysis.pixels import Bounds
from qpanalysis.registration import Rigid
from qpanalysis.segmentation.stains import STANDARD_VECTORS

GLASS = np.array([244, 243, 245])
_FIELD_UM = 2.0  # the architecture is drawn at this pixel size
_PITCH_PX = 28.0  # from core to core, on an array's overview


class Picture:
    """Pixels in memory, as a `PixelSource`."""

    def __init__(self, pixels: Rgb) -> None:
        self._image = Image.fromarray(pixels)
        self.width, self.height = self._image.size
        self.outline = shapely.box(0, 0, self.width, self.height)

    def read(self, bounds: Bounds, downsample: float) -> Rgb:
        left, top, right, bottom = bounds
        columns, rows = (max(1, round(extent / downsample)) for extent in (right - left, bottom - top))
        x, y = left % 1, top % 1
        box = x, y, x + columns * downsample, y + rows * downsample
        window = Image.new("RGB", (math.ceil(box[2]), math.ceil(box[3])), "white")
        window.paste(self._image, (-math.floor(left), -math.floor(top)))
        return np.array(window.resize((columns, rows), Image.Resampling.BOX, box))


@dataclass(frozen=True)
class Biology:
    tumour_radius_um: float = 3.9
    infiltration: float = 0.5  # lymphocytes' density in the nests, as a share of that in the stroma
    grain: float = 0.0  # how much the tissue's density varies, alike in all the sections of a core


@dataclass(frozen=True)
class SimulatedSection:
    image: Rgb  # a square, with the core at its centre
    centres_um: Floats  # of the nuclei, from the image's centre
    classes: list[str]  # Tumor, Immune or Stroma
    positive: Flags
    labels: Integers  # for each pixel, its nucleus counted from 1, or 0


class SimulatedCore:
    """An architecture that all the sections of one core share. Each section cuts its own nuclei."""

    def __init__(self, biology: Biology, diameter_um: float, seed: int) -> None:
        self.biology, self.side_um, self.seed = biology, 1.2 * diameter_um, seed
        generator = np.random.default_rng(seed)
        side = round(self.side_um / _FIELD_UM)

        def waves(length_um: float) -> Floats:
            field = ndimage.gaussian_filter(generator.normal(size=(side, side)), length_um / _FIELD_UM)
            return np.asarray((field - field.mean()) / field.std())

        radius = np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) * _FIELD_UM
        # Both are positive inside, and change by about 1 for each µm near their edge.
        self._tissue = np.minimum(0.48 * diameter_um - radius + 3 * waves(15), 20 * (2.0 - waves(18)))
        self._nests = 20 * (waves(22) + generator.normal(0.1, 0.2))
        self._grain = waves(5) / 5

    def section(
        self,
        number: int,
        pixel_size_um: float,
        *,
        positive_share: float | None = None,
        pose: Rigid | None = None,
    ) -> SimulatedSection:
        """H&E or, given the share of tumour nuclei that are positive, H-DAB; moved on the glass by `pose`."""
        generator, pose = np.random.default_rng([self.seed, number]), pose or Rigid()
        centres, classes = self._nuclei(generator)
        tumour, immune = classes == "Tumor", classes == "Immune"
        radii = np.select([tumour, immune], [self.biology.tumour_radius_um, 2.4], 2.7)
        radii = radii * generator.lognormal(0, 0.08, len(radii))
        stretch = np.select([tumour, immune], [1.3, 1.05], 2.8) * generator.lognormal(0, 0.08, len(radii))
        positive = tumour & (generator.random(len(radii)) < (positive_share or 0))

        side = round(self.side_um / pixel_size_um)
        tissue, nests = (self._draw(field, pose, side) for field in (self._tissue, self._nests))
        cytoplasm = (0.2 + 0.06 * (1 - nests)) * tissue if positive_share is None else np.zeros_like(tissue)
        stains = np.dstack([(0.11 + 0.08 * nests) * tissue, cytoplasm])
        if self.biology.grain:
            stains *= 1 + 5 * self.biology.grain * (self._draw(self._grain, pose, side)[..., None] - 0.5)
        nuclear = np.where(positive[:, None], [0.25, 0.7], np.outer(np.where(immune, 1.0, 0.65), [1, 0]))
        on_image = pose(centres) / pixel_size_um + side / 2
        labels = stamp_nuclei(stains, on_image, radii / pixel_size_um, stretch, nuclear, generator)

        image = scanned(stains, STANDARD_VECTORS["he" if positive_share is None else "hdab"], generator)
        return SimulatedSection(image, pose(centres), classes.tolist(), positive, labels)

    def _nuclei(self, generator: np.random.Generator) -> tuple[Floats, NDArray[np.str_]]:
        centres = generator.uniform(-0.5, 0.5, (round(self.side_um**2 / 70), 2)) * self.side_um
        row, column = ((centres[:, ::-1] / self.side_um + 0.5) * len(self._tissue)).astype(int).T
        in_nest, draw = self._nests[row, column] > 0, generator.random(len(centres))
        immune = draw < 0.12 * np.where(in_nest, self.biology.infiltration, 1)
        classes = np.select([immune, in_nest], ["Immune", "Tumor"], "Stroma")
        kept = (self._tissue[row, column] > 5) & (in_nest | (draw < 0.3))
        for first, second in sorted(KDTree(centres).query_pairs(10.5)):
            kept[second] &= not kept[first]
        return centres[kept], classes[kept]

    def _draw(self, field: Floats, pose: Rigid, side: int) -> Floats:
        """A field as a soft mask of `side` pixels, after the pose."""
        back = Rigid(-pose.angle_deg)
        scale = len(field) / side
        corner = back(np.full(2, (0.5 / side - 0.5) * self.side_um) - [pose.x_um, pose.y_um])
        offset = (corner / self.side_um + 0.5) * len(field) - 0.5
        matrix = back(np.eye(2)).T[::-1, ::-1] * scale
        drawn = ndimage.affine_transform(
            field, matrix, offset[::-1], (side, side), np.float32, order=1, cval=-1
        )
        return np.asarray(np.clip(drawn + 0.5, 0, 1))


@dataclass(frozen=True)
class SimulatedArray:
    image: Rgb
    centres: Floats  # rows × columns × (x, y), in pixels
    present: Flags  # rows × columns


def simulate_array(seed: int) -> SimulatedArray:
    """An overview of a turned, sheared and bent array, with empty rows, lost and broken cores, and specks."""
    generator = np.random.default_rng(seed)
    rows, columns = generator.integers(6, 14, 2)
    present = generator.random((rows, columns)) > generator.uniform(0.03, 0.25)
    present[generator.choice(np.arange(1, rows - 1), generator.integers(1, 3), replace=False)] = False
    if generator.random() < 0.3:
        present[:, generator.integers(1, columns - 1)] = False

    y, x = np.indices((rows, columns)) * np.array([generator.uniform(0.9, 1.15), 1])[:, None, None]
    # Each axis bows by up to half a step, in a wave of 12 to 30 steps.
    bend_x, bend_y = (
        generator.uniform(0, 0.5)
        * np.sin(2 * np.pi * (along / generator.uniform(12, 30) + generator.random()))
        for along in (y, x)
    )
    points = x + bend_x + generator.normal(0, 0.03) * y + 1j * (y + bend_y)
    points += generator.normal(0, 0.04, (rows, columns, 2)) @ np.array([1, 1j])
    points *= _PITCH_PX * np.exp(1j * np.radians(generator.uniform(-20, 20)))
    centres = np.dstack([points.real - points.real.min(), points.imag - points.imag.min()]) + 1.5 * _PITCH_PX

    width, height = (centres.max(axis=(0, 1)) + 1.5 * _PITCH_PX).astype(int)
    density = np.zeros((height, width))
    radius = generator.uniform(0.3, 0.42) * _PITCH_PX
    for x0, y0 in centres[present]:
        row, column = draw.disk((y0 - 0.5, x0 - 0.5), radius)
        across = ((column - x0 + 1j * (row - y0)) * np.exp(2j * np.pi * generator.random())).real
        left = across < radius * (generator.uniform(-0.2, 0.6) if generator.random() < 0.12 else 2)
        density[row[left], column[left]] = generator.uniform(0.05, 0.4)
    for x0, y0 in generator.uniform(0, [width, height], (10, 2)):
        density[draw.disk((y0, x0), 0.06 * _PITCH_PX, shape=density.shape)] = 0.5
    density *= generator.lognormal(0, 0.2, density.shape)
    light = GLASS * 10 ** -(density[..., None] * STANDARD_VECTORS["he"].mean(axis=0))
    light += generator.normal(0, 1, light.shape)
    return SimulatedArray(light.round().clip(0, 255).astype(np.uint8), centres, present)


def scanned(stains: Floats, vectors: Floats, generator: np.random.Generator) -> Rgb:
    """The image, with noise, of these amounts of two stains on glass."""
    stains = stains * (1 + 0.06 * generator.standard_normal(stains.shape[:2], np.float32)[..., None])
    light = np.exp(stains @ (-np.log(10) * vectors).astype(np.float32)) * GLASS.astype(np.float32)
    return np.asarray((light + 0.5).astype(np.uint8))


def stamp_nuclei(
    stains: Floats,
    centres: Floats,
    radii: Floats,
    stretch: Floats,
    amounts: Floats,
    generator: np.random.Generator,
) -> Integers:
    """Paint ellipses of the area of discs with these radii, at random angles, and return their labels."""
    reach = int(np.max(radii * np.sqrt(stretch), initial=0)) + 2
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    pixels = centres.astype(int)[:, None] + offsets
    turned = (
        (pixels + 0.5 - centres[:, None]) @ [1, 1j] * np.exp(2j * np.pi * generator.random((len(radii), 1)))
    )
    root = np.sqrt(stretch)[:, None]
    cover = np.clip(radii[:, None] - np.hypot(turned.real / root, turned.imag * root) + 0.5, 0, 1)
    nucleus, pixel = np.nonzero((cover > 0) & ((pixels >= 0) & (pixels < len(stains))).all(axis=2))
    x, y = pixels[nucleus, pixel].T
    stains[y, x] += cover[nucleus, pixel, None] * (amounts[nucleus] - stains[y, x])
    labels = np.zeros(stains.shape[:2], np.int32)
    labels[y, x] = (nucleus + 1) * (cover[nucleus, pixel] >= 0.5)
    return labels
