"""Nuclei by a StarDist-type network (Schmidt et al. 2018), in the layout of QuPath's extension."""

import functools
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np
import shapely

from qpanalysis.arrays import Flags, Floats, Rgb, compiled
from qpanalysis.errors import AnalysisError
from qpanalysis.pixels import PixelSource, clip, downsample_to_fit
from qpanalysis.segmentation.intensities import fill
from qpanalysis.segmentation.stars import SHORTEST_RAY_PX, Stars, directions

BUNDLED_NETWORK = resources.files(__package__) / "nuclei.onnx"
STRIDE_PX = 64  # a network sees a nucleus alike from tiles that are a multiple of this apart
_DARK_PERCENTILE = 0.2
_PALEST_DARK = 0.65  # of the glass; so glass and pale stroma are not stretched into nuclei
_MOST_OVERLAP = 0.4
_LAYOUT = "It must take RGB as 1 × 3 × rows × columns, and give the probability, then the rays."


@dataclass(frozen=True)
class Network:
    """The content of an ONNX file, and how to use it."""

    onnx: bytes = field(repr=False)
    pixel_size_um: float = 0.5  # that it was trained at
    probability: float = 0.5  # the least, for a nucleus
    classes: int = 0  # channels after the rays, which are not used

    def stars(self, image: Rgb, levels: Floats) -> Stars:
        """Nuclei that do not overlap. `levels` holds the colours that become 0 and 1."""
        scaled = ((np.arange(256) - levels[0, :, None]) / np.diff(levels, axis=0).T).astype(np.float32)
        padded = np.pad(image, [(0, -side % STRIDE_PX) for side in image.shape[:2]] + [(0, 0)], "symmetric")
        output = self._run(_planes(padded, scaled))
        grid = padded.shape[0] // output.shape[1]
        output = output[: len(output) - self.classes, : -(-len(image) // grid), : -(-image.shape[1] // grid)]
        units = directions(len(output) - 1)
        centres, rays, strength = _peaks(output, units, grid, self.probability)
        order = np.argsort(-strength, kind="stable")
        order = order[np.isfinite(rays[order]).all(axis=1)]
        stars = Stars(centres[order], rays[order])
        return stars[_suppress(stars.centres, stars.rays, units, np.zeros(padded.shape[:2], np.bool_))]

    def _run(self, planes: Floats) -> Floats:
        try:
            session = _session(self.onnx)
            outputs = session.run(None, {session.get_inputs()[0].name: planes[None]})
        except Exception as error:  # onnxruntime's errors have no closer common base
            raise AnalysisError(f"the StarDist model does not run ({error}). {_LAYOUT}") from error
        shape = outputs[0].shape
        sizes = [(planes.shape[1] // grid, planes.shape[2] // grid) for grid in (1, 2, 4)]
        if len(outputs) > 1 or shape[2:] not in sizes or shape[1] - self.classes < 4:
            shapes = [output.shape for output in outputs]
            raise AnalysisError(f"the StarDist model turns {planes.shape} into {shapes}. {_LAYOUT}")
        if not (outputs[0][0, 0].min() >= 0 and outputs[0][0, 0].max() <= 1.001):
            raise AnalysisError(f"the StarDist model's first channel is not a probability. {_LAYOUT}")
        return np.asarray(outputs[0][0], np.float32)


@functools.cache
def bundled_network() -> Network:
    return Network(BUNDLED_NETWORK.read_bytes())


def region_levels(
    source: PixelSource, region: shapely.Geometry, background: Floats, downsample: float
) -> Floats:
    """The darkest stain of a whole region, and the glass: two rows of red, green and blue."""
    bounds = clip(region.bounds, source)
    downsample = max(4 * downsample, downsample_to_fit(bounds, 2048))
    pixels = source.read(bounds, downsample).reshape(-1, 3)
    pixels = pixels[pixels.any(axis=1)]  # black was not scanned
    darkest = np.percentile(pixels, _DARK_PERCENTILE, axis=0) if len(pixels) else 0
    return np.array([np.minimum(darkest, _PALEST_DARK * background), background])


@functools.lru_cache(maxsize=2)
def _session(onnx: bytes) -> Any:
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # regions run side by side
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])


@compiled
def _planes(image: Rgb, scaled: Floats) -> Floats:
    planes = np.empty((3, image.shape[0], image.shape[1]), np.float32)
    for channel in range(3):
        for row in range(image.shape[0]):
            for column in range(image.shape[1]):
                planes[channel, row, column] = scaled[channel, image[row, column, channel]]
    return planes


@compiled
def _peaks(output: Floats, units: Floats, grid: int, least: float) -> tuple[Floats, Floats, Floats]:
    """Centre, rays and probability of each local maximum. Its neighbours' outlines are averaged in."""
    probability = output[0]
    height, width = probability.shape
    rows, columns = np.nonzero(probability >= least)
    centres, rays = np.zeros((len(rows), 2)), np.zeros((len(rows), len(units)))
    strength, count = np.zeros(len(rows)), 0
    for candidate in range(len(rows)):
        row, column = rows[candidate], columns[candidate]
        top, bottom, left, right = (
            max(row - 1, 0),
            min(row + 2, height),
            max(column - 1, 0),
            min(column + 2, width),
        )
        if probability[row, column] < probability[top:bottom, left:right].max():
            continue
        total = 0.0
        for y in range(top, bottom):
            for x in range(left, right):
                weight = (probability[y, x] / probability[row, column]) ** 4
                total += weight
                centres[count, 0] += weight * x * grid
                centres[count, 1] += weight * y * grid
                for ray in range(len(units)):
                    rays[count, ray] += weight * output[1 + ray, y, x]
        centres[count] /= total
        rays[count] /= total
        strength[count] = probability[row, column]
        count += 1
    return centres[:count], rays[:count], strength[:count]


@compiled
def _suppress(centres: Floats, rays: Floats, units: Floats, taken: Flags) -> Flags:
    """Which stars stay, given the strongest first. Rays that enter a stronger star are cut short in place."""
    height, width = taken.shape
    kept = np.zeros(len(rays), np.bool_)
    for star in range(len(rays)):
        x, y = centres[star]
        whole = left = 0.0
        for ray in range(len(units)):
            reach, length = 0.0, min(rays[star, ray], 200.0)
            while reach < length:
                row, column = y + reach * units[ray, 1], x + reach * units[ray, 0]
                if not (0 <= row < height and 0 <= column < width):
                    reach = length
                elif taken[int(row), int(column)]:
                    break
                reach += 0.5
            rays[star, ray] = max(min(reach, length), SHORTEST_RAY_PX)
            whole, left = whole + length**2, left + rays[star, ray] ** 2
        kept[star] = left > (1 - _MOST_OVERLAP) * whole
        if kept[star]:
            ring = np.arange(len(units) + 1) % len(units)
            fill(taken, centres[star] + rays[star][ring].reshape(-1, 1) * units[ring], 0, 0)
    return kept
