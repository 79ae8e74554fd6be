"""Stain normalisation, by Macenko et al. (2009) and by Reinhard et al. (2001)."""

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Rgb, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import LUMA, PixelSource, downsample_to_fit
from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.shapes import mask_of

REFERENCE_VECTORS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
REFERENCE_STRENGTHS = np.array([1.9705, 1.0308])
_WEAKEST = 0.2  # a tile with less of a stain than this is not stretched further
_BLANK = 0.4  # with less of both together it is glass, whose noise is not stretched at all
_LEAST_DENSITY = 0.15  # Macenko's β
_FEWEST_PIXELS = 100
_LEAST_APART_DEG = 1
_TO_CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
_OPPONENTS = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])


def estimate_macenko(pixels: Rgb, *, white: float = 240) -> Floats:
    """Unit rows of optical density for haematoxylin and eosin, from an image or from rows of pixels."""
    density = _stained(_rows(pixels), _densities(white), _LEAST_DENSITY)
    if density.shape[1] < _FEWEST_PIXELS:
        raise AnalysisError("there is too little stained tissue to estimate its colours")
    mean = density.mean(axis=1)
    plane = np.linalg.eigh(density @ density.T / density.shape[1] - np.outer(mean, mean))[1][:, :0:-1]
    plane = plane * np.copysign(1, plane[:, 0].sum())
    turns = _turns(density, plane)
    limits = np.array([_quantile(turns, 0.01), _quantile(turns, 0.99)])
    angles = np.copysign(np.arccos(1 - np.abs(limits)), limits)
    vectors: Floats = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T
    if vectors[0] @ vectors[1] > np.cos(np.radians(_LEAST_APART_DEG)):
        raise AnalysisError("the tissue has one colour only, so two stains cannot be found in it")
    return vectors[np.argsort(-vectors[:, 0])]


def slide_macenko(
    source: PixelSource, pixel_size_um: float, window: shapely.Geometry, white: float = 240
) -> Floats:
    """From the window's pixels at 4 µm, or finer where that would leave under 256 of them across."""
    bounds = window.bounds
    step = max(min(4 / pixel_size_um, downsample_to_fit(bounds, 256)), downsample_to_fit(bounds, 3000))
    image = source.read(bounds, step)
    return estimate_macenko(image[mask_of(window, bounds[:2], step, image.shape[:2])], white=white)


def normalise_macenko(tile: Rgb, vectors: Floats, *, white: float = 240) -> Rgb:
    """The tile in the reference colours, with each stain's 99th percentile at its reference strength."""
    unmix, density = np.linalg.pinv(vectors).T, _densities(white)
    pixels = _rows(tile)
    strengths = np.array(
        [_quantile(own, 0.99) for own in _concentrations(pixels, unmix[:, :, None] * density)]
    )
    present = np.where(strengths > 0, strengths, strengths.max())  # or black would turn white
    gains = REFERENCE_STRENGTHS / np.maximum(present, _WEAKEST) if strengths.clip(0).sum() > _BLANK else 1
    mixing = (REFERENCE_VECTORS.T * gains) @ unmix
    # The new density is linear in the old, so each new value is a product of three from tables.
    factors = np.exp(-np.clip(mixing[:, :, None] * density, -25, 25)) * np.cbrt(white)
    return _products(pixels, factors.astype(np.float32)).reshape(tile.shape)


def match_reinhard(tile: Rgb, reference: Rgb) -> Rgb:
    """The tile with the reference's mean and spread of lightness and of two colour axes."""
    own, wanted = (
        _OPPONENTS.astype(np.float32) @ np.log(_TO_CONES.astype(np.float32) @ _rows(image).T + 1)
        for image in (tile, reference)
    )
    own -= own.mean(axis=1, keepdims=True)
    own *= np.minimum(wanted.std(axis=1) / np.maximum(own.std(axis=1), 1e-6), 10)[:, None]
    cones = np.exp(_OPPONENTS.T.astype(np.float32) @ (own + wanted.mean(axis=1, keepdims=True))) - 1
    matched = cones.T @ np.linalg.inv(_TO_CONES).T.astype(np.float32)
    return np.asarray((matched + 0.5).clip(0, 255).astype(np.uint8).reshape(tile.shape))


def grey(image: Rgb) -> Floats:
    return image @ LUMA


def stain_greys(image: Rgb) -> Rgb:
    """Three greys as channels: of the image, of its haematoxylin alone and of its eosin alone (Ruifrok)."""
    vectors, levels = STANDARD_VECTORS["he"], np.linspace(0, 8, 2048)
    tables = np.linalg.pinv(vectors).T[:, :, None] * _densities(255) / levels[1]
    amounts = _concentrations(_rows(image), tables).clip(0, len(levels) - 1)
    alone = (np.exp(-levels[:, None] * vector) @ LUMA * 255 + 0.5 for vector in vectors)
    channels = [
        table.astype(np.uint8)[amount.astype(np.int16)] for table, amount in zip(alone, amounts, strict=True)
    ]
    return np.column_stack([(grey(image).ravel() + 0.5).astype(np.uint8), *channels]).reshape(image.shape)


def _rows(image: Rgb) -> Rgb:
    """A row for each pixel."""
    image = np.ascontiguousarray(image)
    if image.dtype != np.uint8 or image.shape[-1] != 3:
        raise AnalysisError(
            f"the pixels are {image.dtype} of shape {image.shape}; give 8-bit RGB, with no alpha"
        )
    return image.reshape(-1, 3)


def _densities(white: float) -> Floats:
    return -np.log((np.arange(256) + 1) / white)


def _quantile(values: Floats, share: float) -> float:
    """NumPy's, several times sooner. It reorders `values`."""
    place, beyond = divmod(share * (len(values) - 1), 1)
    values.partition(rank := int(place))
    return float(values[rank] + (beyond and beyond * (values[rank + 1 :].min() - values[rank])))


@compiled
def _turns(density: Floats, plane: Floats) -> Floats:
    """1 − cos of each angle in the plane, with its sign. It sorts as they do, with no arctangent."""
    found = np.empty(density.shape[1], np.float32)
    for n in range(len(found)):
        along = density[0, n] * plane[0, 0] + density[1, n] * plane[1, 0] + density[2, n] * plane[2, 0]
        across = density[0, n] * plane[0, 1] + density[1, n] * plane[1, 1] + density[2, n] * plane[2, 1]
        found[n] = np.copysign(1 - along / np.sqrt(along**2 + across**2 + 1e-30), across)
    return found


@compiled
def _stained(pixels: Rgb, densities: Floats, least: float) -> Floats:
    """The densities, a row a channel, of the pixels that have at least this in all three."""
    found, count = np.empty((3, len(pixels))), 0
    for n in range(len(pixels)):
        for c in range(3):
            found[c, count] = densities[pixels[n, c]]
        count += min(found[0, count], found[1, count], found[2, count]) >= least
    return found[:, :count]


@compiled
def _concentrations(pixels: Rgb, tables: Floats) -> Floats:
    found = np.empty((2, len(pixels)), np.float32)
    for n in range(len(pixels)):
        for stain in range(2):
            found[stain, n] = (
                tables[stain, 0, pixels[n, 0]]
                + tables[stain, 1, pixels[n, 1]]
                + tables[stain, 2, pixels[n, 2]]
            )
    return found


@compiled
def _products(pixels: Rgb, factors: Floats) -> Rgb:
    found = np.empty((len(pixels), 3), np.uint8)
    for n in range(len(pixels)):
        for c in range(3):
            found[n, c] = min(
                factors[c, 0, pixels[n, 0]] * factors[c, 1, pixels[n, 1]] * factors[c, 2, pixels[n, 2]], 255
            )
    return found
