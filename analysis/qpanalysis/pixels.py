"""How the science gets pixels. Positions are x then y, in full-resolution pixels from the top left."""

from typing import Protocol

import numpy as np

from qpanalysis.arrays import Rgb

Bounds = tuple[float, float, float, float]  # left, top, right, bottom
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in grey


class PixelSource(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    def read(self, bounds: Bounds, downsample: float) -> Rgb:
        """Pixels from the top left of `bounds`, each exactly `downsample` full-resolution pixels wide.

        What lies outside the image is white.
        """


def clip(bounds: Bounds, source: PixelSource, margin: float = 0) -> Bounds:
    """Grow bounds by a margin, and cut them to the image."""
    left, top, right, bottom = bounds
    return (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, source.width),
        min(bottom + margin, source.height),
    )


def downsample_to_fit(bounds: Bounds, side_px: int) -> float:
    """The least downsample, never under 1, at which the bounds fit in a square of this side."""
    left, top, right, bottom = bounds
    return max(1.0, (right - left) / side_px, (bottom - top) / side_px)


def overview(source: PixelSource, side_px: int = 1500) -> tuple[Rgb, float]:
    """The whole image, small, and its downsample."""
    whole = (0, 0, source.width, source.height)
    downsample = downsample_to_fit(whole, side_px)
    return source.read(whole, downsample), downsample
