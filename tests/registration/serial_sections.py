"""Simulated sections for the tests of registration and quality."""

import numpy as np
import shapely
from PIL import Image

from qpanalysis.registration import TissueSection
from qpanalysis.segmentation import find_tissue
from qpanalysis.simulation import GLASS, Biology, SimulatedCore


class Picture:
    """A pixel source in memory."""

    def __init__(self, pixels):
        self.pixels, (self.height, self.width) = pixels, pixels.shape[:2]

    def read(self, bounds, downsample):
        left, top, right, bottom = bounds
        size = [max(1, round(extent / downsample)) for extent in (right - left, bottom - top)]
        margin = int(max(0, -left, -top, right - self.width, bottom - self.height) + downsample + 1)
        padded = np.pad(self.pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=255)
        box = np.array([left, top, left + size[0] * downsample, top + size[1] * downsample]) + margin
        return np.asarray(Image.fromarray(padded).resize(size, Image.Resampling.BILINEAR, tuple(box)))


def section_of(pixels, pixel_size_um=1.0, background=GLASS):
    source = Picture(np.ascontiguousarray(pixels))
    tissue = find_tissue(source, shapely.box(0, 0, source.width, source.height), background, pixel_size_um)
    return TissueSection(source, tissue, background, pixel_size_um)


def core(seed, diameter_um=300):
    return SimulatedCore(Biology(), diameter_um, seed)


def he(seed, pixel_size_um=1.0):
    return section_of(core(seed).section(0, pixel_size_um).image, pixel_size_um)


def ihc(seed, pose=None, pixel_size_um=1.0, mirrored=False):
    pixels = core(seed).section(1, pixel_size_um, positive_share=0.4, pose=pose).image
    return section_of(pixels[:, ::-1] if mirrored else pixels, pixel_size_um)
