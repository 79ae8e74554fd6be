"""Evening out a microscope's lighting, by the brightness of the bare glass."""

import numpy as np
from scipy import ndimage

from qpanalysis.arrays import Flags, Floats, Rgb
from qpanalysis.colour import grey

_GLASS, _DIMMEST_GLASS, _MOST_TINT, _MOST_GRAIN = 240, 150, 12, 10  # of 255
_LEAST_GLASS_SHARE = 0.002
_EVEN = 0.05  # glass that varies by less than this needs no help
_STIFFNESS = 1e-3  # keeps the light level along whatever direction the glass says nothing of


def evenly_lit(image: Rgb, white: float) -> Rgb:
    """Divided by a smooth surface through its glass, unless there is none or it is evenly above `white`."""
    red, green, blue = np.moveaxis(image, 2, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    neutral = np.maximum(np.maximum(red, green), blue) - darkest <= _MOST_TINT
    # Pure white was never scanned, or is too bright to be measured.
    glass = neutral & (darkest > _DIMMEST_GLASS) & (darkest < 255)
    if glass.mean() < _LEAST_GLASS_SHARE:
        return image
    level = grey(image)
    marked = np.where(glass, level, 0).astype(np.uint8)
    least = ndimage.minimum_filter(marked, 3)
    glass &= (least > 0) & (ndimage.maximum_filter(marked, 3) - least <= _MOST_GRAIN)
    if glass.mean() < _LEAST_GLASS_SHARE:
        return image
    glass &= level > _surface(level, glass) - _MOST_GRAIN / 2  # the rest is pale tissue, or a blurred edge
    dimmest, brightest = np.percentile(level[glass], [1, 99])
    light = _surface(level, glass).clip(dimmest, brightest)
    dimmest, brightest = np.percentile(light[glass], [1, 99])
    if dimmest > max(white + _MOST_GRAIN / 2, (1 - _EVEN) * brightest):
        return image
    gain = (max(brightest, _GLASS) / light).astype(np.float32)
    return np.asarray((image * gain[..., None] + 0.5).clip(0, 255).astype(np.uint8))


def _surface(level: Floats, known: Flags) -> Floats:
    """The quadratic in x and in y that best fits the known pixels."""
    down, across = (np.polynomial.legendre.legvander(np.linspace(-1, 1, extent), 2) for extent in level.shape)
    usual, weights = level[known].mean(), known / known.sum()
    normal = np.einsum("yi,yk,yx,xj,xl->ijkl", down, down, weights, across, across, optimize=True).reshape(
        9, 9
    )
    terms = np.linalg.solve(
        normal + _STIFFNESS * np.eye(9), (down.T @ (weights * (level - usual)) @ across).ravel()
    )
    return np.asarray(usual + down @ terms.reshape(3, 3) @ across.T)
