"""Simulated images for the tests of segmentation."""

import functools

import numpy as np

from qpanalysis.segmentation.stains import STANDARD_VECTORS, Stains
from qpanalysis.simulation import GLASS, Biology, Picture, SimulatedCore

HE, HDAB = (Stains(GLASS.astype(float), STANDARD_VECTORS[kind]) for kind in ("he", "hdab"))


@functools.cache
def section(pixel_size_um=0.5, positive_share=None, diameter_um=250, seed=1):
    """A simulated section, its picture, and its nuclei's centres in pixels."""
    core = SimulatedCore(Biology(), diameter_um, seed)
    cut = core.section(0, pixel_size_um, positive_share=positive_share)
    return cut, Picture(cut.image), cut.centres_um / pixel_size_um + len(cut.image) / 2


def glass(side=400, noise=2.0):
    pixels = np.random.default_rng(0).normal(GLASS, noise, (side, side, 3))
    return pixels.round().clip(0, 255).astype(np.uint8)
