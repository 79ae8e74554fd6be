"""Images held in memory, for the tests of segmentation."""

import numpy as np
import shapely
from PIL import Image

from qpanalysis.simulation import GLASS, Biology, SimulatedCore


class Picture:
    def __init__(self, pixels):
        self.image = Image.fromarray(pixels)
        self.width, self.height = self.image.size
        self.whole = shapely.box(0, 0, self.width, self.height)

    def read(self, bounds, downsample):
        left, top, right, bottom = bounds
        size = [max(1, round(extent / downsample)) for extent in (right - left, bottom - top)]
        margin = int(downsample) + 2
        padded = Image.new("RGB", (self.width + 2 * margin, self.height + 2 * margin), "white")
        padded.paste(self.image, (margin, margin))
        box = np.array([left, top, left + size[0] * downsample, top + size[1] * downsample]) + margin
        return np.array(padded.resize(size, Image.Resampling.BOX, tuple(box)))


def section(pixel_size_um=0.5, positive_share=None, diameter_um=250, seed=1):
    """A simulated section, its picture, and its nuclei's centres in pixels."""
    core = SimulatedCore(Biology(), diameter_um, seed)
    cut = core.section(0, pixel_size_um, positive_share=positive_share)
    return cut, Picture(cut.image), cut.centres_um / pixel_size_um + len(cut.image) / 2


def glass(side=400, noise=2.0):
    pixels = np.random.default_rng(0).normal(GLASS, noise, (side, side, 3))
    return pixels.round().clip(0, 255).astype(np.uint8)
